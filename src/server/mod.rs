//! A thin, safe layer over the module API. It makes no cache decisions.
//!
//! It calls the API's C functions itself: the `redis-module` crate's wrappers allocate on every
//! call, and panic on NUL bytes and on key types that they do not know.
//!
//! Every `unsafe` here rests on the API's own contract: the server runs commands, timers and events
//! one at a time, and a context or argument is valid until the callback that got it returns.

/// Calls a function of the module API that every supported server has.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        ({ ::redis_module::raw::$function }.expect(stringify!($function)))($($argument),*)
    };
}

#[cfg(not(any(test, fuzzing)))]
mod alloc;
mod answer;
mod blocking;
mod call;
mod datatype;
mod events;
mod guard;
mod info;
mod keycheck;
mod keyspace;
mod packed;
mod probe;
mod register;
mod reply;
mod room;
mod settings;
mod spec;
mod startup;
mod string;
mod vitals;

pub use blocking::{waited_keys, waiters};
pub use call::{Call, Server};
pub use datatype::filters_in_memory;
pub use guard::lock;
pub use info::Info;
use keyspace::Db;
pub use keyspace::{APPLY, Found, Held, Key, WriteKey};
pub use packed::Packed;
pub use probe::{PROBE, is_probing};
pub use register::CommandTable;
pub use reply::Reply;
pub use spec::{Access, Arg, ArgKind, Command, Keys, Role};
pub(crate) use startup::entry_point;
pub use startup::{Startup, on_load};
pub use string::Str;

use redis_module::raw;

use crate::error::{Error, Result};

const OK: i32 = raw::REDISMODULE_OK as i32;

fn accepted(status: i32, what: impl std::fmt::Display) -> Result<()> {
    if status == OK { Ok(()) } else { Err(Error::new(format_args!("the server refused {what}"))) }
}

/// Starts loading a cache line that will be read soon.
#[inline]
pub fn prefetch<T>(data: &T) {
    prefetch_at(std::ptr::from_ref(data).cast());
}

#[inline]
fn prefetch_at(address: *const std::ffi::c_void) {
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
