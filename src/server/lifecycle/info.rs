//! The module's section of `INFO`.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use redis_module::raw;

use crate::error::Result;
use crate::server::api::{OK, Startup, accepted, contained};

static DESCRIBE: OnceLock<fn(&Info)> = OnceLock::new();

pub struct Info(*mut raw::RedisModuleInfoCtx);

impl Info {
    pub fn field(&self, name: &CStr, value: u64) {
        // SAFETY: an `Info` lives only inside the callback that got its context.
        unsafe { api!(RedisModule_InfoAddFieldULongLong(self.0, name.as_ptr(), value)) };
    }
}

impl Startup {
    /// `describe` also runs in a crash report, so it must take no lock.
    pub fn register_info(&self, describe: fn(&Info)) -> Result<()> {
        DESCRIBE.get_or_init(|| describe);
        // SAFETY: the context is the loading one.
        accepted(
            unsafe { api!(RedisModule_RegisterInfoFunc(self.ctx, Some(on_info))) },
            "an INFO section",
        )
    }
}

unsafe extern "C" fn on_info(ctx: *mut raw::RedisModuleInfoCtx, _crashing: c_int) {
    contained(|| {
        // SAFETY: the context is valid until we return. The empty name gives the module's own.
        let wanted = unsafe { api!(RedisModule_InfoAddSection(ctx, c"".as_ptr())) } == OK;
        DESCRIBE.get().filter(|_| wanted).inspect(|describe| describe(&Info(ctx)));
    });
}
