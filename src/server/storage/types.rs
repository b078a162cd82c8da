//! The module's types: their names, the server's handles for them, and how many are in memory.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

use crate::model::stored::{Stored, Type};

pub(super) static HANDLES: [AtomicPtr<raw::RedisModuleType>; Type::COUNT] =
    [const { AtomicPtr::new(null_mut()) }; Type::COUNT];
static VALUELESS: AtomicI64 = AtomicI64::new(0);
static FILTERS: AtomicI64 = AtomicI64::new(0);

/// What `TYPE` shows. The server wants exactly nine characters, and stores them.
pub(super) fn name(of: Type) -> &'static CStr {
    match of {
        Type::Entry => c"cguard-en",
        Type::Filter => c"cguard-bf",
        Type::Window => c"cguard-rl",
        Type::Permits => c"cguard-pm",
    }
}

#[inline]
pub(super) fn handle<T: Stored>() -> *mut raw::RedisModuleType {
    HANDLES[T::TYPE as usize].load(Relaxed)
}

#[inline]
pub(super) fn count_in_memory(of: Type, crowds: bool, change: i64) {
    match of {
        Type::Filter => FILTERS.fetch_add(change, Relaxed),
        _ if crowds => VALUELESS.fetch_add(change, Relaxed),
        _ => 0,
    };
}

/// Absences and placeholders.
pub fn valueless_entries() -> u64 {
    VALUELESS.load(Relaxed) as u64
}

pub fn filters_in_memory() -> u64 {
    FILTERS.load(Relaxed) as u64
}
