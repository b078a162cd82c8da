//! What only the server's own commands can tell: whether it takes writes, and how it is doing.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::string::OwnedStr;
use super::{Server, Str};
use crate::error::{Error, Quoted, Result};
use crate::model::time::Millis;

/// A write command that does nothing. Calling it runs the checks that a timer, or a command
/// without `deny-oom`, would skip.
pub const PROBE: &CStr = c"cguard._probe";
static PROBING: AtomicBool = AtomicBool::new(false);

/// Below this size, an allocation needs only what any write needs: a server that is not full.
const SMALL: u64 = 64 << 10;

pub fn is_probing() -> bool {
    PROBING.load(Relaxed)
}

/// The reply to an inner call, or part of one. The API's accessors take null, and give zero or null.
#[derive(Clone, Copy)]
struct Answer<'a>(*mut raw::RedisModuleCallReply, std::marker::PhantomData<&'a ()>);

impl<'a> Answer<'a> {
    /// # Safety
    /// `reply` must be null or fresh from `RedisModule_Call`.
    unsafe fn read<T>(reply: *mut raw::RedisModuleCallReply, read: impl FnOnce(Answer) -> T) -> T {
        let result = read(Self(reply, std::marker::PhantomData));
        if !reply.is_null() {
            // SAFETY: the reply is ours, and `read` cannot have kept a part of it.
            unsafe { api!(RedisModule_FreeCallReply(reply)) };
        }
        result
    }

    fn is(self, kind: isize) -> bool {
        // SAFETY: the reply is alive or null.
        !self.0.is_null() && unsafe { api!(RedisModule_CallReplyType(self.0)) } as isize == kind
    }

    fn bytes(self) -> &'a [u8] {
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

    fn integer(self) -> Option<i64> {
        // SAFETY: the reply is alive.
        self.is(raw::REDISMODULE_REPLY_INTEGER)
            .then(|| unsafe { api!(RedisModule_CallReplyInteger(self.0)) })
    }

    fn element(self, index: usize) -> Option<Self> {
        // SAFETY: the reply is a live array; past its end the server gives null.
        let element = self
            .is(raw::REDISMODULE_REPLY_ARRAY)
            .then(|| unsafe { api!(RedisModule_CallReplyArrayElement(self.0, index)) })?;
        (!element.is_null()).then_some(Self(element, self.1))
    }
}

/// One section of the server's `INFO`.
pub struct Section<'a>(Server<'a>, *mut raw::RedisModuleServerInfoData);

impl Section<'_> {
    /// Empty if there is no such field.
    pub fn text(&self, field: &CStr) -> String {
        // SAFETY: the section is alive, and its text is copied at once.
        unsafe {
            let text = api!(RedisModule_ServerInfoGetFieldC(self.1, field.as_ptr()));
            if text.is_null() {
                String::new()
            } else {
                CStr::from_ptr(text).to_string_lossy().into()
            }
        }
    }

    pub fn number(&self, field: &CStr) -> u64 {
        self.text(field).parse().unwrap_or(0)
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        // SAFETY: the section is ours, and was made with this context.
        unsafe { api!(RedisModule_FreeServerInfo(self.0.ctx(), self.1)) }
    }
}

pub struct SlowCommand {
    pub at: Millis,
    pub took: Millis,
    pub name: String,
}

impl<'a> Server<'a> {
    /// The server's error for a write, under the checks that `format`'s flags turn on.
    fn probe(self, format: &CStr, key: Str) -> Option<Error> {
        PROBING.store(true, Relaxed);
        // SAFETY: each format names one string.
        let refusal = unsafe {
            let reply =
                api!(RedisModule_Call(self.ctx(), PROBE.as_ptr(), format.as_ptr(), key.raw()));
            Answer::read(reply, |answer| {
                let refused = answer.is(raw::REDISMODULE_REPLY_ERROR);
                refused.then(|| Error::coded(String::from_utf8_lossy(answer.bytes()).trim_end()))
            })
        };
        PROBING.store(false, Relaxed);
        refusal
    }

    /// Whether a write to `key` would be taken now, for a client that has been waiting.
    pub(super) fn check_writable(self, key: Str) -> Result<()> {
        let Some(refusal) = self.probe(c"SEs", key) else { return Ok(()) };
        let about_writes = ["NOREPLICAS", "MISCONF", "READONLY"];
        Err(match about_writes.iter().any(|code| refusal.line().starts_with(code)) {
            true => refusal,
            // Cluster clients resend on this, and are then redirected.
            false => Error::coded("TRYAGAIN the key has moved, or the cluster is down"),
        })
    }

    /// Whether a `deny-oom` command would be taken. Memory in use cannot tell by itself: a server
    /// that evicts is often a few bytes over its limit.
    #[inline]
    pub fn check_not_full(self) -> Result<()> {
        // SAFETY: the call has no arguments.
        let over_limit = unsafe { api!(RedisModule_GetUsedMemoryRatio()) } >= 1.0;
        match over_limit.then(|| self.probe(c"MEs", OwnedStr::new(&[]).borrow())).flatten() {
            Some(refusal) if refusal.is_oom() => Err(refusal),
            _ => Ok(()),
        }
    }

    pub fn check_room_for(self, bytes: u64) -> Result<()> {
        self.check_not_full()?;
        if bytes < SMALL || !self.has_flag(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY) {
            return Ok(());
        }
        let memory = self.section(c"memory");
        let (limit, used) = (memory.number(c"maxmemory"), memory.number(c"used_memory"));
        let left = (limit + memory.number(c"mem_not_counted_for_evict")).saturating_sub(used);
        // A cache that evicts is always full. It makes room, but must not be emptied for it.
        let evictable = if self.has_flag(raw::REDISMODULE_CTX_FLAGS_EVICT) { limit / 8 } else { 0 };
        let room = left.max(evictable);
        match bytes <= room {
            true => Ok(()),
            false => Err(Error::oom(format_args!(
                "this needs {bytes} bytes, and maxmemory ({limit}) leaves room for {room}"
            ))),
        }
    }

    pub fn section(self, name: &CStr) -> Section<'a> {
        // SAFETY: the context is valid, and outlives the section.
        Section(self, unsafe { api!(RedisModule_GetServerInfo(self.ctx(), name.as_ptr())) })
    }

    /// The latest entries, or `None` if the command has been renamed.
    pub fn slow_log(self) -> Option<Vec<SlowCommand>> {
        const MOST: i64 = 1024;
        let entry = |entry: Answer| {
            Some(SlowCommand {
                at: entry.element(1)?.integer()? * 1000,
                took: (entry.element(2)?.integer()? + 999) / 1000,
                name: Quoted(entry.element(3)?.element(0)?.bytes()).to_string(),
            })
        };
        let (command, format, get) = (c"SLOWLOG".as_ptr(), c"cl".as_ptr(), c"GET".as_ptr());
        // SAFETY: the arguments match the format.
        unsafe {
            Answer::read(api!(RedisModule_Call(self.ctx(), command, format, get, MOST)), |log| {
                let entries = (0..).map_while(|index| log.element(index)).filter_map(entry);
                log.is(raw::REDISMODULE_REPLY_ARRAY).then(|| entries.collect())
            })
        }
    }
}
