//! Writing to a key. Each write ends in one call that sets the TTL, replicates, notifies and wakes
//! waiters, so that none of these can be forgotten.

use std::ffi::{CStr, c_int};
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use redis_module::raw;

use super::closed::{
    Closed, note_written, of_module, replicate, replicate_delete, replicate_effects,
};
use super::key::{Key, view};
use super::packed::Packed;
use super::tags;
use super::types::handle;
use crate::error::{Error, Result};
use crate::model::effect::Effect;
use crate::model::queues::Place;
use crate::model::stored::Stored;
use crate::model::time::{Millis, NEVER};
use crate::server::api::{Context, OK, OwnedStr, Server, Str, must};

pub struct WriteKey<'k> {
    /// Before the key, so that it is dropped while the key is open.
    undo: Undo<'k>,
    key: Key<'k>,
    written: &'k mut Option<Vec<Place>>,
    replaced_text: bool,
}

/// Deletes the key, on replicas too, if a panic interrupts a change. A miss is safe, and half a
/// write is not.
struct Undo<'k> {
    changing: bool,
    key: *mut raw::RedisModuleKey,
    name: Str<'k>,
    context: Context<'k>,
}

impl Drop for Undo<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.changing && std::thread::panicking() {
            replicate_delete(self.context, self.name);
            // SAFETY: the key is still open for writing, and nothing borrows its value any more.
            unsafe { api!(RedisModule_UnlinkKey(self.key)) };
        }
    }
}

impl<'a> Server<'a> {
    /// Opening changes nothing by itself: `WATCH` and tracking hear only of commits.
    #[inline]
    pub fn write<'k>(&'k mut self, name: Str<'k>) -> WriteKey<'k> {
        self.writable(self.open_for_writing(name))
    }

    /// The caller must close the key or make it `writable` before any other call.
    #[inline]
    pub(in crate::server) fn open_for_writing<'k>(&self, name: Str<'k>) -> Key<'k>
    where
        'a: 'k,
    {
        self.open(name, raw::REDISMODULE_WRITE)
    }

    #[inline]
    pub(in crate::server) fn writable<'k>(&'k mut self, key: Key<'k>) -> WriteKey<'k> {
        assert!(!key.raw.is_null(), "the server would not open a key for writing");
        let undo = Undo { changing: false, key: key.raw, name: key.name, context: key.context };
        WriteKey { undo, key, written: &mut self.written, replaced_text: false }
    }

    /// Has the key's waiters looked at when this command ends.
    pub fn note_written(&mut self, name: Str) {
        note_written(&mut self.written, self.context, name);
    }
}

impl<'k> std::ops::Deref for WriteKey<'k> {
    type Target = Key<'k>;

    fn deref(&self) -> &Key<'k> {
        &self.key
    }
}

#[cold]
fn renamed(command: &str) -> Error {
    Error::new(format_args!("{command} has been renamed, so this write could not be replicated"))
}

