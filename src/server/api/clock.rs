//! The wall clock, which TTLs follow.

use redis_module::raw;

use crate::model::time::Micros;

#[inline]
pub fn wall_clock() -> Micros {
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    // SAFETY: `time` is writable. This skips the checked arithmetic of `SystemTime`.
    unsafe { libc::gettimeofday(&mut time, std::ptr::null_mut()) };
    time.tv_sec as Micros * 1_000_000 + time.tv_usec as Micros
}

/// From Redis 7.2 this is the time that the server itself read for the command.
#[inline]
pub fn command_clock() -> Micros {
    // SAFETY: the pointer is written only while the module loads, and the call has no arguments.
    unsafe { { raw::RedisModule_CachedMicroseconds }.map_or_else(wall_clock, |cached| cached()) }
}

/// As `command_clock`, but on Redis 7.0 cheaper, and up to a few milliseconds behind.
#[inline]
pub fn rough_clock() -> Micros {
    let coarse = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut time) };
        time.tv_sec as Micros * 1_000_000 + time.tv_nsec as Micros / 1000
    };
    // SAFETY: as above.
    unsafe { { raw::RedisModule_CachedMicroseconds }.map_or_else(coarse, |cached| cached()) }
}
