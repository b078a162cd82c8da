//! Whether the server would take a write now, and has room for it.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::answer::Answer;
use super::string::OwnedStr;
use super::{Server, Str};
use crate::error::{Error, Result};

/// A write command that does nothing. Calling it runs the checks that a timer, or a command
/// without `deny-oom`, would skip.
pub const PROBE: &CStr = c"cguard._probe";
static PROBING: AtomicBool = AtomicBool::new(false);

/// Below this size, an allocation needs only what any write needs: a server that is not full.
const SMALL: u64 = 64 << 10;

pub fn is_probing() -> bool {
    PROBING.load(Relaxed)
}

impl Server<'_> {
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
}
