//! Rust's allocations go to the server, so that `used_memory` and `maxmemory` count them.
//!
//! The crate's allocator aborts when memory runs out; this one lets the caller make it an error.

use std::alloc::{GlobalAlloc, Layout};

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

// SAFETY: the server's allocator is thread-safe, `aligned` meets every layout, and `on_load`
// allocates nothing until it has loaded the API and checked the server's version.
unsafe impl GlobalAlloc for ServerAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `TryAlloc` returns null or a block of that size.
        unsafe { aligned(layout, |size| api!(RedisModule_TryAlloc(size)).cast()) }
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
