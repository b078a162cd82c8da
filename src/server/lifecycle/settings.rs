//! Makes the module's settings the server's: `CONFIG GET`, `SET`, `REWRITE` and redis.conf.

use std::ffi::{c_char, c_int, c_longlong, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use redis_module::raw::{self, RedisModuleString};

use crate::config::{Setting, Unit};
use crate::error::Result;
use crate::model::filter::MAX_BYTES;
use crate::server::api::{OK, OwnedStr, Startup, Str, accepted, c_string, guarded, lock};

impl Startup {
    pub fn register_settings(&self, settings: &[&'static Setting]) -> Result<()> {
        for &setting in settings {
            accepted(
                self.register_setting(setting),
                format_args!("the setting {:?}", setting.name),
            )?;
        }
        // SAFETY: the context is the loading one.
        accepted(
            unsafe { api!(RedisModule_LoadConfigs(self.ctx)) },
            "the cguard.* settings it was given",
        )
    }

    fn register_setting(&self, setting: &'static Setting) -> c_int {
        let (ctx, name, default) = (self.ctx, setting.name.as_ptr(), setting.get());
        let data = std::ptr::from_ref(setting).cast_mut().cast();
        // SAFETY: the context is the loading one, and the name, the default and `data` live for ever.
        unsafe {
            let number = |flags, min, max| {
                let (get, set) = (Some(get_number as _), Some(set_number as _));
                api!(RedisModule_RegisterNumericConfig(
                    ctx,
                    name,
                    default as i64,
                    flags,
                    min,
                    max,
                    get,
                    set,
                    None,
                    data
                ))
            };
            match setting.unit {
                Unit::Count(min, max) => number(0, min, max),
                Unit::Bytes => number(raw::REDISMODULE_CONFIG_MEMORY, 1, MAX_BYTES as i64),
                Unit::YesNo => {
                    let (get, set) = (Some(get_flag as _), Some(set_flag as _));
                    api!(RedisModule_RegisterBoolConfig(
                        ctx,
                        name,
                        default as c_int,
                        0,
                        get,
                        set,
                        None,
                        data
                    ))
                }
                Unit::Seconds | Unit::Percent | Unit::ErrorRate => {
                    let (get, set) = (Some(get_text as _), Some(set_text as _));
                    let default = c_string(setting.text()).into_raw();
                    api!(RedisModule_RegisterStringConfig(
                        ctx, name, default, 0, get, set, None, data
                    ))
                }
            }
        }
    }
}

/// What a callback gets as its private data.
type Data = *mut c_void;
pub(super) type ErrorSlot = *mut *mut RedisModuleString;

/// # Safety
/// `data` must be what `register_setting` gave the server.
unsafe fn setting(data: Data) -> &'static Setting {
    // SAFETY: it points to a static.
    unsafe { &*data.cast() }
}

unsafe extern "C" fn get_number(_: *const c_char, data: Data) -> c_longlong {
    // SAFETY: the server passes our data back.
    unsafe { setting(data) }.get() as c_longlong
}

unsafe extern "C" fn set_number(
    _: *const c_char,
    value: c_longlong,
    data: Data,
    _: ErrorSlot,
) -> c_int {
    // SAFETY: the server passes our data back, and has checked the range.
    unsafe { setting(data) }.set(value as u64);
    OK
}

unsafe extern "C" fn get_flag(name: *const c_char, data: Data) -> c_int {
    // SAFETY: passed on from the server.
    unsafe { get_number(name, data) as c_int }
}

unsafe extern "C" fn set_flag(
    name: *const c_char,
    value: c_int,
    data: Data,
    error: ErrorSlot,
) -> c_int {
    // SAFETY: passed on from the server.
    unsafe { set_number(name, value.into(), data, error) }
}

unsafe extern "C" fn get_text(_: *const c_char, data: Data) -> *mut RedisModuleString {
    // SAFETY: the server passes our data back.
    give_text(|| unsafe { setting(data) }.text().into())
}

unsafe extern "C" fn set_text(
    _: *const c_char,
    text: *mut RedisModuleString,
    data: Data,
    slot: ErrorSlot,
) -> c_int {
    // SAFETY: the server passes our data back, a string that outlives this call, and its slot.
    unsafe {
        let (setting, text) = (setting(data), Str::from_raw(text));
        report(guarded(|| setting.set_text(text.map_or(&[], Str::bytes))), slot)
    }
}

/// The server copies the text at once, and leaves the string to us.
pub(super) fn give_text(text: impl FnOnce() -> Vec<u8>) -> *mut RedisModuleString {
    static LAST: Mutex<Option<OwnedStr>> = Mutex::new(None);
    guarded(|| Ok(lock(&LAST).insert(OwnedStr::new(&text())).borrow().raw())).unwrap_or(null_mut())
}

/// # Safety
/// `slot` must be the one that the server passed to a setting's callback.
pub(super) unsafe fn report(outcome: Result<()>, slot: ErrorSlot) -> c_int {
    let Err(error) = outcome else { return OK };
    let message = OwnedStr::new(error.line().trim_start_matches("ERR ").as_bytes());
    // SAFETY: the slot is writable, and the server frees what is put there.
    unsafe { *slot = std::mem::ManuallyDrop::new(message).borrow().raw() };
    raw::REDISMODULE_ERR as c_int
}
