//! The server's strings, which hold any bytes.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use redis_module::raw;

/// A borrowed string. A command's `argv` is a slice of these.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Str<'a>(NonNull<raw::RedisModuleString>, PhantomData<&'a [u8]>);

impl<'a> Str<'a> {
    /// # Safety
    /// `string` must be null, or stay alive and unchanged for `'a`.
    pub(in crate::server) unsafe fn from_raw(
        string: *const raw::RedisModuleString,
    ) -> Option<Self> {
        NonNull::new(string.cast_mut()).map(|string| Self(string, PhantomData))
    }

    pub(in crate::server) fn raw(self) -> *mut raw::RedisModuleString {
        self.0.as_ptr()
    }

    /// Another reference to it.
    pub fn hold(self) -> OwnedStr {
        // SAFETY: the string is alive. Without a context, the reference is ours to free.
        let string = unsafe { api!(RedisModule_HoldString(null_mut(), self.raw())) };
        OwnedStr(NonNull::new(string).expect("the server aborts rather than return no string"))
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the string is alive for `'a`, and the server gives its buffer and length.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.raw(), &mut len));
            std::slice::from_raw_parts(start.cast(), len)
        }
    }
}

#[repr(transparent)]
pub struct OwnedStr(NonNull<raw::RedisModuleString>);

// SAFETY: only callbacks that hold the server's lock ever reach one.
unsafe impl Send for OwnedStr {}
// SAFETY: as above.
unsafe impl Sync for OwnedStr {}

impl OwnedStr {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes. Without a context, the string is ours to free.
        let string = unsafe {
            api!(RedisModule_CreateString(null_mut(), bytes.as_ptr().cast(), bytes.len()))
        };
        Self(NonNull::new(string).expect("the server aborts rather than return no string"))
    }

    pub fn borrow(&self) -> Str<'_> {
        Str(self.0, PhantomData)
    }

    pub fn borrow_all(strings: &[Self]) -> &[Str<'_>] {
        // SAFETY: both types are a transparent pointer, and the result borrows the owners.
        unsafe { std::slice::from_raw_parts(strings.as_ptr().cast(), strings.len()) }
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: we own one reference, which was made without a context.
        unsafe { api!(RedisModule_FreeString(null_mut(), self.0.as_ptr())) }
    }
}
