//! Writes replies straight into a client's buffer, with no value built in between.

use std::ffi::{CStr, c_long};
use std::fmt::Display;
use std::marker::PhantomData;

use redis_module::raw;

use super::guard::c_string;
use crate::error::Error;

#[derive(Clone, Copy)]
pub struct Reply<'a>(*mut raw::RedisModuleCtx, PhantomData<&'a ()>);

/// A reply function takes a live context, which `Reply::new` was promised, and copies its arguments.
macro_rules! send {
    ($reply:expr, $function:ident($($argument:expr),*)) => {{
        // SAFETY: see above.
        unsafe { api!($function($reply.0 $(, $argument)*)) };
    }};
}

impl Reply<'_> {
    /// # Safety
    /// `ctx` must stay valid for the reply's lifetime.
    pub(super) unsafe fn new(ctx: *mut raw::RedisModuleCtx) -> Self {
        Self(ctx, PhantomData)
    }

    #[inline]
    pub fn integer(self, value: impl Into<i64>) {
        send!(self, RedisModule_ReplyWithLongLong(value.into()));
    }

    pub fn count(self, value: u64) {
        self.integer(i64::try_from(value).unwrap_or(i64::MAX));
    }

    #[inline]
    pub fn bytes(self, value: &[u8]) {
        send!(self, RedisModule_ReplyWithStringBuffer(value.as_ptr().cast(), value.len()));
    }

    #[inline]
    pub fn nil(self) {
        send!(self, RedisModule_ReplyWithNull());
    }

    #[inline]
    pub fn array(self, len: usize) {
        send!(self, RedisModule_ReplyWithArray(len as c_long));
    }

    pub fn map(self, pairs: usize) {
        send!(self, RedisModule_ReplyWithMap(pairs as c_long));
    }

    pub fn ok(self) {
        self.status(c"OK");
    }

    /// A line that redis-cli prints without quotes.
    pub fn line(self, text: impl Display) {
        self.status(&c_string(text));
    }

    fn status(self, text: &CStr) {
        send!(self, RedisModule_ReplyWithSimpleString(text.as_ptr()));
    }

    pub fn error(self, error: &Error) {
        let line = c_string(error);
        send!(self, RedisModule_ReplyWithError(line.as_ptr()));
    }
}
