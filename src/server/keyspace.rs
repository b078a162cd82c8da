//! Typed access to keys. Each write ends in one call that sets the TTL, replicates, notifies and
//! wakes waiters, so that none of these can be forgotten.
//!
//! A key borrows its `Db`, so only one is open at a time: opening another can expire a key, or
//! run another module's code, and so free what an open one points to.

use std::ffi::{CStr, c_int};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use redis_module::raw;

use super::datatype::handle;
use super::packed::Packed;
use super::string::OwnedStr;
use super::{Server, Str, blocking};
use crate::error::{Error, Result};
use crate::model::codec::Stored;
use crate::model::effect::Effect;
use crate::model::queues::Place;
use crate::model::time::{Millis, NEVER};

pub const APPLY: &CStr = c"cguard._apply";

/// Redis 7.0 knows only the first of these, and ignores the others.
const QUIETLY: u32 = raw::REDISMODULE_OPEN_KEY_NOTOUCH
    | raw::REDISMODULE_OPEN_KEY_NOSTATS
    | raw::REDISMODULE_OPEN_KEY_NONOTIFY;

pub struct Value<'a, T> {
    pub head: &'a T,
    pub bytes: &'a [u8],
}

/// What a key holds, for a caller that wants a `T` or a string.
pub enum Held<'a, T> {
    Nothing,
    Text,
    Own(Value<'a, T>),
    Other,
}

/// As `Held`, with a plain string's contents.
pub enum Found<'a, T> {
    Nothing,
    Text { bytes: &'a [u8], expires_at: Option<Millis> },
    Own(Value<'a, T>),
    Other,
}

/// The selected database.
pub struct Db<'a> {
    server: Server<'a>,
    read_mode: u32,
    /// Keys that were written and have waiters.
    pub(super) woken: Vec<Place>,
}

impl<'a> Db<'a> {
    #[inline]
    pub(super) fn new(server: Server<'a>) -> Self {
        Self { server, read_mode: raw::REDISMODULE_READ, woken: Vec::new() }
    }

    /// Later reads repeat earlier ones, and should not count as hits, misses or use.
    pub fn be_quiet(&mut self) {
        self.read_mode |= QUIETLY;
    }

    #[inline]
    fn open<'k>(&self, name: Str<'k>, mode: u32) -> Key<'k>
    where
        'a: 'k,
    {
        // SAFETY: the context and the name outlive the key.
        let raw =
            unsafe { api!(RedisModule_OpenKey(self.server.ctx(), name.raw(), mode as c_int)) };
        Key { raw, name, server: self.server }
    }

    #[inline]
    pub fn read<'k>(&'k mut self, name: Str<'k>) -> Key<'k> {
        self.open(name, self.read_mode)
    }

    /// Opening changes nothing by itself: `WATCH` and tracking hear only of commits.
    #[inline]
    pub fn write<'k>(&'k mut self, name: Str<'k>) -> WriteKey<'k> {
        let key = self.open(name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE);
        WriteKey { key, woken: &mut self.woken }
    }

    /// What many keys hold. Only for a command, whose clock stands still, so that none of them can
    /// expire while the others are read.
    pub fn read_all<'k, T: Stored>(&'k mut self, names: &[Str<'k>]) -> Vec<Found<'k, T>> {
        let read = |&name| {
            // SAFETY: the value outlives its handle for as long as nothing writes, which borrowing
            // `self` ensures. A first read may re-encode a string, but a second leaves it in place.
            unsafe {
                transmute::<Found<'_, T>, Found<'k, T>>(self.open(name, self.read_mode).found())
            }
        };
        names.iter().map(read).collect()
    }
}

pub struct Key<'k> {
    /// Null for a missing key that was opened for reading. The API takes that as an empty key.
    raw: *mut raw::RedisModuleKey,
    name: Str<'k>,
    server: Server<'k>,
}

