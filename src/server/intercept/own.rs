//! The module's own context, for the callbacks to which the server gives none.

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
