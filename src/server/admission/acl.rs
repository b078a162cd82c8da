//! Has the server judge a command's access to keys that it was not told of.
//!
//! One selector must allow the command, the database and every key at once, so keys cannot be
//! checked one by one. Instead each such command has key specs for two words that no client sends.
//! The keys are appended after those words, and the server checks the whole as it would any command.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{LazyLock, OnceLock};

use redis_module::raw::{self, RedisModuleString, RedisModuleUser};

use crate::error::{Error, Result};
use crate::server::api::{OK, OwnedStr, Str};
use crate::server::command::Call;

pub const READS: &str = "_CGUARD_READS";
pub const WRITES: &str = "_CGUARD_WRITES";

static WORDS: LazyLock<[OwnedStr; 2]> =
    LazyLock::new(|| [READS, WRITES].map(|word| OwnedStr::new(word.as_bytes())));

type CheckInDb = unsafe extern "C" fn(
    *mut RedisModuleUser,
    *mut *mut RedisModuleString,
    c_int,
    c_int,
    *mut c_void,
) -> c_int;

/// Valkey's check that knows of `db=` rules. The older one passes over them.
static CHECK_IN_DB: OnceLock<CheckInDb> = OnceLock::new();

pub(super) fn find_check_in_db() {
    let (name, mut found) = (c"ValkeyModule_ACLCheckPermissions", None::<CheckInDb>);
    // SAFETY: the server writes a function of this signature, or nothing.
    unsafe { api!(RedisModule_GetApi(name.as_ptr(), (&raw mut found).cast())) };
    found.map(|check| CHECK_IN_DB.set(check));
}

impl Call<'_, '_> {
    pub(super) fn check_acl_with(&mut self, read: Str, written: Str) -> Result<()> {
        let [reads, writes] = WORDS.each_ref().map(OwnedStr::borrow);
        self.check_acl(&[self.args, &[reads, read, writes, written]].concat(), c"CDEv")
    }

    /// For a command with `Keys::Names`. Redis 7.0 has no dry run, so its handler must do nothing
    /// while `is_probing`.
    pub fn check_names(&mut self, names: &[Str]) -> Result<()> {
        self.check_acl(&[&[self.args[0], WORDS[1].borrow()], names].concat(), c"CEv")
    }

    fn check_acl(&mut self, words: &[Str], flags: &std::ffi::CStr) -> Result<()> {
        if self.user_may(words) {
            return Ok(());
        }
        // The slow way finds the user in a script too, and puts a refusal in the ACL log.
        let denied = self.server.rehearse(self.command.name, flags, &words[1..], |reply| {
            // The others are for a caller with no user, and for a cluster that would send it away.
            let allowed = [libc::ENOTSUP, libc::EPERM, libc::EROFS, libc::ENETDOWN];
            // A dry run that passes has no reply at all.
            reply.errno == libc::EACCES
                || reply.is(raw::REDISMODULE_REPLY_ERROR) && !allowed.contains(&reply.errno)
        });
        if denied { Err(Error::coded("NOPERM No permissions to access a key")) } else { Ok(()) }
    }

    /// Quick, but false also where the user cannot be looked up, as in a script.
    pub(in crate::server) fn user_may(&self, words: &[Str]) -> bool {
        let ctx = self.server.ctx();
        let (argv, argc) = (words.as_ptr().cast_mut().cast(), words.len() as c_int);
        // SAFETY: the context is a command's. The name and the user are used only if they are not
        // null, and are freed once. The strings are alive, and the server only reads them.
        unsafe {
            // Not `GetCurrentUserName`, which crashes when another module calls without a user.
            let name =
                api!(RedisModule_GetClientUserNameById(ctx, api!(RedisModule_GetClientId(ctx))));
            if name.is_null() {
                return false;
            }
            let user: *mut raw::RedisModuleUser = api!(RedisModule_GetModuleUserFromUserName(name));
            api!(RedisModule_FreeString(ctx, name));
            if user.is_null() {
                return false;
            }
            let status = match CHECK_IN_DB.get() {
                Some(check) => check(user, argv, argc, self.server.db(), null_mut()),
                None => api!(RedisModule_ACLCheckCommandPermissions(user, argv, argc)),
            };
            api!(RedisModule_FreeModuleUser(user));
            status == OK
        }
    }
}
