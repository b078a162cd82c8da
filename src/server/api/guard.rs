//! Keeps panics inside the module, and writes to the server's log.

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::stats;

/// Every callback runs inside this: a panic that reached the server would abort it.
#[inline]
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        stats::PANICS.add(1);
        Err(Error::new("internal error in cguard; the server's log has the details"))
    })
}

/// For a callback that has nobody to report to.
pub fn contained(work: impl FnOnce()) {
    let _ = guarded(|| {
        work();
        Ok(())
    });
}

/// A contained panic must not make every later call panic too.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn log_panics() {
    panic::set_hook(Box::new(|info| warn(format_args!("contained a bug: {info}"))));
}

pub fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace(['\0', '\r', '\n'], " ")).unwrap_or_default()
}

pub fn warn(message: impl Display) {
    warn_without_allocating(&c_string(message));
}

pub fn warn_without_allocating(message: &CStr) {
    let (level, format) = (c"warning".as_ptr(), c"cguard: %s".as_ptr());
    // SAFETY: `Log` takes a null context, on any thread, and the format has one C string.
    unsafe { api!(RedisModule_Log(std::ptr::null_mut(), level, format, message.as_ptr())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_and_is_counted() {
        let outcome: Result<()> = guarded(|| panic!("a bug"));
        assert!(outcome.unwrap_err().line().starts_with("ERR internal error"));
        assert_eq!(stats::PANICS.get(), 1);
    }
}
