//! Rust's allocations go to the server, so that `used_memory` and `maxmemory` count them.
//!
//! The crate's allocator aborts when memory runs out; this one lets the caller make it an error.

use std::alloc::{GlobalAlloc, Layout};

use redis_module::raw;

/// All that the server's allocator promises in every build.
const GIVEN_ALIGNMENT: usize = 8;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

struct ServerAllocator;

/// # Safety
/// `allocate` must return null or a block of the given size with `GIVEN_ALIGNMENT`.
#[inline]
unsafe fn aligned(layout: Layout, allocate: impl FnOnce(usize) -> *mut u8) -> *mut u8 {
    if layout.align() <= GIVEN_ALIGNMENT {
        return allocate(layout.size());
    }
    let block = allocate(layout.size() + layout.align());
    if block.is_null() {
        return block;
    }
    // SAFETY: the offset is from 8 to `align` bytes, so there is room for the block's address
    // before the start, and for `size` bytes after it.
    unsafe {
        let start = block.add(layout.align() - block.addr() % layout.align());
        start.cast::<*mut u8>().sub(1).write(block);
        start
    }
}

/// # Safety
/// The module API must have been loaded.
unsafe fn try_calloc(size: usize) -> *mut u8 {
    // SAFETY: these take any size, on any thread.
    unsafe {
        if let Some(try_calloc) = raw::RedisModule_TryCalloc {
            return try_calloc(1, size).cast();
        }
        // Before Redis 7.4 a failed calloc aborts, so first see that the memory is there.
        let trial = api!(RedisModule_TryAlloc(size));
        if trial.is_null() {
            return trial.cast();
        }
        api!(RedisModule_Free(trial));
        api!(RedisModule_Calloc(1, size)).cast()
    }
}

// SAFETY: the server's allocator is thread-safe, `aligned` meets every layout, and `on_load`
// allocates nothing until it has loaded the API and checked the server's version.
unsafe impl GlobalAlloc for ServerAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `TryAlloc` returns null or a block of that size.
        unsafe { aligned(layout, |size| api!(RedisModule_TryAlloc(size)).cast()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe { aligned(layout, |size| try_calloc(size)) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `start` came from `aligned` with this layout.
        unsafe {
            let offset = layout.align() > GIVEN_ALIGNMENT;
            let block = if offset { start.cast::<*mut u8>().sub(1).read() } else { start };
            api!(RedisModule_Free(block.cast()));
        }
    }
}
