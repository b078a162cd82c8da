//! The callbacks of a stored type, written once for all of them.
//!
//! In an RDB or DUMP a value is a run of strings: its encoded state, the user's value if it has
//! one, its chunks, and a checksum. No auxiliary data is written, so a snapshot with none of our keys loads
//! without the module.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{
    self, RedisModuleIO as Io, RedisModuleKeyOptCtx as KeyContext, RedisModuleString,
};

use super::census;
use super::closed::APPLY;
use super::packed::{Packed, Value};
use super::tags::{self, as_saved};
use super::trust;
use super::types::{HANDLES, name};
use crate::error::{Error, Quoted, Result};
use crate::model::codec::{Checksum, FORMAT_VERSION, check_version, corrupt};
use crate::model::effect::{Effect, Kind};
use crate::model::stored::{Stored, Type};
use crate::server::api::{Startup, Str, contained, guarded, warn};

impl Startup {
    pub fn register_type<T: Stored>(&self) -> Result<()> {
        let mut methods = raw::RedisModuleTypeMethods {
            version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
            rdb_load: Some(rdb_load::<T>),
            rdb_save: Some(rdb_save::<T>),
            aof_rewrite: Some(aof_rewrite::<T>),
            mem_usage: Some(mem_usage::<T>),
            digest: Some(digest::<T>),
            free: Some(free::<T>),
            free_effort: Some(free_effort::<T>),
            unlink2: Some(unlink::<T>),
            copy2: Some(copy::<T>),
            defrag: Some(defrag::<T>),
            // SAFETY: the other fields are integers and optional callbacks.
            ..unsafe { std::mem::zeroed() }
        };
        let (name, version) = (name(T::TYPE), FORMAT_VERSION.into());
        // SAFETY: the context is the loading one, and the server copies the name and methods.
        let handle = unsafe {
            api!(RedisModule_CreateDataType(self.ctx, name.as_ptr(), version, &mut methods))
        };
        HANDLES[T::TYPE as usize].store(handle, Relaxed);
        match handle.is_null() {
            true => Err(Error::new(format_args!("the server refused the type {name:?}"))),
            false => Ok(()),
        }
    }
}

/// # Safety
/// `block` must be a live value of type `T`.
unsafe fn for_each_string<T: Stored>(
    block: *const c_void,
    dated: bool,
    mut visit: impl FnMut(&[u8]),
) {
    // SAFETY: passed on from the caller.
    let Value { head, value } = unsafe { Packed::<T>::view(block) };
    let mut visit_all = |head: &T| {
        visit(&head.to_bytes());
        if head.has_value() {
            visit(value.bytes);
        }
        head.chunks().for_each(|chunk| visit(&chunk));
    };
    contained(|| as_saved(head, dated, &mut visit_all));
}

/// A string that the server read for us.
struct Loaded(*mut u8, usize);

impl Loaded {
    /// # Safety
    /// `io` must be the one passed to `rdb_load`.
    unsafe fn next(io: *mut Io) -> Result<Self> {
        let mut len = 0;
        // SAFETY: with `HANDLE_IO_ERRORS` set, a short read gives null.
        let start = unsafe { api!(RedisModule_LoadStringBuffer(io, &mut len)) };
        if start.is_null() { Err(corrupt("it is cut off")) } else { Ok(Self(start.cast(), len)) }
    }
}

impl AsRef<[u8]> for Loaded {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: we own this buffer of this length.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the server allocated it for us to free.
        unsafe { api!(RedisModule_Free(self.0.cast())) }
    }
}

unsafe extern "C" fn rdb_load<T: Stored>(io: *mut Io, version: c_int) -> *mut c_void {
    // SAFETY: `io` and its key name are valid throughout this callback.
    let (next, name) =
        unsafe { (|| Loaded::next(io), Str::from_raw(api!(RedisModule_GetKeyNameFromIO(io)))) };
    let key = || Quoted(name.map_or(&[], Str::bytes));
    let loaded = guarded(|| {
        check_version(version as u32)?;
        let mut checksum = Checksum::default();
        let mut summed = || next().inspect(|string| checksum.add(string.as_ref()));
        let mut head = T::from_bytes(summed()?.as_ref())?;
        let value = head.has_value().then(&mut summed).transpose()?;
        head.read_chunks(summed)?;
        if next()?.as_ref() != checksum.bytes() {
            return Err(corrupt("its checksum is wrong"));
        }
        if T::TYPE == Type::Filter {
            trust::filter_was_read(key());
        }
        census::value_arrived(&head, name);
        let block = Packed::new(head, value.as_ref().map_or(&[], Loaded::as_ref))?.into_raw();
        // SAFETY: the block is new, and `io` is valid.
        unsafe { tags::arrive_by_loading::<T>(block, api!(RedisModule_GetDbIdFromIO(io))) };
        Ok(block)
    });
    loaded
        .inspect_err(|error| warn(format_args!("cannot load the key {}: {error}", key())))
        .unwrap_or(null_mut())
}

