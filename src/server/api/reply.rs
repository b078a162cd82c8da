//! Writes replies straight into a client's buffer, with no value built in between.

use std::cell::Cell;
use std::ffi::{CStr, c_long};
use std::fmt::Display;

use redis_module::raw;

use super::called::Called;
use super::context::must;
use super::guard::c_string;
use super::string::Str;
use crate::error::Error;

/// A reply that is written when its client is unblocked.
pub type Postponed = Box<dyn FnOnce(Reply)>;

/// One command's reply. It counts what is still owed, so that a handler which fails half way
/// leaves the client neither an element short nor a second reply.
pub struct Replies {
    ctx: *mut raw::RedisModuleCtx,
    owed: Cell<usize>,
    blocked: bool,
    postponed: Cell<Option<Postponed>>,
}

impl Replies {
    /// # Safety
    /// `ctx` must stay valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(ctx: *mut raw::RedisModuleCtx, blocked: bool) -> Self {
        Self { ctx, owed: Cell::new(1), blocked, postponed: Cell::new(None) }
    }

    #[inline]
    pub fn writer(&self) -> Reply<'_> {
        Reply(self)
    }

    /// Sends the error in place of each element that is still owed.
    #[cold]
    pub fn fail(&self, error: &Error) {
        (0..self.owed.get()).for_each(|_| self.writer().error(error));
    }

    pub fn into_postponed(self) -> Option<Postponed> {
        self.postponed.into_inner()
    }
}

#[derive(Clone, Copy)]
pub struct Reply<'a>(&'a Replies);

/// A reply function takes a live context, which `Replies::new` was promised, and copies or retains
/// its arguments.
macro_rules! send {
    ($reply:expr, $function:ident($($argument:expr),*)) => {{
        // SAFETY: see above.
        unsafe { api!($function($reply.0.ctx $(, $argument)*)) };
        $reply.count_sent();
    }};
}

impl Reply<'_> {
    /// One element has been sent, or is another's to send.
    #[inline]
    pub(in crate::server) fn count_sent(self) {
        self.0.owed.set(self.0.owed.get().saturating_sub(1));
    }

    #[inline]
    fn owe(self, elements: usize) {
        self.0.owed.set(self.0.owed.get() + elements);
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

    /// The server may keep a reference in place of a copy.
    pub fn string(self, value: Str) {
        send!(self, RedisModule_ReplyWithString(value.raw()));
    }

    #[inline]
    pub fn nil(self) {
        send!(self, RedisModule_ReplyWithNull());
    }

    #[inline]
    pub fn array(self, len: usize) {
        send!(self, RedisModule_ReplyWithArray(len as c_long));
        self.owe(len);
    }

    pub fn map(self, pairs: usize) {
        send!(self, RedisModule_ReplyWithMap(pairs as c_long));
        self.owe(2 * pairs);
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

    /// Passes on the reply to an inner call, which must have been made in the client's protocol.
    pub(in crate::server) fn relay(self, called: Called) {
        assert!(!called.reply.is_null(), "an inner call gave no reply");
        // SAFETY: the context and the reply are alive.
        must(unsafe { api!(RedisModule_ReplyWithCallReply(self.0.ctx, called.reply)) });
        self.count_sent();
    }

    /// Writes a whole reply to the client itself. What a waiter is told otherwise goes through a
    /// buffer, into which the server copies every `string`.
    pub fn directly(self, write: impl FnOnce(Reply) + 'static) {
        if self.0.blocked {
            self.0.postponed.set(Some(Box::new(write)));
            self.count_sent();
        } else {
            write(self);
        }
    }
}
