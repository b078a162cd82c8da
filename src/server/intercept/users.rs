//! The server's ACL users, and what each may run.

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

use redis_module::raw;

use crate::server::api::{OK, OwnedStr, Server, Str};

pub struct User(NonNull<raw::RedisModuleUser>);

impl User {
    /// It must be dropped before any command runs: that could delete the user.
    fn named(name: Str) -> Option<Self> {
        // SAFETY: the string is alive.
        NonNull::new(unsafe { api!(RedisModule_GetModuleUserFromUserName(name.raw())) }).map(Self)
    }

    /// `words` must be as many as the command takes.
    pub fn may_run(&self, words: &[Str]) -> bool {
        let (argv, argc) = (words.as_ptr().cast_mut().cast(), words.len() as c_int);
        // SAFETY: the user and the strings are alive, and the server only reads them.
        unsafe { api!(RedisModule_ACLCheckCommandPermissions(self.0.as_ptr(), argv, argc)) == OK }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // SAFETY: this frees our handle, not the user.
        unsafe { api!(RedisModule_FreeModuleUser(self.0.as_ptr())) };
    }
}

impl Server<'_> {
    /// The lines of `ACL LIST`. `None` if that command has been renamed.
    pub fn acl_list(&mut self) -> Option<Vec<Vec<u8>>> {
        self.call(c"ACL", c"v", &[OwnedStr::new(b"LIST").borrow()], |reply| {
            let lines = (0..).map_while(|index| reply.element(index));
            (!reply.failed()).then(|| lines.map(|line| line.bytes().to_vec()).collect())
        })
    }

    pub fn with_user<T>(&mut self, name: &[u8], work: impl FnOnce(&User) -> T) -> Option<T> {
        User::named(OwnedStr::new(name).borrow()).as_ref().map(work)
    }

    /// `None` for a script, a module, and a primary's stream.
    pub fn user_of_client(&self, client: u64) -> Option<Vec<u8>> {
        // SAFETY: the context is valid. The name is used only if it is not null, and is freed once.
        unsafe {
            let name = Str::from_raw(api!(RedisModule_GetClientUserNameById(self.ctx(), client)))?;
            let copy = name.bytes().to_vec();
            api!(RedisModule_FreeString(self.ctx(), name.raw()));
            Some(copy)
        }
    }

    /// False if `rename-command` has taken this name away. The command must need an argument.
    pub fn has_command(&mut self, command: &CStr) -> bool {
        self.call(command, c"v", &[], |reply| reply.errno != libc::ENOENT)
    }
}