unsafe extern "C" fn rdb_save<T: Stored>(io: *mut Io, block: *mut c_void) {
    let mut checksum = Checksum::default();
    // SAFETY: the server passes a live value of this type, and copies what it is given.
    unsafe {
        let save = |bytes: &[u8]| {
            api!(RedisModule_SaveStringBuffer(io, bytes.as_ptr().cast(), bytes.len()))
        };
        for_each_string::<T>(block, true, |bytes| {
            checksum.add(bytes);
            save(bytes);
        });
        save(&checksum.bytes());
    }
}

unsafe extern "C" fn digest<T: Stored>(digest: *mut raw::RedisModuleDigest, block: *mut c_void) {
    // SAFETY: as in `rdb_save`.
    unsafe {
        for_each_string::<T>(block, false, |bytes| {
            api!(RedisModule_DigestAddStringBuffer(digest, bytes.as_ptr().cast(), bytes.len()));
        });
        api!(RedisModule_DigestEndSequence(digest));
    }
}

/// The server adds the key's TTL itself.
unsafe extern "C" fn aof_rewrite<T: Stored>(
    io: *mut Io,
    key: *mut RedisModuleString,
    block: *mut c_void,
) {
    let emit = |effect: Effect, bytes: &[u8]| {
        let (name, format, payload) = (APPLY.as_ptr(), c"sbb".as_ptr(), effect.payload());
        let (payload, payload_len) = (payload.as_ptr(), payload.len());
        // SAFETY: the arguments match the format, and the server copies them.
        unsafe {
            api!(RedisModule_EmitAOF(
                io,
                name,
                format,
                key,
                payload,
                payload_len,
                bytes.as_ptr(),
                bytes.len()
            ));
        }
    };
    // SAFETY: the server passes a live value of this type.
    let Value { head, value } = unsafe { Packed::<T>::view(block) };
    contained(|| {
        as_saved(head, true, |head| {
            let bytes = if head.has_value() { value.bytes } else { &[] };
            emit(Effect::new(T::SNAPSHOT, None, |out| head.encode(out)), bytes);
        });
        for (index, chunk) in (0..).zip(head.chunks()) {
            emit(Effect::new(Kind::FilterChunk, None, |out| out.u32(index)), &chunk);
        }
    });
}

unsafe extern "C" fn mem_usage<T: Stored>(block: *const c_void) -> usize {
    // SAFETY: the server passes a live value of this type.
    guarded(|| Ok(unsafe { Packed::<T>::memory_usage(block.cast_mut()) })).unwrap_or(0)
}

/// May run on the server's lazy-free thread, which is why stored types are `Send`.
unsafe extern "C" fn free<T: Stored>(block: *mut c_void) {
    // SAFETY: the server gives up a value of this type.
    contained(|| unsafe { tags::free::<T>(block) });
}

/// Above 64, which is a megabyte here, the server may free a value in the background. A user's
/// value is one allocation, as a plain string is, and counts for nothing.
unsafe extern "C" fn free_effort<T: Stored>(
    _: *mut RedisModuleString,
    block: *const c_void,
) -> usize {
    // SAFETY: the server passes a live value of this type.
    1 + (unsafe { Packed::<T>::view(block) }.head.heap_bytes() >> 14)
}

unsafe extern "C" fn unlink<T: Stored>(key: *mut KeyContext, block: *const c_void) {
    // SAFETY: the server passes a key, and its live value of this type, which nothing borrows.
    contained(|| unsafe {
        tags::leave::<T>(block.cast_mut(), api!(RedisModule_GetDbIdFromOptCtx(key)));
        let head = Packed::<T>::view(block).head;
        head.unlinked();
        census::value_left(head, Str::from_raw(api!(RedisModule_GetKeyNameFromOptCtx(key))));
    });
}

unsafe extern "C" fn copy<T: Stored>(keys: *mut KeyContext, block: *const c_void) -> *mut c_void {
    // SAFETY: the server passes two keys, and a live value of this type. The copy is ours alone.
    let copied = guarded(|| unsafe {
        let Value { head, value } = Packed::<T>::view(block);
        let head = as_saved(head, true, T::try_clone)?;
        census::value_arrived(&head, Str::from_raw(api!(RedisModule_GetToKeyNameFromOptCtx(keys))));
        let copy = Packed::new(head, value.bytes)?.into_raw();
        tags::arrive::<T>(copy, api!(RedisModule_GetToDbIdFromOptCtx(keys)));
        Ok(copy)
    });
    copied.unwrap_or(null_mut())
}

unsafe extern "C" fn defrag<T: Stored>(
    ctx: *mut raw::RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    block: *mut *mut c_void,
) -> c_int {
    // SAFETY: these are the server's arguments for a value of this type.
    contained(|| unsafe { Packed::<T>::defrag(ctx, block) });
    0
}
