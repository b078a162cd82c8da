//! Calling a command from the module, and reading its reply.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;

use redis_module::raw;

use super::context::Server;
use super::string::Str;

/// The reply to an inner call, or part of one. It is null if the call could not be made.
#[derive(Clone, Copy)]
pub struct Called<'a> {
    pub(super) reply: *mut raw::RedisModuleCallReply,
    /// Why the server refused to run the command, or 0 if it ran.
    pub errno: i32,
    alive: PhantomData<&'a ()>,
}

impl Server<'_> {
    /// `flags` are those of `RedisModule_Call`, and end in `v`, which stands for `args`.
    pub(in crate::server) fn call<T>(
        &mut self,
        command: &CStr,
        flags: &CStr,
        args: &[Str],
        read: impl FnOnce(Called) -> T,
    ) -> T {
        let (command, flags) = (command.as_ptr(), flags.as_ptr());
        // SAFETY: the format names one vector of strings, and `Str` is a transparent pointer to one.
        // The reply is ours, and `read` cannot keep a part of it.
        unsafe {
            *libc::__errno_location() = 0;
            let reply =
                api!(RedisModule_Call(self.ctx(), command, flags, args.as_ptr(), args.len()));
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let result = read(Called { reply, errno, alive: PhantomData });
            if !reply.is_null() {
                api!(RedisModule_FreeCallReply(reply));
            }
            result
        }
    }
}

impl<'a> Called<'a> {
    pub fn is(self, kind: isize) -> bool {
        // SAFETY: the reply is alive.
        !self.reply.is_null()
            && unsafe { api!(RedisModule_CallReplyType(self.reply)) } as isize == kind
    }

    pub fn failed(self) -> bool {
        self.reply.is_null() || self.is(raw::REDISMODULE_REPLY_ERROR)
    }

    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        if !self.is(raw::REDISMODULE_REPLY_STRING) && !self.is(raw::REDISMODULE_REPLY_ERROR) {
            return &[];
        }
        // SAFETY: the reply is alive and has text, which lives as long.
        unsafe {
            let start = api!(RedisModule_CallReplyStringPtr(self.reply, &mut len));
            if start.is_null() { &[] } else { std::slice::from_raw_parts(start.cast(), len) }
        }
    }

    pub fn integer(self) -> Option<i64> {
        // SAFETY: the reply is alive.
        self.is(raw::REDISMODULE_REPLY_INTEGER)
            .then(|| unsafe { api!(RedisModule_CallReplyInteger(self.reply)) })
    }

    pub fn element(self, index: usize) -> Option<Self> {
        // SAFETY: the reply is a live array; past its end the server gives null.
        let reply = self
            .is(raw::REDISMODULE_REPLY_ARRAY)
            .then(|| unsafe { api!(RedisModule_CallReplyArrayElement(self.reply, index)) })?;
        (!reply.is_null()).then_some(Self { reply, ..self })
    }
}
