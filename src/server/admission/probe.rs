//! Whether the server would take a write now.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::server::api::{Called, OwnedStr, Server, Str};
use crate::server::storage::WriteKey;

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

fn refusal(reply: Called) -> Option<Error> {
    reply.failed().then(|| Error::coded(String::from_utf8_lossy(reply.bytes()).trim_end()))
}

impl Server<'_> {
    /// Calls a command of ours, which can tell by `is_probing` that no client did.
    pub(super) fn rehearse<T>(
        &mut self,
        command: &CStr,
        flags: &CStr,
        args: &[Str],
        read: impl FnOnce(Called) -> T,
    ) -> T {
        struct Probing;
        impl Drop for Probing {
            fn drop(&mut self) {
                PROBING.store(false, Relaxed);
            }
        }
        PROBING.store(true, Relaxed);
        let _until_the_end = Probing;
        self.call(command, flags, args, read)
    }

    /// Runs an internal command of ours that replicates itself.
    pub fn run_own(&mut self, command: &CStr, payload: &[u8]) -> Result<()> {
        self.rehearse(command, c"!Ev", &[OwnedStr::new(payload).borrow()], refusal)
            .map_or(Ok(()), Err)
    }

    /// The server's error for a write, under the checks that `flags` turn on.
    fn probe(&mut self, flags: &CStr, keys: &[Str]) -> Option<Error> {
        self.rehearse(PROBE, flags, keys, refusal)
    }

    /// Whether a write to `key` would be taken now, for a client that has been waiting.
    pub(in crate::server) fn check_writable(&mut self, key: Str) -> Result<()> {
        let Some(refusal) = self.probe(c"SEv", &[key]) else { return Ok(()) };
        let about_writes = ["NOREPLICAS", "MISCONF", "READONLY"];
        Err(match about_writes.iter().any(|code| refusal.line().starts_with(code)) {
            true => refusal,
            false => moved(),
        })
    }

    /// Whether a cluster would let this node run a command on all of `keys`.
    pub(super) fn check_served(&mut self, keys: &[Str]) -> Result<()> {
        self.probe(c"Ev", keys).map_or(Ok(()), |_| Err(moved()))
    }

    /// Whether a `deny-oom` command would be taken. Memory in use cannot tell by itself: a server
    /// that evicts is often a few bytes over its limit.
    #[inline]
    pub fn check_not_full(&mut self) -> Result<()> {
        if memory_ratio() < 1.0 {
            return Ok(());
        }
        self.probe(c"MEv", &[OwnedStr::new(&[]).borrow()]).filter(Error::is_oom).map_or(Ok(()), Err)
    }

    /// Opens a key for a write that creates it if it is missing, which a full server refuses.
    #[inline]
    pub fn write_or_create<'k>(&'k mut self, name: Str<'k>) -> Result<WriteKey<'k>> {
        let key = self.open_for_writing(name);
        if key.exists() || memory_ratio() < 1.0 {
            return Ok(self.writable(key));
        }
        drop(key);
        self.check_not_full()?;
        Ok(self.write(name))
    }
}

/// Memory in use as a share of `maxmemory`, or 0 without one.
#[inline]
pub(super) fn memory_ratio() -> f32 {
    // SAFETY: the call has no arguments.
    unsafe { api!(RedisModule_GetUsedMemoryRatio()) }
}
