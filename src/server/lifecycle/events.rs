//! Server events: changes of role, data and settings, and a steady tick.

use std::ffi::c_void;
use std::sync::OnceLock;

use redis_module::raw;

use crate::error::Result;
use crate::model::trust::Event;
use crate::server::admission::forget_memory_limit;
use crate::server::api::{Server, Startup, accepted, contained};
use crate::server::storage::{free_orphans, trust, with_tags};
use crate::server::waiting::{dismiss_waiters, watch_timer};

static TICK: OnceLock<fn(&mut Server)> = OnceLock::new();

impl Startup {
    /// `tick` runs as often as the server's `hz` says.
    pub fn subscribe(&self, tick: fn(&mut Server)) -> Result<()> {
        // SAFETY: the loading context is valid, and only its flags are read.
        if unsafe { Server::new(self.ctx) }.context.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE) {
            trust::note(Event::Demoted);
        }
        TICK.get_or_init(|| tick);
        [
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_CONFIG,
            raw::REDISMODULE_EVENT_CRON_LOOP,
        ]
        .into_iter()
        .try_for_each(|id| {
            let event = raw::RedisModuleEvent { id, dataver: 1 };
            // SAFETY: the context is valid, and the callback has the API's signature.
            let status = unsafe {
                api!(RedisModule_SubscribeToServerEvent(self.ctx, event, Some(on_event)))
            };
            accepted(status, format_args!("a subscription to event {id}"))
        })
    }
}

unsafe extern "C" fn on_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // SAFETY: each of these events has a context with a client of its own, valid until we return.
    let server = &mut unsafe { Server::new(ctx) };
    contained(|| match event.id {
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED => {
            let demoted = subevent == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_REPLICA;
            trust::note(if demoted { Event::Demoted } else { Event::Promoted });
            if demoted {
                dismiss_waiters(server);
            }
        }
        raw::REDISMODULE_EVENT_LOADING => trust::note(match subevent {
            raw::REDISMODULE_SUBEVENT_LOADING_ENDED => Event::Loaded,
            raw::REDISMODULE_SUBEVENT_LOADING_FAILED => Event::LoadFailed,
            _ => Event::Loading,
        }),
        raw::REDISMODULE_EVENT_SWAPDB => {
            // SAFETY: this is the data of this event, at the version that we subscribed to.
            let swap = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfo>() };
            trust::note(Event::Swapped(swap.dbnum_first, swap.dbnum_second));
            with_tags(|tables| tables.swap(swap.dbnum_first, swap.dbnum_second));
            // The server tells tracking clients nothing of a swap.
            server.signal(b"__cguard__:reset", None);
        }
        raw::REDISMODULE_EVENT_CONFIG => forget_memory_limit(),
        _ => {
            watch_timer(server);
            free_orphans();
            TICK.get().inspect(|tick| tick(server));
        }
    });
}
