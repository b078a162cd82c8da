//! One run of a command's handler, and what it may ask of the server.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::raw;

use super::blocking::Turn;
use super::guard::warn;
use super::{Command, Db, Reply, Str};
use crate::error::Error;
use crate::model::time::{Micros, Millis};
use crate::model::token::Token;

/// A waiter's handler is run again, with a new `Call`, until it replies.
pub struct Call<'a> {
    pub command: &'static Command,
    /// With the command's name first.
    pub args: &'a [Str<'a>],
    pub server: Server<'a>,
    pub db: Db<'a>,
    pub reply: Reply<'a>,
    pub micros: Micros,
    pub(super) turn: Turn,
}

impl Call<'_> {
    #[inline]
    pub fn now(&self) -> Millis {
        self.micros / 1000
    }

    pub fn new_token(&self) -> Token {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let token = Token::after(LAST.load(Relaxed), self.micros);
        LAST.store(token.get(), Relaxed);
        token
    }
}

#[inline]
pub(super) fn wall_clock() -> Micros {
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    // SAFETY: `time` is writable. This skips the checked arithmetic of `SystemTime`.
    unsafe { libc::gettimeofday(&mut time, std::ptr::null_mut()) };
    time.tv_sec as Micros * 1_000_000 + time.tv_usec as Micros
}

/// From Redis 7.2 this is the time that the server itself read for the command.
#[inline]
pub(super) fn command_clock() -> Micros {
    // SAFETY: the pointer is written only while the module loads, and the call has no arguments.
    unsafe { { raw::RedisModule_CachedMicroseconds }.map_or_else(wall_clock, |cached| cached()) }
}

#[derive(Clone, Copy)]
pub struct Server<'a>(*mut raw::RedisModuleCtx, PhantomData<&'a ()>);

impl Server<'_> {
    /// # Safety
    /// `ctx` must be a context with a client, and stay valid for the server's lifetime.
    pub(super) unsafe fn new(ctx: *mut raw::RedisModuleCtx) -> Self {
        Self(ctx, PhantomData)
    }

    #[inline]
    pub(super) fn ctx(self) -> *mut raw::RedisModuleCtx {
        self.0
    }

    /// Slow, because the server works out every flag: keep it off hot paths.
    pub(super) fn has_flag(self, any_of: u32) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetContextFlags(self.0)) as u32 & any_of != 0 }
    }

    /// Whether the command comes from a primary or the AOF rather than a client.
    pub fn is_replaying(self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    /// Stops a server that is loading an AOF, as it stops itself at a command that it does not know.
    /// It would otherwise skip the effect, and its next rewrite would lose that data for good.
    pub fn refuse_aof(self, why: &Error) {
        if self.has_flag(raw::REDISMODULE_CTX_FLAGS_LOADING) {
            warn(format_args!("cannot load the AOF: {why}"));
            std::process::exit(1);
        }
    }

    pub fn speaks_resp3(self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }

    #[inline]
    pub(super) fn selected_db(self) -> i32 {
        // SAFETY: the context is valid, and has a client.
        unsafe { api!(RedisModule_GetSelectedDb(self.0)) }
    }
}
