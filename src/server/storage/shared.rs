//! Large values that replies share with their key, on a server that can send them without a copy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use crate::server::api::{OwnedStr, Startup, lock};

/// A value of this many bytes or more is kept as one of the server's strings.
static SMALLEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static MAIN_THREAD: OnceLock<libc::pthread_t> = OnceLock::new();
static ORPHANS: Mutex<Vec<OwnedStr>> = Mutex::new(Vec::new());

impl Startup {
    /// Valkey 9 keeps a reference to a module's string. Redis 8 and earlier copy it.
    pub(in crate::server) fn choose_sharing(&self) {
        // SAFETY: neither call has arguments.
        let (version, thread) =
            unsafe { (api!(RedisModule_GetServerVersion()), libc::pthread_self()) };
        MAIN_THREAD.get_or_init(|| thread);
        if version >= 0x09_00_00 {
            SMALLEST.store(64 << 10, Relaxed);
        }
    }
}

#[inline]
pub fn is_shared(len: usize) -> bool {
    len >= SMALLEST.load(Relaxed)
}

pub fn is_main_thread() -> bool {
    // SAFETY: the call has no arguments.
    MAIN_THREAD.get() == Some(&unsafe { libc::pthread_self() })
}

/// A string's count of references is not atomic, so only the main thread may let go of one.
pub fn release(string: OwnedStr) {
    if !is_main_thread() {
        lock(&ORPHANS).push(string);
    }
}

/// Frees some of the values that a flush in the background has left.
pub fn free_orphans() {
    let orphans = &mut *lock(&ORPHANS);
    orphans.truncate(orphans.len().saturating_sub(1024));
}
