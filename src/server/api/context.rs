//! The server, as a callback sees it.

use std::fmt::Display;
use std::marker::PhantomData;

use redis_module::raw;

use super::guard::warn;
use crate::error::{Error, Result};
use crate::model::queues::Place;

pub const OK: i32 = raw::REDISMODULE_OK as i32;

pub fn accepted(status: i32, what: impl Display) -> Result<()> {
    if status == OK { Ok(()) } else { Err(Error::new(format_args!("the server refused {what}"))) }
}

/// For a call that fails only if we have a bug. The panic is contained, and undoes the write.
#[inline]
#[track_caller]
pub fn must(status: i32) {
    assert!(status == OK, "the server refused a call");
}

/// The server, while it loads the module.
pub struct Startup {
    pub(in crate::server) ctx: *mut raw::RedisModuleCtx,
}

/// A context with a client. It offers only questions that run nobody else's code.
#[derive(Clone, Copy)]
pub struct Context<'a>(*mut raw::RedisModuleCtx, PhantomData<&'a ()>);

impl Context<'_> {
    #[inline]
    pub fn raw(self) -> *mut raw::RedisModuleCtx {
        self.0
    }

    /// Slow, because the server works out every flag: keep it off hot paths.
    pub fn has_flag(self, any_of: u32) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetContextFlags(self.0)) as u32 & any_of != 0 }
    }

    /// False in a transaction, a script, another module's call and a primary's stream.
    pub fn may_block(self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_REPLICATED
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    #[inline]
    pub fn db(self) -> i32 {
        // SAFETY: the context is valid, and has a client.
        unsafe { api!(RedisModule_GetSelectedDb(self.0)) }
    }
}

/// The way to open a key, and to make any call that can run a command or another module's code.
///
/// An open key borrows this mutably, and there is only one. So no such call compiles while a key
/// is open: it could free what the key points to.
pub struct Server<'a> {
    pub(in crate::server) context: Context<'a>,
    /// Whether reads repeat earlier ones, and so count as no hit, miss or use.
    pub(in crate::server) quiet: bool,
    /// The keys that were written. `None` while nobody waits for any key.
    pub(in crate::server) written: Option<Vec<Place>>,
}

impl Server<'_> {
    /// # Safety
    /// `ctx` must be a context with a client, valid for the server's lifetime, and no key of
    /// another `Server` may be open.
    #[inline]
    pub(in crate::server) unsafe fn new(ctx: *mut raw::RedisModuleCtx) -> Self {
        Self { context: Context(ctx, PhantomData), quiet: false, written: None }
    }

    #[inline]
    pub(in crate::server) fn ctx(&self) -> *mut raw::RedisModuleCtx {
        self.context.raw()
    }

    /// Later reads repeat earlier ones, and should not count as hits, misses or use.
    pub fn be_quiet(&mut self) {
        self.quiet = true;
    }

    /// The selected database.
    #[inline]
    pub fn db(&self) -> i32 {
        self.context.db()
    }

    /// For a timer's or an event's context, whose client is its own. False past the last database.
    pub fn select(&mut self, db: i32) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_SelectDb(self.ctx(), db)) == OK }
    }

    /// For a command that only a primary or the AOF may send.
    pub fn check_replaying(&self) -> Result<()> {
        self.is_replaying().then_some(()).ok_or_else(Error::internal_command)
    }

    /// Whether the command comes from a primary or the AOF rather than a client.
    pub fn is_replaying(&self) -> bool {
        let replay = raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING;
        self.context.has_flag(replay)
    }

    pub fn may_block(&self) -> bool {
        self.context.may_block()
    }

    /// Replicating during a pause crashes the server.
    pub fn writes_are_paused(&self) -> bool {
        // SAFETY: the call has no arguments.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
    }

    /// Stops a server that is loading an AOF, as it stops itself at a command that it does not know.
    /// It would otherwise skip the effect, and its next rewrite would lose that data for good.
    pub fn refuse_aof(&self, why: &Error) {
        if self.context.has_flag(raw::REDISMODULE_CTX_FLAGS_LOADING) {
            warn(format_args!("cannot load the AOF: {why}"));
            std::process::exit(1);
        }
    }

    pub fn speaks_resp3(&self) -> bool {
        self.context.has_flag(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }
}