impl Key<'_> {
    #[inline]
    fn block<T: Stored>(&self) -> Option<*mut std::ffi::c_void> {
        // SAFETY: the key is open or null.
        unsafe {
            (api!(RedisModule_ModuleTypeGetType(self.raw)) == handle::<T>())
                .then(|| api!(RedisModule_ModuleTypeGetValue(self.raw)))
        }
    }

    /// Not an enum, because new servers add types.
    #[inline]
    fn type_number(&self) -> isize {
        // SAFETY: the key is open or null.
        unsafe { api!(RedisModule_KeyType(self.raw)) as isize }
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.type_number() != raw::REDISMODULE_KEYTYPE_EMPTY
    }

    #[inline(always)]
    pub fn held<T: Stored>(&self) -> Held<'_, T> {
        if let Some(block) = self.block::<T>() {
            // SAFETY: the value has this type, and lives while the key is borrowed.
            return Held::Own(unsafe { Packed::view(block) });
        }
        match self.type_number() {
            raw::REDISMODULE_KEYTYPE_EMPTY => Held::Nothing,
            raw::REDISMODULE_KEYTYPE_STRING => Held::Text,
            _ => Held::Other,
        }
    }

    /// For a key that must be a `T` or missing.
    #[inline]
    pub fn get<T: Stored>(&self) -> Result<Option<&T>> {
        match self.held() {
            Held::Nothing => Ok(None),
            Held::Own(value) => Ok(Some(value.head)),
            Held::Text | Held::Other => Err(Error::wrong_type()),
        }
    }

    #[inline(always)]
    pub fn found<T: Stored>(&self) -> Found<'_, T> {
        match self.held() {
            Held::Own(value) => Found::Own(value),
            Held::Text => Found::Text { expires_at: self.expires_at(), bytes: self.text() },
            Held::Nothing => Found::Nothing,
            Held::Other => Found::Other,
        }
    }

    /// The bytes of a plain string; empty for any other key.
    #[inline]
    pub fn text(&self) -> &[u8] {
        let mut len = 0;
        if self.raw.is_null() {
            return &[];
        }
        // SAFETY: the key is open. The buffer lives until the key is written, which takes `&mut`.
        unsafe {
            let start =
                api!(RedisModule_StringDMA(self.raw, &mut len, raw::REDISMODULE_READ as c_int));
            if start.is_null() { &[] } else { std::slice::from_raw_parts(start.cast(), len) }
        }
    }

    #[inline]
    pub fn expires_at(&self) -> Option<Millis> {
        // SAFETY: the key is open and has a value. Without one, Redis 8 crashes here.
        let at = self.exists().then(|| unsafe { api!(RedisModule_GetAbsExpire(self.raw)) });
        at.filter(|&at| at >= 0)
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the key is open or null, and is not used again.
        unsafe { api!(RedisModule_CloseKey(self.raw)) }
    }
}

pub struct WriteKey<'k> {
    key: Key<'k>,
    woken: &'k mut Vec<Place>,
}

impl<'k> std::ops::Deref for WriteKey<'k> {
    type Target = Key<'k>;

    fn deref(&self) -> &Key<'k> {
        &self.key
    }
}

/// Sends a command to replicas and the AOF. Its first argument is the key.
macro_rules! replicate {
    ($key:expr, $command:expr, $format:literal $(, $argument:expr)*) => {{
        let (ctx, name) = ($key.server.ctx(), $key.name.raw());
        // SAFETY: at each use the arguments match the format. The server copies or retains them.
        unsafe { api!(RedisModule_Replicate(ctx, $command.as_ptr(), $format.as_ptr(), name $(, $argument)*)) };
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
                api!(RedisModule_ModuleTypeSetValue(raw, handle::<T>(), block));
            }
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
            }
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
            unsafe { api!(RedisModule_StringSet(self.raw, text.raw())) };
        }
        self.commit_text(text, expires_at);
    }

    /// Creates a string that `text` can later read without re-encoding it. The key must be missing.
    pub fn create_text(mut self, bytes: &[u8], expires_at: Millis) {
        self.resize_and_write(bytes);
        self.commit_text(OwnedStr::new(bytes).borrow(), expires_at);
    }

    /// Reuses the key's buffer if that wastes little. `StringSet` deletes the key and adds it again.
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
        replicate!(self, c"UNLINK", c"s");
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
