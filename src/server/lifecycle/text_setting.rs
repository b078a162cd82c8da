//! A setting that is free text, and takes effect only when a whole `CONFIG SET` has been accepted.

use std::ffi::{CStr, c_char, c_int, c_void};

use redis_module::raw::{RedisModuleCtx, RedisModuleString};

use super::settings::{ErrorSlot, give_text, report};
use crate::error::Result;
use crate::server::api::{Server, Startup, Str, accepted, guarded};
use crate::server::intercept::with_own_server;

/// Its default is empty.
pub struct TextSetting {
    pub name: &'static CStr,
    pub get: fn() -> Vec<u8>,
    /// Checks and keeps the text. If a later step fails, the server sets the old text again.
    pub set: fn(&[u8]) -> Result<()>,
    /// Puts the kept text into force. It is not called while the module loads.
    pub apply: fn(&mut Server) -> Result<()>,
}

impl Startup {
    /// Must come before `register_settings`, which reads the values of all.
    pub fn register_text_setting(&self, setting: &'static TextSetting) -> Result<()> {
        let (name, data) = (setting.name.as_ptr(), std::ptr::from_ref(setting).cast_mut().cast());
        // SAFETY: the context is the loading one, and the name, the default and `data` live for ever.
        let status = unsafe {
            api!(RedisModule_RegisterStringConfig(
                self.ctx,
                name,
                c"".as_ptr(),
                0,
                Some(get),
                Some(set),
                Some(apply),
                data
            ))
        };
        accepted(status, format_args!("the setting {:?}", setting.name))
    }
}

unsafe extern "C" fn get(_: *const c_char, data: *mut c_void) -> *mut RedisModuleString {
    // SAFETY: the server passes our data back.
    give_text(unsafe { &*data.cast::<TextSetting>() }.get)
}

unsafe extern "C" fn set(
    _: *const c_char,
    text: *mut RedisModuleString,
    data: *mut c_void,
    slot: ErrorSlot,
) -> c_int {
    // SAFETY: the server passes our data back, a string that outlives this call, and its slot.
    unsafe {
        let (setting, text) = (&*data.cast::<TextSetting>(), Str::from_raw(text));
        report(guarded(|| (setting.set)(text.map_or(&[], Str::bytes))), slot)
    }
}

/// The context that the server passes here has no client, so it cannot call a command.
unsafe extern "C" fn apply(_: *mut RedisModuleCtx, data: *mut c_void, slot: ErrorSlot) -> c_int {
    // SAFETY: the server passes our data back, and its slot.
    unsafe {
        let setting = &*data.cast::<TextSetting>();
        report(guarded(|| with_own_server(setting.apply).unwrap_or(Ok(()))), slot)
    }
}
