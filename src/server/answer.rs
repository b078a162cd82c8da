//! Reading the reply to a command that the module itself has called.

use std::marker::PhantomData;

use redis_module::raw;

/// The reply to an inner call, or part of one. The API's accessors take null, and give zero or null.
#[derive(Clone, Copy)]
pub struct Answer<'a>(*mut raw::RedisModuleCallReply, PhantomData<&'a ()>);

impl<'a> Answer<'a> {
    /// # Safety
    /// `reply` must be null or fresh from `RedisModule_Call`.
    pub unsafe fn read<T>(
        reply: *mut raw::RedisModuleCallReply,
        read: impl FnOnce(Answer) -> T,
    ) -> T {
        let result = read(Self(reply, PhantomData));
        if !reply.is_null() {
            // SAFETY: the reply is ours, and `read` cannot have kept a part of it.
            unsafe { api!(RedisModule_FreeCallReply(reply)) };
        }
        result
    }

    pub fn is(self, kind: isize) -> bool {
        // SAFETY: the reply is alive or null.
        !self.0.is_null() && unsafe { api!(RedisModule_CallReplyType(self.0)) } as isize == kind
    }

    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        if !self.is(raw::REDISMODULE_REPLY_STRING) && !self.is(raw::REDISMODULE_REPLY_ERROR) {
            return &[];
        }
        // SAFETY: the reply is alive and has text, which lives as long.
        unsafe {
            let start = api!(RedisModule_CallReplyStringPtr(self.0, &mut len));
            std::slice::from_raw_parts(start.cast(), len)
        }
    }

    pub fn integer(self) -> Option<i64> {
        // SAFETY: the reply is alive.
        self.is(raw::REDISMODULE_REPLY_INTEGER)
            .then(|| unsafe { api!(RedisModule_CallReplyInteger(self.0)) })
    }

    pub fn element(self, index: usize) -> Option<Self> {
        // SAFETY: the reply is a live array; past its end the server gives null.
        let element = self
            .is(raw::REDISMODULE_REPLY_ARRAY)
            .then(|| unsafe { api!(RedisModule_CallReplyArrayElement(self.0, index)) })?;
        (!element.is_null()).then_some(Self(element, self.1))
    }
}
