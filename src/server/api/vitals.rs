//! What the server tells of itself: `INFO`, and the slow log.

use std::ffi::CStr;

use redis_module::raw;

use super::called::Called;
use super::context::{Context, Server};
use super::string::OwnedStr;
use crate::error::Quoted;
use crate::model::time::Millis;

/// One section of the server's `INFO`.
pub struct Section<'a>(Context<'a>, *mut raw::RedisModuleServerInfoData);

impl Section<'_> {
    /// Empty if there is no such field.
    pub fn text(&self, field: &CStr) -> String {
        if self.1.is_null() {
            return String::new();
        }
        // SAFETY: the section is alive, and its text is copied at once.
        unsafe {
            let text = api!(RedisModule_ServerInfoGetFieldC(self.1, field.as_ptr()));
            if text.is_null() {
                String::new()
            } else {
                CStr::from_ptr(text).to_string_lossy().into()
            }
        }
    }

    pub fn number(&self, field: &CStr) -> u64 {
        self.text(field).parse().unwrap_or(0)
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        if !self.1.is_null() {
            // SAFETY: the section is ours, and was made with this context.
            unsafe { api!(RedisModule_FreeServerInfo(self.0.raw(), self.1)) }
        }
    }
}

pub struct SlowCommand {
    pub at: Millis,
    pub took: Millis,
    pub name: String,
}

impl<'a> Server<'a> {
    pub fn section(&mut self, name: &CStr) -> Section<'a> {
        // SAFETY: the context is valid, and outlives the section.
        Section(self.context, unsafe { api!(RedisModule_GetServerInfo(self.ctx(), name.as_ptr())) })
    }

    /// The latest entries, or `None` if the command has been renamed.
    pub fn slow_log(&mut self) -> Option<Vec<SlowCommand>> {
        let entry = |entry: Called| {
            Some(SlowCommand {
                at: entry.element(1)?.integer()? * 1000,
                took: (entry.element(2)?.integer()? + 999) / 1000,
                name: Quoted(entry.element(3)?.element(0)?.bytes()).to_string(),
            })
        };
        let args = [b"GET".as_slice(), b"1024"].map(OwnedStr::new);
        self.call(c"SLOWLOG", c"v", OwnedStr::borrow_all(&args), |log| {
            let entries = (0..).map_while(|index| log.element(index)).filter_map(entry);
            log.is(raw::REDISMODULE_REPLY_ARRAY).then(|| entries.collect())
        })
    }
}
