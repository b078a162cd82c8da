//! What a key of ours points to: a stored type and, for an entry, the user's value.
//!
//! A short value follows its entry in one allocation, which saves a hit a cache miss. A long one
//! has its own, because there the entry's few bytes could push it into a far larger size class.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use redis_module::raw;

use super::shared::{is_shared, release};
use super::types::count_in_memory;
use crate::error::{Error, Result};
use crate::model::stored::Stored;
use crate::server::api::{OwnedStr, Str, prefetch_at};

pub struct Value<'a, T> {
    pub head: &'a T,
    pub value: Bytes<'a>,
}

/// A user's value, and the string that holds it if a reply can share that.
#[derive(Clone, Copy, Default)]
pub struct Bytes<'a> {
    pub bytes: &'a [u8],
    pub shared: Option<Str<'a>>,
}

impl<'a> From<Str<'a>> for Bytes<'a> {
    fn from(string: Str<'a>) -> Self {
        let bytes = string.bytes();
        Self { bytes, shared: is_shared(bytes.len()).then_some(string) }
    }
}

/// Up to here the allocator's size classes are at most 32 bytes apart.
const LARGEST_INLINE_BLOCK: usize = 256;

/// Owns `[T][length: u32][bytes]`, or `[T][length: u32][padding][pointer]`. The pointer is to the
/// bytes or, for a shared value, to the string that holds them. In place of no bytes it has one,
/// which says whether it was counted as an absence or a placeholder.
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
        let (inline, crowds) = (Self::is_inline(bytes.len()), bytes.is_empty() && head.crowds());
        let block =
            allocate(if inline { Self::INLINE + bytes.len().max(1) } else { Self::POINTER + 8 })?;
        // SAFETY: the block is 8-aligned and as large as the layout that is written into it.
        unsafe {
            let copy_to = |target: NonNull<u8>| {
                ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len())
            };
            if bytes.is_empty() {
                block.add(Self::INLINE).cast().write(crowds);
            } else if inline {
                copy_to(block.add(Self::INLINE));
            } else if is_shared(bytes.len()) {
                block.add(Self::POINTER).cast().write(OwnedStr::new(bytes));
            } else {
                let outside = allocate(bytes.len())
                    .inspect_err(|_| api!(RedisModule_Free(block.as_ptr().cast())))?;
                block.add(Self::POINTER).cast().write(outside);
                copy_to(outside);
            }
            block.add(Self::LENGTH).cast().write(len);
            block.cast().write(head);
        }
        count_in_memory(T::TYPE, crowds, 1);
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
            let len = Self::len(block);
            let unshared =
                |start| Bytes { bytes: std::slice::from_raw_parts(start, len), shared: None };
            let value = match Self::is_inline(len) {
                true => unshared(block.byte_add(Self::INLINE).cast()),
                false if is_shared(len) => {
                    block.byte_add(Self::POINTER).cast::<Str>().read().into()
                }
                false => unshared(block.byte_add(Self::POINTER).cast::<*const u8>().read()),
            };
            Value { head: &*block.cast(), value }
        }
    }

    /// # Safety
    /// As for `view`.
    #[inline]
    unsafe fn len(block: *const c_void) -> usize {
        // SAFETY: every block has this field.
        unsafe { block.byte_add(Self::LENGTH).cast::<u32>().read() as usize }
    }

    /// Starts to load as much as a block can span, without waiting to learn its length.
    #[inline]
    pub(super) fn prefetch(block: *const c_void) {
        for offset in (0..LARGEST_INLINE_BLOCK).step_by(64) {
            prefetch_at(block.wrapping_byte_add(offset));
        }
    }

    /// The field that points to a long value in an allocation of our own.
    ///
    /// # Safety
    /// As for `view`.
    unsafe fn outside(block: *mut c_void) -> Option<*mut *mut c_void> {
        // SAFETY: the field exists whenever the value is not inline.
        unsafe {
            let len = Self::len(block);
            (!Self::is_inline(len) && !is_shared(len)).then(|| block.byte_add(Self::POINTER).cast())
        }
    }

    /// # Safety
    /// As for `view`.
    pub(super) unsafe fn memory_usage(block: *mut c_void) -> usize {
        // SAFETY: both allocations came from the server.
        unsafe {
            let outside = Self::outside(block).map_or(0, |at| api!(RedisModule_MallocSize(*at)));
            let Value { head, value } = Self::view(block);
            let shared = value.shared.map_or(0, |it| api!(RedisModule_MallocSizeString(it.raw())));
            api!(RedisModule_MallocSize(block)) + outside + shared + head.heap_bytes()
        }
    }

    /// Frees a long value, and leaves an empty one.
    ///
    /// # Safety
    /// `block` must come from `into_raw` for this `T`, and nothing may borrow it.
    pub(super) unsafe fn drop_value(block: *mut c_void) {
        // SAFETY: the block owns what it points to, and with no length it points to nothing.
        unsafe {
            if let Some(outside) = Self::outside(block) {
                api!(RedisModule_Free(*outside));
            } else if is_shared(Self::len(block)) {
                release(block.byte_add(Self::POINTER).cast::<OwnedStr>().read());
            }
            if Self::len(block) > 0 {
                block.byte_add(Self::LENGTH).cast::<u32>().write(0);
                block.byte_add(Self::INLINE).cast::<bool>().write(false);
            }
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
        // SAFETY: we own the block, its head and its value, and use none of them again.
        unsafe {
            let crowds =
                Self::len(block) == 0 && block.byte_add(Self::INLINE).cast::<bool>().read();
            count_in_memory(T::TYPE, crowds, -1);
            Self::drop_value(block);
            block.cast::<T>().drop_in_place();
            api!(RedisModule_Free(block));
        }
    }
}
