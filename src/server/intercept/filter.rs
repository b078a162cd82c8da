//! The command filter, which sees every command before the server has looked at it.
//!
//! It runs before authentication and ACLs, when `MULTI` queues a command, and on a primary's stream.
//! It has no database and no keyspace. All that it can do is to change the command's words.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use crate::error::{Error, Result};
use crate::server::api::{OK, OwnedStr, Server, Str, accepted, contained};

static FILTER: AtomicPtr<RedisModuleCommandFilter> = AtomicPtr::new(null_mut());

/// A type rather than a function, so that it is built into the callback.
pub trait Interceptor {
    fn intercept(incoming: &mut Incoming);
}

/// While it is off, the server does not call the module for any native command.
pub fn set_interceptor<I: Interceptor>(server: &Server, on: bool) -> Result<()> {
    let (ctx, filter) = (server.ctx(), FILTER.load(Relaxed));
    if on && filter.is_null() {
        // The module's own calls are not filtered.
        let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
        // SAFETY: the context is valid, and the callback has the API's signature.
        let filter =
            unsafe { api!(RedisModule_RegisterCommandFilter(ctx, Some(on_command::<I>), flags)) };
        if filter.is_null() {
            return Err(Error::new("the server refused a command filter"));
        }
        FILTER.store(filter, Relaxed);
    } else if !on && !filter.is_null() {
        // SAFETY: the filter is registered, and is forgotten at once.
        let status = unsafe { api!(RedisModule_UnregisterCommandFilter(ctx, filter)) };
        accepted(status, "to remove the command filter")?;
        FILTER.store(null_mut(), Relaxed);
    }
    Ok(())
}

unsafe extern "C" fn on_command<I: Interceptor>(filter: *mut RedisModuleCommandFilterCtx) {
    contained(|| I::intercept(&mut Incoming(filter, PhantomData)));
}

/// A word that is put into many commands, without allocating it for each.
pub struct Word {
    text: &'static [u8],
    string: Option<OwnedStr>,
    uses: u16,
}

impl Word {
    pub const fn new(text: &'static [u8]) -> Self {
        Self { text, string: None, uses: 0 }
    }

    /// A new string now and then keeps its count of references small. Redis 8 has 23 bits for
    /// that, which one long transaction could overflow.
    #[inline]
    pub fn get(&mut self) -> OwnedStr {
        self.uses = self.uses.wrapping_add(1);
        if self.uses == 0 {
            self.string = None;
        }
        self.string.get_or_insert_with(|| OwnedStr::new(self.text)).borrow().hold()
    }
}

/// A command that has yet to run.
pub struct Incoming<'a>(*mut RedisModuleCommandFilterCtx, PhantomData<&'a ()>);

impl Incoming<'_> {
    /// Its number of words, with its name.
    #[inline]
    pub fn count(&self) -> usize {
        // SAFETY: the filter's context is valid during the callback.
        unsafe { api!(RedisModule_CommandFilterArgsCount(self.0)) as usize }
    }

    /// Empty past the end.
    #[inline]
    pub fn word(&self, position: usize) -> &[u8] {
        // SAFETY: the server gives null or a string that lives until it is replaced, which takes `&mut`.
        unsafe { Str::from_raw(api!(RedisModule_CommandFilterArgGet(self.0, position as c_int))) }
            .map_or(&[], Str::bytes)
    }

    #[inline]
    pub fn replace(&mut self, position: usize, word: OwnedStr) {
        let word = ManuallyDrop::new(word);
        // SAFETY: the server takes over our reference, unless it refuses.
        let status = unsafe {
            api!(RedisModule_CommandFilterArgReplace(
                self.0,
                position as c_int,
                word.borrow().raw()
            ))
        };
        if status != OK {
            drop(ManuallyDrop::into_inner(word));
        }
    }

    /// The id of its client. Redis 7.0 does not tell.
    pub fn client(&self) -> Option<u64> {
        // SAFETY: the pointer is written only while the module loads, and the context is valid.
        unsafe { { raw::RedisModule_CommandFilterGetClientId }.map(|client| client(self.0)) }
    }
}
