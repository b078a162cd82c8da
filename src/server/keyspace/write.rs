//! Writing to a key. Each write ends in one call that sets the TTL, replicates, notifies and wakes
//! waiters, so that none of these can be forgotten.

use std::ffi::{CStr, c_int};
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use redis_module::raw;

use super::Key;
use crate::error::{Error, Result};
use crate::model::codec::Stored;
use crate::model::effect::Effect;
use crate::model::queues::Place;
use crate::model::time::{Millis, NEVER};
use crate::server::datatype::handle;
use crate::server::string::OwnedStr;
use crate::server::{OK, Packed, Str, blocking};

pub const APPLY: &CStr = c"cguard._apply";

pub struct WriteKey<'k> {
    pub(super) key: Key<'k>,
    pub(super) woken: &'k mut Vec<Place>,
}

impl<'k> std::ops::Deref for WriteKey<'k> {
    type Target = Key<'k>;

    fn deref(&self) -> &Key<'k> {
        &self.key
    }
}

/// Sends a command to replicas and the AOF. Its first argument is the key. It fails if the
/// server knows no command of that name.
macro_rules! replicate {
    ($key:expr, $command:expr, $format:literal $(, $argument:expr)*) => {{
        let (ctx, name) = ($key.server.ctx(), $key.name.raw());
        // SAFETY: at each use the arguments match the format. The server copies or retains them.
        unsafe { api!(RedisModule_Replicate(ctx, $command.as_ptr(), $format.as_ptr(), name $(, $argument)*)) }
    }};
}

