//! What a key of ours points to: a stored type and, for an entry, the user's value.
//!
//! A short value follows its entry in one allocation, which saves a hit a cache miss. A long one
//! has its own, because there the entry's few bytes could push it into a far larger size class.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use redis_module::raw;

use super::datatype::count_in_memory;
use super::keyspace::Value;
use super::prefetch_at;
use crate::error::{Error, Result};
use crate::model::codec::Stored;

/// Up to here the allocator's size classes are at most 32 bytes apart.
const LARGEST_INLINE_BLOCK: usize = 256;

/// Owns `[T][length: u32][bytes]`, or `[T][length: u32][padding][pointer to bytes]`.
pub struct Packed<T: Stored>(NonNull<u8>, PhantomData<T>);

fn allocate(size: usize) -> Result<NonNull<u8>> {
    // SAFETY: `TryAlloc` takes any size.
    NonNull::new(unsafe { api!(RedisModule_TryAlloc(size)) }.cast())
        .ok_or_else(|| Error::no_memory(size))
}

impl<T: Stored> Packed<T> {
    const LENGTH: usize = {
        assert!(align_of::<T>() == 8, "the block's fields and the server's allocator assume it");
        size_of::<T>()
    };
    const INLINE: usize = Self::LENGTH + 4;
    const POINTER: usize = Self::LENGTH + 8;

    fn is_inline(len: usize) -> bool {
        len == 0 || Self::INLINE + len <= LARGEST_INLINE_BLOCK
    }

    pub fn new(head: T, bytes: &[u8]) -> Result<Self> {
        let len =
            u32::try_from(bytes.len()).map_err(|_| Error::new("a value must be under 4 GB"))?;
        let inline = Self::is_inline(bytes.len());
        let block = allocate(if inline { Self::INLINE + bytes.len() } else { Self::POINTER + 8 })?;
        // SAFETY: the block is 8-aligned and as large as the layout that is written into it.
        unsafe {
            let target = if inline {
                block.add(Self::INLINE)
            } else {
                let outside = allocate(bytes.len())
                    .inspect_err(|_| api!(RedisModule_Free(block.as_ptr().cast())))?;
                block.add(Self::POINTER).cast().write(outside);
                outside
            };
            ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len());
            block.add(Self::LENGTH).cast().write(len);
            block.cast().write(head);
        }
        count_in_memory(T::TYPE, 1);
        Ok(Self(block, PhantomData))
    }

    pub(super) fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0.as_ptr().cast()
    }

    /// # Safety
    /// `block` must come from `into_raw` for this `T`, and nothing else may use it again.
    pub(super) unsafe fn from_raw(block: *mut c_void) -> Self {
        // SAFETY: `into_raw` gives no null.
        Self(unsafe { NonNull::new_unchecked(block.cast()) }, PhantomData)
    }

    /// # Safety
    /// `block` must come from `into_raw` for this `T`, and stay alive and unchanged for `'a`.
    #[inline]
    pub(super) unsafe fn view<'a>(block: *const c_void) -> Value<'a, T> {
        // SAFETY: this reads the layout that `new` wrote.
        unsafe {
            let len = block.byte_add(Self::LENGTH).cast::<u32>().read() as usize;
            let start = match Self::is_inline(len) {
                true => block.byte_add(Self::INLINE).cast(),
                false => block.byte_add(Self::POINTER).cast::<*const u8>().read(),
            };
            Value { head: &*block.cast(), bytes: std::slice::from_raw_parts(start, len) }
        }
    }

    /// Starts to load as much as a block can span, without waiting to learn its length.
    #[inline]
    pub(super) fn prefetch(block: *const c_void) {
        for offset in (0..LARGEST_INLINE_BLOCK).step_by(64) {
            prefetch_at(block.wrapping_byte_add(offset));
        }
    }

    /// The field that points to a long value.
    ///
    /// # Safety
    /// As for `view`.
    unsafe fn outside(block: *mut c_void) -> Option<*mut *mut c_void> {
        // SAFETY: the field exists whenever the value is not inline.
        unsafe {
            (!Self::is_inline(Self::view(block).bytes.len()))
                .then(|| block.byte_add(Self::POINTER).cast())
        }
    }

    /// # Safety
    /// As for `view`.
    pub(super) unsafe fn memory_usage(block: *mut c_void) -> usize {
        // SAFETY: both allocations came from the server.
        unsafe {
            let outside = Self::outside(block).map_or(0, |at| api!(RedisModule_MallocSize(*at)));
            api!(RedisModule_MallocSize(block)) + outside + Self::view(block).head.heap_bytes()
        }
    }

    /// # Safety
    /// `block` must be the server's own pointer to a value of this type, passed for defragmenting.
    pub(super) unsafe fn defrag(ctx: *mut raw::RedisModuleDefragCtx, block: *mut *mut c_void) {
        // SAFETY: each allocation has this one owner, and Rust values may be moved bytewise.
        unsafe {
            for owner in Self::outside(*block).into_iter().chain([block]) {
                let moved = api!(RedisModule_DefragAlloc(ctx, *owner));
                if !moved.is_null() {
                    *owner = moved;
                }
            }
        }
    }
}

impl<T: Stored> Drop for Packed<T> {
    fn drop(&mut self) {
        let block = self.0.as_ptr().cast::<c_void>();
        count_in_memory(T::TYPE, -1);
        // SAFETY: we own the block, its head and its value, and use none of them again.
        unsafe {
            if let Some(outside) = Self::outside(block) {
                api!(RedisModule_Free(*outside));
            }
            block.cast::<T>().drop_in_place();
            api!(RedisModule_Free(block));
        }
    }
}
