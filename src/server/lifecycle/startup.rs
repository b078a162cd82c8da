//! The module's entry point.

use std::ffi::{c_int, c_void};

use redis_module::raw;

use crate::error::{Error, Result};
use crate::server::api::{self, OK, Startup, functions};

/// Before 7.0.12, `WAIT` did not cover what a waiter was granted.
const OLDEST_SERVER: c_int = 0x07_00_0c;
/// Valkey moves slots atomically only if every module has this option. Others ignore it.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// What `MODULE LIST` shows: 1.2.3 is 10203.
fn version() -> c_int {
    env!("CARGO_PKG_VERSION").split('.').fold(0, |sum, part| sum * 100 + part.parse().unwrap_or(0))
}

macro_rules! entry_point {
    ($start:path) => {
        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnLoad")]
        unsafe extern "C" fn on_load(
            ctx: *mut std::ffi::c_void,
            _argv: *mut std::ffi::c_void,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: the server calls this with its loading context.
            unsafe { $crate::server::on_load(ctx, argc, $start) }
        }
    };
}
pub(crate) use entry_point;

/// # Safety
/// `ctx` must be the context that the server passed to `RedisModule_OnLoad`.
pub unsafe fn on_load(ctx: *mut c_void, argc: c_int, start: fn(&Startup) -> Result<()>) -> c_int {
    const REFUSED: c_int = raw::REDISMODULE_ERR as c_int;
    let ctx = ctx.cast();
    let options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | HANDLE_ATOMIC_SLOT_MIGRATION;
    // SAFETY: `Init` loads the API's function pointers before any of them is used.
    unsafe {
        let api_version = raw::REDISMODULE_APIVER_1 as c_int;
        if raw::Export_RedisModule_Init(ctx, c"cguard".as_ptr(), version(), api_version) != OK {
            api::warn_without_allocating(c"the module is loaded already");
            return REFUSED;
        }
        if { raw::RedisModule_GetServerVersion }.is_none_or(|version| version() < OLDEST_SERVER) {
            api::warn_without_allocating(c"needs Redis 7.0.12 or later, or Valkey");
            return REFUSED;
        }
        if let Some(complaint) = functions::complaint() {
            api::warn_without_allocating(complaint);
            return REFUSED;
        }
        api!(RedisModule_SetModuleOptions(ctx, options as c_int));
    }
    api::log_panics();
    Startup { ctx }.choose_sharing();
    let started = api::guarded(|| match argc {
        0 => start(&Startup { ctx }),
        _ => Err(Error::new("loadmodule takes no arguments: write settings as cguard.NAME VALUE")),
    });
    started.inspect_err(|error| api::warn(error)).map_or(REFUSED, |()| OK)
}
