//! Hints to the CPU.

/// Starts loading a cache line that will be read soon.
#[inline]
pub fn prefetch<T>(data: &T) {
    prefetch_at(std::ptr::from_ref(data).cast());
}

#[inline]
pub fn prefetch_at(address: *const std::ffi::c_void) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, and SSE is part of every x86-64 CPU.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing, and changes no register or flag.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
