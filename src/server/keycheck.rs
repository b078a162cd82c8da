//! The server's checks of a command's keys, for the keys that it cannot be told of.
//!
//! Where key specs cannot find a command's keys, a server can ask the command. But Redis 8 and
//! Valkey ask on their I/O threads, which races with propagation and crashes them. There such a
//! command declares only what specs find reliably, and has its other keys checked here.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::answer::Answer;
use super::{Access, Call, OK, Server, Startup, Str};
use crate::error::{Error, Result};

/// In a cluster whose server sees only a command's first key.
static CHECKS_SLOTS: AtomicBool = AtomicBool::new(false);

/// True for Redis 7.0 and 7.2. They ask on the main thread, and lack the calls that are used here.
#[inline]
pub(super) fn server_asks_for_keys() -> bool {
    // SAFETY: the pointer is written only while the module loads.
    unsafe { raw::RedisModule_ClusterKeySlot }.is_none()
}

impl Startup {
    pub(super) fn note_cluster_mode(&self) {
        // SAFETY: the context is the loading one.
        let flags = unsafe { api!(RedisModule_GetContextFlags(self.ctx)) } as u32;
        let cluster = flags & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0;
        CHECKS_SLOTS.store(cluster && !server_asks_for_keys(), Relaxed);
    }
}

impl Server<'_> {
    /// Before any is opened: the server would file them all under the first one's slot.
    #[inline]
    pub fn check_one_slot(self, keys: &[Str]) -> Result<()> {
        // SAFETY: the string is alive.
        let mut slots =
            keys.iter().map(|key| unsafe { api!(RedisModule_ClusterKeySlot(key.raw())) });
        if CHECKS_SLOTS.load(Relaxed)
            && slots.next().is_some_and(|first| slots.any(|it| it != first))
        {
            return Err(Error::coded("CROSSSLOT Keys in request don't hash to the same slot"));
        }
        Ok(())
    }

    /// Before one of `keys` is created: while their slot moves, it may be on the other node.
    pub fn check_all_here(self, keys: &[Str]) -> Result<()> {
        if CHECKS_SLOTS.load(Relaxed) { self.check_served(keys) } else { Ok(()) }
    }
}

impl Call<'_> {
    /// For a key that an option names, before it is opened. A waiter's was checked on arrival.
    #[inline]
    pub fn check_further_key(&self, first: Str, key: Str, access: Access) -> Result<()> {
        if server_asks_for_keys() || self.is_waiter() {
            return Ok(());
        }
        self.server.check_one_slot(&[first, key])?;
        if self.user_may(key, access) { Ok(()) } else { self.rehearse(key, access) }
    }

    /// Quick, but false also where the user cannot be looked up, as in a script.
    fn user_may(&self, key: Str, access: Access) -> bool {
        let ctx = self.server.ctx();
        // SAFETY: the context is a command's. The name and the user are used only if they are not
        // null, and are freed once. The strings are alive, and the server only reads them.
        unsafe {
            // Not `GetCurrentUserName`, which crashes when another module calls without a user.
            let name =
                api!(RedisModule_GetClientUserNameById(ctx, api!(RedisModule_GetClientId(ctx))));
            if name.is_null() {
                return false;
            }
            let user = api!(RedisModule_GetModuleUserFromUserName(name));
            api!(RedisModule_FreeString(ctx, name));
            if user.is_null() {
                return false;
            }
            let status = match access {
                Access::Read => {
                    let flags = raw::REDISMODULE_CMD_KEY_ACCESS as c_int;
                    api!(RedisModule_ACLCheckKeyPermissions(user, key.raw(), flags))
                }
                // As this command's own key, so that one selector must allow both.
                Access::Write | Access::ReadWrite => {
                    let mut command = [self.args[0].raw(), key.raw()];
                    api!(RedisModule_ACLCheckCommandPermissions(user, command.as_mut_ptr(), 2))
                }
            };
            api!(RedisModule_FreeModuleUser(user));
            status == OK
        }
    }

    /// A dry run of a read of `key`, as the caller. A refusal goes to the ACL log.
    #[cold]
    fn rehearse(&self, key: Str, access: Access) -> Result<()> {
        let command = match access {
            Access::Read => c"cguard.get_ro",
            Access::Write | Access::ReadWrite => self.command.name,
        };
        // SAFETY: the format names one string.
        let refusal = unsafe {
            let (ctx, format) = (self.server.ctx(), c"CDEs".as_ptr());
            let reply = api!(RedisModule_Call(ctx, command.as_ptr(), format, key.raw()));
            let errno = io::Error::last_os_error().raw_os_error();
            Answer::read(reply, |answer| errno.filter(|_| answer.is(raw::REDISMODULE_REPLY_ERROR)))
        };
        match refusal {
            // The errors are for a caller with no user, and for a key missing from a moving slot.
            None | Some(libc::ENOTSUP | libc::EPERM) => Ok(()),
            _ => Err(Error::coded("NOPERM No permissions to access a key")),
        }
    }
}