impl<'k> WriteKey<'k> {
    /// A change made through this must be committed.
    #[inline]
    pub fn get_mut<T: Stored>(&mut self) -> Result<Option<&mut T>> {
        let block = self.block::<T>();
        self.undo.changing |= block.is_some();
        match block {
            // SAFETY: a block begins with its `T`, and this is the only open key.
            Some(block) => unsafe {
                view::<T>(block, self.context);
                Ok(Some(&mut *block.cast()))
            },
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
        self.undo.changing = true;
        let (raw, block, mut old) = (self.raw, value.into_raw(), null_mut());
        // SAFETY: the key is open for writing. The server takes the new block and hands back the old.
        unsafe {
            if self.block::<T>().is_some() {
                must(api!(RedisModule_ModuleTypeReplaceValue(raw, handle::<T>(), block, &mut old)));
                tags::free::<T>(old);
            } else {
                self.replaced_text = self.type_number() == raw::REDISMODULE_KEYTYPE_STRING;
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
        must(replace());
        if frequency >= 0 {
            // SAFETY: the key is open, and has its new value.
            unsafe { api!(RedisModule_SetLFU(self.raw, frequency)) };
        }
    }

    fn expire_at(&mut self, at: Millis) {
        let at = if at >= NEVER { raw::REDISMODULE_NO_EXPIRE.into() } else { at.max(0) };
        // SAFETY: the key is open for writing.
        must(unsafe { api!(RedisModule_SetAbsExpire(self.raw, at)) });
    }

    /// Ends a write to one of our types. `value` goes with the effects that store one.
    pub fn commit(mut self, effects: &[Effect], value: Option<Str>) {
        if let Some(at) = effects.iter().rev().find_map(|effect| effect.expires_at) {
            self.expire_at(at);
        }
        let closed = if self.replaced_text {
            let (expires_at, closed) = (self.expires_at(), self.close());
            if !closed.replicate_natively(expires_at) {
                replicate_effects(closed.context, closed.name, effects, value);
            }
            closed
        } else {
            replicate_effects(self.context, self.name, effects, value);
            self.close()
        };
        closed.announce(effects.iter().filter_map(|effect| effect.kind.event()).map(of_module));
    }

    /// Ends a write whose command does the same wherever it runs, and passes that on as it is.
    pub fn commit_verbatim(mut self, event: Option<&CStr>, expires_at: Option<Millis>) {
        self.replicate_verbatim();
        if let Some(at) = expires_at {
            self.expire_at(at);
        }
        self.close().announce(event.map(of_module));
    }

    /// Makes the key a plain string.
    pub fn set_text(mut self, text: Str, expires_at: Millis) -> Result<()> {
        self.replicate_text(text, expires_at)?;
        if !self.overwrite(text.bytes()) {
            // SAFETY: the key is open for writing, and the server retains the string.
            self.keeping_frequency(|| unsafe { api!(RedisModule_StringSet(self.raw, text.raw())) });
        }
        self.finish_text(expires_at);
        Ok(())
    }

    /// Creates a string that `text` can later read without re-encoding it. The key must be missing.
    pub fn create_text(mut self, bytes: &[u8], expires_at: Millis) -> Result<()> {
        self.replicate_text(OwnedStr::new(bytes).borrow(), expires_at)?;
        self.resize_and_write(bytes);
        self.finish_text(expires_at);
        Ok(())
    }

    /// Reuses the buffer of a string of the same length. `StringSet` deletes the key and adds it again.
    fn overwrite(&mut self, bytes: &[u8]) -> bool {
        // Shorter strings share one allocation with their header; longer ones cost more to copy.
        const WORTHWHILE: std::ops::RangeInclusive<usize> = 64..=4096;
        let fits = WORTHWHILE.contains(&bytes.len())
            && self.type_number() == raw::REDISMODULE_KEYTYPE_STRING
            && self.text_len() == bytes.len();
        if fits {
            self.resize_and_write(bytes);
        }
        fits
    }

    fn resize_and_write(&mut self, bytes: &[u8]) {
        let (mut len, mode) = (0, raw::REDISMODULE_WRITE as c_int);
        // SAFETY: the key is open for writing, and the server gives an unshared buffer of `len` bytes.
        let buffer = unsafe {
            must(api!(RedisModule_StringTruncate(self.raw, bytes.len())));
            let start = api!(RedisModule_StringDMA(self.raw, &mut len, mode));
            NonNull::new(start.cast())
                .map(|start| std::slice::from_raw_parts_mut(start.as_ptr(), len))
        };
        buffer.unwrap_or_default().copy_from_slice(bytes);
    }

    /// Comes before the change, because it can fail.
    fn replicate_text(&mut self, text: Str, expires_at: Millis) -> Result<()> {
        static PXAT: LazyLock<OwnedStr> = LazyLock::new(|| OwnedStr::new(b"PXAT"));
        let mut digits = itoa::Buffer::new();
        let at = digits.format(expires_at);
        let (text, pxat) = (text.raw(), PXAT.borrow().raw());
        if replicate!(self.context, self.name, c"SET", c"sssb", text, pxat, at.as_ptr(), at.len())
            != OK
        {
            return Err(renamed("SET"));
        }
        self.undo.changing = true;
        Ok(())
    }

    fn finish_text(mut self, expires_at: Millis) {
        self.expire_at(expires_at);
        self.close().announce([
            (raw::REDISMODULE_NOTIFY_STRING, c"set"),
            (raw::REDISMODULE_NOTIFY_GENERIC, c"expire"),
        ]);
    }

    pub fn set_expiry(mut self, at: Millis) -> Result<()> {
        if replicate!(self.context, self.name, c"PEXPIREAT", c"sl", at) != OK {
            return Err(renamed("PEXPIREAT"));
        }
        self.undo.changing = true;
        self.expire_at(at);
        self.close().announce([(raw::REDISMODULE_NOTIFY_GENERIC, c"expire")]);
        Ok(())
    }

    pub fn delete(self) -> Result<()> {
        if !replicate_delete(self.context, self.name) {
            return Err(renamed("DEL, like UNLINK,"));
        }
        self.unlink();
        Ok(())
    }

    /// For a command that deletes the key wherever it runs. Passing that on costs far less.
    pub fn delete_verbatim(self) {
        self.replicate_verbatim();
        self.unlink();
    }

    fn unlink(self) {
        // SAFETY: the key is open for writing, and nothing borrows its value.
        must(unsafe { api!(RedisModule_UnlinkKey(self.raw)) });
        self.close().announce([(raw::REDISMODULE_NOTIFY_GENERIC, c"del")]);
    }

    /// Never for a waiter: its context is a timer's or another command's.
    fn replicate_verbatim(&self) {
        // SAFETY: the context is valid.
        must(unsafe { api!(RedisModule_ReplicateVerbatim(self.context.raw())) });
    }

    fn close(self) -> Closed<'k> {
        Closed { context: self.context, name: self.name, written: self.written }
    }
}
