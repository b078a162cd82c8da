//! Running a native command from the module's command that stands in for it.

use std::ffi::CStr;

use redis_module::raw;

use crate::error::{Error, Result};
use crate::server::api::{Called, OwnedStr, Reply, Server, Str};
use crate::server::command::Call;

/// The reply of a native command that the server let its caller run.
#[derive(Clone, Copy)]
pub struct Forwarded<'a>(Called<'a>);

impl Forwarded<'_> {
    pub fn failed(self) -> bool {
        self.0.failed()
    }

    pub fn is_wrong_type(self) -> bool {
        self.failed() && self.0.bytes().starts_with(b"WRONGTYPE")
    }

    /// Nil or 0.
    pub fn is_empty(self) -> bool {
        self.0.is(raw::REDISMODULE_REPLY_NULL) || self.0.integer() == Some(0)
    }

    /// Sends it on as it is.
    pub fn relay(self, reply: Reply) {
        reply.relay(self.0);
    }
}

/// Why the server would not run the command at all.
fn refusal(command: &CStr, reply: Called) -> Option<Error> {
    let command = command.to_string_lossy();
    Some(match reply.errno {
        _ if !reply.failed() => return None,
        libc::EACCES => Error::coded(format_args!(
            "NOPERM this user has no permissions to run the '{command}' command on these keys"
        )),
        libc::ENOENT => Error::new(format_args!("unknown command '{command}'")),
        // A transaction has deleted the key, and its slot is on the move.
        libc::EPERM => Error::coded("TRYAGAIN the key has moved"),
        _ => return None,
    })
}

impl Server<'_> {
    /// Runs a command with the caller's permissions. Replicas and the AOF get what it writes.
    pub fn forward<T>(
        &mut self,
        command: &CStr,
        args: &[Str],
        mut read: impl FnMut(Forwarded) -> T,
    ) -> Result<T> {
        let as_user = self.call(command, c"!CE0v", args, |reply| {
            let has_user = !reply.failed() || reply.errno != libc::ENOTSUP;
            has_user
                .then(|| refusal(command, reply).map_or_else(|| Ok(read(Forwarded(reply))), Err))
        });
        // A primary's stream and other modules have no user, and may do anything.
        as_user.unwrap_or_else(|| self.forward_unchecked(command, args, read))
    }

    /// As `forward`, for a caller whose permission has been checked by other means.
    pub fn forward_unchecked<T>(
        &mut self,
        command: &CStr,
        args: &[Str],
        read: impl FnOnce(Forwarded) -> T,
    ) -> Result<T> {
        self.call(command, c"!E0v", args, |reply| {
            refusal(command, reply).map_or_else(|| Ok(read(Forwarded(reply))), Err)
        })
    }

    /// Whether the caller is a connection that has client tracking off.
    ///
    /// Not by `GetClientInfoById`, which crashes Valkey 9 when a script or a module is the caller.
    pub fn caller_is_untracked(&mut self) -> bool {
        // SAFETY: the context is valid.
        let id = unsafe { api!(RedisModule_GetClientId(self.ctx())) }.to_string();
        let words = ["LIST", "ID", &id].map(|word| OwnedStr::new(word.as_bytes()));
        self.call(c"CLIENT", c"v", OwnedStr::borrow_all(&words), |reply| {
            let mut fields = reply.bytes().split(|&byte| byte == b' ');
            let flags = fields.find_map(|field| field.strip_prefix(b"flags="));
            flags.is_some_and(|flags| !flags.contains(&b't'))
        })
    }
}

impl Call<'_, '_> {
    /// Refuses a caller who may not run `command`, which must be a read, with this call's arguments.
    #[cold]
    pub fn check_may_read_with(&mut self, command: &CStr) -> Result<()> {
        let (name, args) = (OwnedStr::new(command.to_bytes()), &self.args[1..]);
        if !self.user_may(&[&[name.borrow()], args].concat()) {
            // Redis 7.0 has no dry run.
            self.server.forward(command, args, |_| ())?;
            self.server.be_quiet();
        }
        Ok(())
    }
}
