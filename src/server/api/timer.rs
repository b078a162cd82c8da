//! Work that is put off.

use std::ffi::c_void;

use redis_module::raw::RedisModuleCtx;

use super::context::Server;
use super::guard::contained;
use crate::model::time::Millis;

impl Server<'_> {
    /// With no `delay`, `work` runs after the commands at hand, and before their replies are sent.
    pub fn later(&self, delay: Millis, work: fn(&mut Server)) {
        // SAFETY: the context is valid, and the call runs no callback.
        unsafe {
            api!(RedisModule_CreateTimer(self.ctx(), delay, Some(on_timer), work as *mut c_void))
        };
    }
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, work: *mut c_void) {
    // SAFETY: this is the function that `later` was given. A timer's context has a client of its
    // own, and is valid until we return.
    let (work, server) = unsafe {
        (std::mem::transmute::<*mut c_void, fn(&mut Server)>(work), &mut Server::new(ctx))
    };
    contained(|| work(server));
}
