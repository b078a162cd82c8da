//! Walking a database's keys, a few at a time.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::key::Key;
use crate::server::api::{OwnedStr, Server, Str, contained};

pub struct Cursor(NonNull<RedisModuleScanCursor>);

// SAFETY: it is plain numbers, in memory of the server's.
unsafe impl Send for Cursor {}

impl Cursor {
    pub fn new() -> Self {
        // SAFETY: the call has no arguments.
        let cursor = unsafe { api!(RedisModule_ScanCursorCreate()) };
        Self(NonNull::new(cursor).expect("the server aborts rather than return no cursor"))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.0.as_ptr())) };
    }
}

type Visit<'v> = &'v mut dyn FnMut(Str, *mut RedisModuleKey);

unsafe extern "C" fn on_key(
    _: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    visit: *mut c_void,
) {
    // SAFETY: the name lives until we return, and `visit` is what `scan` gave the server.
    let (name, visit) = unsafe { (Str::from_raw(name), &mut *visit.cast::<Visit>()) };
    contained(|| name.into_iter().for_each(|name| visit(name, key)));
}

impl Server<'_> {
    /// Returns the names of the next few keys that are `wanted`, and whether more keys follow.
    pub fn scan(
        &mut self,
        cursor: &mut Cursor,
        mut wanted: impl FnMut(&Key) -> bool,
    ) -> (Vec<OwnedStr>, bool) {
        let (mut names, context) = (Vec::new(), self.context);
        let mut visit: Visit = &mut |name, raw| {
            // The server closes this key itself.
            if wanted(&ManuallyDrop::new(Key { raw, name, context })) {
                names.push(OwnedStr::new(name.bytes()));
            }
        };
        let visit = (&raw mut visit).cast();
        // SAFETY: the context and the cursor are valid, and `visit` outlives the call.
        let more = unsafe {
            api!(RedisModule_Scan(context.raw(), cursor.0.as_ptr(), Some(on_key), visit))
        };
        (names, more != 0)
    }
}
