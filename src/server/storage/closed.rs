//! Telling of a write: replicas and the AOF, then watchers, subscribers and waiters.

use std::ffi::{CStr, c_int};

use redis_module::raw;

use crate::model::effect::Effect;
use crate::model::queues::Place;
use crate::model::time::Millis;
use crate::server::api::{Context, OK, Server, Str, must};

pub const APPLY: &CStr = c"cguard._apply";

/// Sends a command to replicas and the AOF. Its first argument is the key. It fails if the
/// server knows no command of that name.
macro_rules! replicate {
    ($context:expr, $name:expr, $command:expr, $format:literal $(, $argument:expr)*) => {{
        let (ctx, name) = ($context.raw(), $name.raw());
        // SAFETY: at each use the arguments match the format. The server copies or retains them.
        unsafe { api!(RedisModule_Replicate(ctx, $command.as_ptr(), $format.as_ptr(), name $(, $argument)*)) }
    }};
}
pub(super) use replicate;

/// `rename-command` may have taken either away.
pub fn replicate_delete(context: Context, name: Str) -> bool {
    [c"UNLINK", c"DEL"].iter().any(|command| replicate!(context, name, command, c"s") == OK)
}

#[inline]
pub fn replicate_effects(context: Context, name: Str, effects: &[Effect], value: Option<Str>) {
    for effect in effects {
        let (payload, len) = (effect.payload().as_ptr(), effect.payload().len());
        must(match value {
            Some(value) => replicate!(context, name, APPLY, c"sbs", payload, len, value.raw()),
            None => replicate!(context, name, APPLY, c"sb", payload, len),
        });
    }
}

pub fn of_module(event: &CStr) -> (c_int, &CStr) {
    (raw::REDISMODULE_NOTIFY_MODULE, event)
}

#[inline]
pub fn note_written(written: &mut Option<Vec<Place>>, context: Context, name: Str) {
    if let Some(written) = written {
        written.push(Place { db: context.db(), name: name.bytes().into() });
    }
}

/// A key that was written and is closed again. Other modules hear of events, and may write to it.
pub struct Closed<'k> {
    pub context: Context<'k>,
    pub name: Str<'k>,
    pub written: &'k mut Option<Vec<Place>>,
}

impl Closed<'_> {
    /// For a key that was a plain string: sends `UNLINK`, then `RESTORE`. A replica without the
    /// module would skip a whole transaction that has a command of ours, and keep the old string.
    #[cold]
    pub fn replicate_natively(&self, expires_at: Option<Millis>) -> bool {
        let (context, name, at) = (self.context, self.name, expires_at.unwrap_or(0));
        // SAFETY: this borrows the context's `Server`, whose key is closed.
        let mut server = unsafe { Server::new(context.raw()) };
        server.call(c"DUMP", c"v", &[name], |dump| {
            let (payload, len, absolute) =
                (dump.bytes().as_ptr(), dump.bytes().len(), c"ABSTTL".as_ptr());
            dump.is(raw::REDISMODULE_REPLY_STRING)
                && replicate_delete(context, name)
                && replicate!(context, name, c"RESTORE", c"slbc", at, payload, len, absolute) == OK
        })
    }

    #[inline]
    pub fn announce<'e>(self, events: impl IntoIterator<Item = (c_int, &'e CStr)>) {
        let (ctx, name) = (self.context.raw(), self.name.raw());
        // SAFETY: the context and the name are alive.
        unsafe {
            api!(RedisModule_SignalModifiedKey(ctx, name));
            for (class, event) in events {
                api!(RedisModule_NotifyKeyspaceEvent(ctx, class, event.as_ptr(), name));
            }
        }
        note_written(self.written, self.context, self.name);
    }
}
