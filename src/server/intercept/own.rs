//! The module's own context, for the callbacks to which the server gives none.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::RedisModuleCtx;

use crate::error::{Error, Result};
use crate::server::api::{Server, Startup, contained};

static OWN: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

impl Startup {
    /// Must come last: a filter or timer that `begin` sets would outlive a failed load.
    pub fn finish(&self, begin: fn(&mut Server)) -> Result<()> {
        // SAFETY: the context is the loading one. The new one is never freed.
        OWN.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(self.ctx)) }, Relaxed);
        with_own_server(|server| contained(|| begin(server)))
            .ok_or_else(|| Error::new("the server refused the module a context"))
    }
}

/// `None` while the module loads.
#[inline]
pub fn with_own_server<T>(work: impl FnOnce(&mut Server) -> T) -> Option<T> {
    let ctx = OWN.load(Relaxed);
    // SAFETY: the context has a client of its own, lives for ever, and is not used to open keys.
    (!ctx.is_null()).then(|| work(&mut unsafe { Server::new(ctx) }))
}

impl Server<'_> {
    /// Runs `work` once the commands at hand have run, and before their replies are sent.
    pub fn soon(&self, work: fn(&mut Server)) {
        unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, work: *mut c_void) {
            // SAFETY: this is the function that was given below. A timer's context has a client of
            // its own, and is valid until we return.
            let (work, server) = unsafe {
                (std::mem::transmute::<*mut c_void, fn(&mut Server)>(work), &mut Server::new(ctx))
            };
            contained(|| work(server));
        }
        // SAFETY: the context is valid, and the call runs no callback.
        unsafe {
            api!(RedisModule_CreateTimer(self.ctx(), 0, Some(on_timer), work as *mut c_void))
        };
    }
}
