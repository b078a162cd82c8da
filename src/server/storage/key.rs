//! Opening keys, and reading what they hold.
//!
//! A key borrows its `Server`, so only one is open at a time: opening another can expire a key, or
//! run another module's code, and so free what an open one points to.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use redis_module::raw;

use super::packed::{Packed, Value};
use super::tags::catch_up;
use super::types::handle;
use crate::error::{Error, Result};
use crate::model::stored::Stored;
use crate::model::time::Millis;
use crate::server::api::{Context, Server, Str};

/// Redis 7.0 knows only the first of these, and ignores the others.
const QUIETLY: u32 = raw::REDISMODULE_OPEN_KEY_NOTOUCH
    | raw::REDISMODULE_OPEN_KEY_NOSTATS
    | raw::REDISMODULE_OPEN_KEY_NONOTIFY;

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

/// A key of a batch. Ours are read last, so that their cache misses overlap the other lookups.
enum Sighting<'a, T> {
    Unread(*mut c_void),
    Read(Found<'a, T>),
}

/// Every look at a value comes through here, so no caller sees an entry whose tag was invalidated.
///
/// # Safety
/// `block` must be a live value of type `T`, and stay so for `'a`. No tag may be invalidated while
/// it is borrowed, so only the first of several views can change it.
#[inline(always)]
pub(super) unsafe fn view<'a, T: Stored>(block: *mut c_void, context: Context) -> Value<'a, T> {
    // SAFETY: passed on from the caller.
    unsafe {
        catch_up::<T>(block, || context.db());
        Packed::view(block)
    }
}

impl<'a> Server<'a> {
    /// The caller must tie the key's lifetime to a mutable borrow of the server.
    #[inline]
    pub(super) fn open<'k>(&self, name: Str<'k>, mode: u32) -> Key<'k>
    where
        'a: 'k,
    {
        let mode = raw::REDISMODULE_READ | if self.quiet && mode == 0 { QUIETLY } else { mode };
        // SAFETY: the context and the name outlive the key.
        let raw = unsafe { api!(RedisModule_OpenKey(self.ctx(), name.raw(), mode as c_int)) };
        Key { raw, name, context: self.context }
    }

    /// A read that counts as no hit, miss or use. Redis 7.0 counts all but those opened for writing.
    pub fn peek<'k>(&'k mut self, name: Str<'k>) -> Key<'k> {
        self.open(name, QUIETLY | raw::REDISMODULE_WRITE)
    }

    #[inline]
    pub fn read<'k>(&'k mut self, name: Str<'k>) -> Key<'k> {
        self.open(name, 0)
    }

    /// A read that counts as a hit or a miss, but as no use.
    pub fn read_untouched<'k>(&'k mut self, name: Str<'k>) -> Key<'k> {
        self.open(name, if self.quiet { QUIETLY } else { raw::REDISMODULE_OPEN_KEY_NOTOUCH })
    }

    /// What many keys hold, which must be `T`s or strings. `None` if one is missing: other modules
    /// hear of a miss or an expiry, and may then free what the earlier keys held.
    pub fn read_all<'k, T: Stored>(
        &'k mut self,
        names: &[Str<'k>],
    ) -> Result<Option<impl Iterator<Item = Found<'k, T>> + use<'k, T>>> {
        let mut all = Some(Vec::with_capacity(names.len()));
        for &name in names {
            let key = self.open(name, 0);
            let sighting = match key.block::<T>() {
                Some(block) => Sighting::Unread(block),
                None => match key.found() {
                    Found::Other => return Err(Error::wrong_type()),
                    Found::Nothing => {
                        all = None;
                        continue;
                    }
                    // SAFETY: the value outlives its handle for as long as nothing writes, which
                    // borrowing `self` ensures. A first read may re-encode a string, but a second
                    // leaves it in place.
                    text => Sighting::Read(unsafe { transmute::<Found<T>, Found<'k, T>>(text) }),
                },
            };
            if let Some(all) = &mut all {
                all.push(sighting);
            }
        }
        let context: Context<'k> = self.context;
        let read = move |sighting| match sighting {
            // SAFETY: the block holds a `T`, and lives as long as the strings above.
            Sighting::Unread(block) => Found::Own(unsafe { view(block, context) }),
            Sighting::Read(found) => found,
        };
        Ok(all.map(|all| all.into_iter().map(read)))
    }
}

pub struct Key<'k> {
    /// Null for a missing key that was opened for reading. The API takes that as an empty key.
    pub(super) raw: *mut raw::RedisModuleKey,
    pub(super) name: Str<'k>,
    pub(super) context: Context<'k>,
}

impl Key<'_> {
    #[inline]
    pub fn context(&self) -> Context<'_> {
        self.context
    }

    #[inline]
    pub(super) fn block<T: Stored>(&self) -> Option<*mut c_void> {
        // SAFETY: the key is open or null.
        unsafe {
            (api!(RedisModule_ModuleTypeGetType(self.raw)) == handle::<T>())
                .then(|| api!(RedisModule_ModuleTypeGetValue(self.raw)))
                .inspect(|&block| Packed::<T>::prefetch(block))
        }
    }

    /// Not an enum, because new servers add types.
    #[inline]
    pub(super) fn type_number(&self) -> isize {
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
            return Held::Own(unsafe { view(block, self.context) });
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

    /// For a plain string. Unlike `text`, it leaves the string's encoding alone.
    pub fn text_len(&self) -> usize {
        // SAFETY: the key is open or null.
        unsafe { api!(RedisModule_ValueLength(self.raw)) }
    }

    /// A plain string and its expiry, in as few calls as the API allows.
    #[inline]
    pub fn string(&self) -> Option<(&[u8], Option<Millis>)> {
        (self.type_number() == raw::REDISMODULE_KEYTYPE_STRING).then(|| {
            // SAFETY: the key is open and has a value.
            let at = unsafe { api!(RedisModule_GetAbsExpire(self.raw)) };
            (self.text(), (at >= 0).then_some(at))
        })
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