impl WriteKey<'_> {
    /// A change made through this must be committed.
    #[inline]
    pub fn get_mut<T: Stored>(&mut self) -> Result<Option<&mut T>> {
        match self.block::<T>() {
            // SAFETY: a block begins with its `T`, and this is the only open key.
            Some(block) => Ok(Some(unsafe { &mut *block.cast() })),
            None => self.get::<T>().map(|_| None),
        }
    }

    /// The key's `T`, which `create` makes if the key is missing.
    pub fn get_or_put<T: Stored>(&mut self, create: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        if self.get::<T>()?.is_none() {
            self.put(Packed::new(create()?, &[])?);
        }
        self.get_mut()?.ok_or_else(Error::wrong_type)
    }

    /// Replaces whatever the key holds. It keeps its TTL only if it held a `T`.
    pub fn put<T: Stored>(&mut self, value: Packed<T>) {
        let (raw, block, mut old) = (self.raw, value.into_raw(), null_mut());
        // SAFETY: the key is open for writing. The server takes the new block and hands back the old.
        unsafe {
            if self.block::<T>().is_some() {
                api!(RedisModule_ModuleTypeReplaceValue(raw, handle::<T>(), block, &mut old));
                drop(Packed::<T>::from_raw(old));
            } else {
                self.keeping_frequency(|| {
                    api!(RedisModule_ModuleTypeSetValue(raw, handle::<T>(), block))
                });
            }
        }
    }

    /// The API replaces a value by deleting its key, after which LFU would take a hot key for new.
    fn keeping_frequency(&self, replace: impl FnOnce() -> c_int) {
        let mut frequency = -1;
        // SAFETY: the key is open. Without a value or an LFU policy, the call leaves the -1.
        unsafe { api!(RedisModule_GetLFU(self.raw, &mut frequency)) };
        replace();
        if frequency >= 0 {
            // SAFETY: the key is open, and has its new value.
            unsafe { api!(RedisModule_SetLFU(self.raw, frequency)) };
        }
    }

    fn expire_at(&mut self, at: Millis) {
        let at = if at >= NEVER { raw::REDISMODULE_NO_EXPIRE.into() } else { at.max(0) };
        // SAFETY: the key is open for writing.
        unsafe { api!(RedisModule_SetAbsExpire(self.raw, at)) };
    }

    /// Ends a write to one of our types. `value` goes with the effects that store one.
    pub fn commit(self, effects: &[Effect], value: Option<Str>) {
        for effect in effects {
            let (payload, len) = (effect.payload().as_ptr(), effect.payload().len());
            match value {
                Some(value) => replicate!(self, APPLY, c"sbs", payload, len, value.raw()),
                None => replicate!(self, APPLY, c"sb", payload, len),
            };
        }
        self.settle(effects.iter().map(|effect| (effect.kind.event(), effect.expires_at)));
    }

    /// Ends a write whose command does the same wherever it runs, and passes that on as it is.
    pub fn commit_verbatim(self, event: Option<&CStr>, expires_at: Option<Millis>) {
        self.replicate_verbatim();
        self.settle([(event, expires_at)].into_iter());
    }

    fn settle<'e>(
        mut self,
        changes: impl Iterator<Item = (Option<&'e CStr>, Option<Millis>)> + Clone,
    ) {
        if let Some(at) = changes.clone().filter_map(|(_, expires_at)| expires_at).last() {
            self.expire_at(at);
        }
        self.announce(
            changes.filter_map(|(event, _)| Some((raw::REDISMODULE_NOTIFY_MODULE, event?))),
        );
    }

    /// Makes the key a plain string.
    pub fn set_text(mut self, text: Str, expires_at: Millis) {
        if !self.overwrite(text.bytes()) {
            // SAFETY: the key is open for writing, and the server retains the string.
            self.keeping_frequency(|| unsafe { api!(RedisModule_StringSet(self.raw, text.raw())) });
        }
        self.commit_text(text, expires_at);
    }

    /// Creates a string that `text` can later read without re-encoding it. The key must be missing.
    pub fn create_text(mut self, bytes: &[u8], expires_at: Millis) {
        self.resize_and_write(bytes);
        self.commit_text(OwnedStr::new(bytes).borrow(), expires_at);
    }

    /// Reuses the buffer of a string of the same length. `StringSet` deletes the key and adds it again.
    fn overwrite(&mut self, bytes: &[u8]) -> bool {
        // Shorter strings share one allocation with their header; longer ones cost more to copy.
        const WORTHWHILE: std::ops::RangeInclusive<usize> = 64..=4096;
        let fits = WORTHWHILE.contains(&bytes.len())
            && self.type_number() == raw::REDISMODULE_KEYTYPE_STRING
            // SAFETY: the key is open.
            && unsafe { api!(RedisModule_ValueLength(self.raw)) } == bytes.len();
        if fits {
            self.resize_and_write(bytes);
        }
        fits
    }

    fn resize_and_write(&mut self, bytes: &[u8]) {
        let (mut len, mode) = (0, raw::REDISMODULE_WRITE as c_int);
        // SAFETY: the key is open for writing, and the server gives an unshared buffer of `len` bytes.
        let buffer = unsafe {
            api!(RedisModule_StringTruncate(self.raw, bytes.len()));
            let start = api!(RedisModule_StringDMA(self.raw, &mut len, mode));
            NonNull::new(start.cast())
                .map(|start| std::slice::from_raw_parts_mut(start.as_ptr(), len))
        };
        buffer.unwrap_or_default().copy_from_slice(bytes);
    }

    fn commit_text(mut self, text: Str, expires_at: Millis) {
        static PXAT: LazyLock<OwnedStr> = LazyLock::new(|| OwnedStr::new(b"PXAT"));
        self.expire_at(expires_at);
        let mut digits = itoa::Buffer::new();
        let at = digits.format(expires_at);
        replicate!(self, c"SET", c"sssb", text.raw(), PXAT.borrow().raw(), at.as_ptr(), at.len());
        self.announce([
            (raw::REDISMODULE_NOTIFY_STRING, c"set"),
            (raw::REDISMODULE_NOTIFY_GENERIC, c"expire"),
        ]);
    }

    pub fn set_expiry(mut self, at: Millis) {
        self.expire_at(at);
        replicate!(self, c"PEXPIREAT", c"sl", at);
        self.announce([(raw::REDISMODULE_NOTIFY_GENERIC, c"expire")]);
    }

    pub fn delete(self) {
        // `rename-command` may have taken either away.
        if replicate!(self, c"UNLINK", c"s") != OK {
            replicate!(self, c"DEL", c"s");
        }
        self.unlink();
    }

    /// For a command that deletes the key wherever it runs. Passing that on costs far less.
    pub fn delete_verbatim(self) {
        self.replicate_verbatim();
        self.unlink();
    }

    fn unlink(self) {
        // SAFETY: the key is open for writing, and nothing borrows its value.
        unsafe { api!(RedisModule_UnlinkKey(self.raw)) };
        self.announce([(raw::REDISMODULE_NOTIFY_GENERIC, c"del")]);
    }

    /// Never for a waiter: its context is a timer's or another command's.
    fn replicate_verbatim(&self) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.server.ctx())) };
    }

    /// Closes the key first, because other modules hear of events and may write to it.
    fn announce<'e>(self, events: impl IntoIterator<Item = (c_int, &'e CStr)>) {
        let (server, name) = (self.server, self.name);
        drop(self.key);
        // SAFETY: the context and the name outlive the key.
        unsafe {
            api!(RedisModule_SignalModifiedKey(server.ctx(), name.raw()));
            for (class, event) in events {
                api!(RedisModule_NotifyKeyspaceEvent(
                    server.ctx(),
                    class,
                    event.as_ptr(),
                    name.raw()
                ));
            }
        }
        self.woken.extend(blocking::queue_at(server, name));
    }
}
