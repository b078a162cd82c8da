//! Whether the server would take a write now.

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

pub fn is_probing() -> bool {
    PROBING.load(Relaxed)
}

/// Cluster clients resend on this, and are then redirected.
fn moved() -> Error {
    Error::coded("TRYAGAIN the key has moved, or the cluster is down")
}

impl Server<'_> {
    /// The server's error for a write, under the checks that `format`'s flags turn on.
    fn probe(self, format: &CStr, keys: &[Str]) -> Option<Error> {
        PROBING.store(true, Relaxed);
        // SAFETY: each format names one vector of strings, and `Str` is a transparent pointer to one.
        let refusal = unsafe {
            let reply = api!(RedisModule_Call(
                self.ctx(),
                PROBE.as_ptr(),
                format.as_ptr(),
                keys.as_ptr(),
                keys.len()
            ));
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
        let Some(refusal) = self.probe(c"SEv", &[key]) else { return Ok(()) };
        let about_writes = ["NOREPLICAS", "MISCONF", "READONLY"];
        Err(match about_writes.iter().any(|code| refusal.line().starts_with(code)) {
            true => refusal,
            false => moved(),
        })
    }

    /// Whether a cluster would let this node run a command on all of `keys`.
    pub(super) fn check_served(self, keys: &[Str]) -> Result<()> {
        self.probe(c"Ev", keys).map_or(Ok(()), |_| Err(moved()))
    }

    /// Whether a `deny-oom` command would be taken. Memory in use cannot tell by itself: a server
    /// that evicts is often a few bytes over its limit.
    #[inline]
    pub fn check_not_full(self) -> Result<()> {
        // SAFETY: the call has no arguments.
        let over_limit = unsafe { api!(RedisModule_GetUsedMemoryRatio()) } >= 1.0;
        match over_limit.then(|| self.probe(c"MEv", &[OwnedStr::new(&[]).borrow()])).flatten() {
            Some(refusal) if refusal.is_oom() => Err(refusal),
            _ => Ok(()),
        }
    }
}
