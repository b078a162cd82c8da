//! Server events: those after which a filter may lack acknowledged adds, and a steady tick.

use std::ffi::c_void;
use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use redis_module::raw;

use super::guard::{contained, warn};
use super::{Server, Startup, accepted, blocking, filters_in_memory};
use crate::config::TRUST_LOADED_FILTERS;
use crate::error::Result;
use crate::model::filter::Lineage;

/// An epoch for each database. Databases that share a slot only distrust more than they must.
static EPOCHS: [AtomicU64; 64] = [const { AtomicU64::new(1) }; 64];
static LAST_EPOCH: AtomicU64 = AtomicU64::new(1);
static REPLICA: AtomicBool = AtomicBool::new(false);
static LOADING: AtomicBool = AtomicBool::new(false);
static TICK: OnceLock<fn()> = OnceLock::new();

#[inline]
fn epoch_of(db: i32) -> &'static AtomicU64 {
    &EPOCHS[db as usize % EPOCHS.len()]
}

fn begin_epoch<'a>(epochs: impl IntoIterator<Item = &'a AtomicU64>) {
    let fresh = LAST_EPOCH.fetch_add(1, Relaxed) + 1;
    epochs.into_iter().for_each(|epoch| epoch.store(fresh, Relaxed));
}

impl Server<'_> {
    #[inline]
    pub fn lineage(self) -> Lineage {
        Lineage {
            epoch: epoch_of(self.selected_db()).load(Relaxed),
            replica: REPLICA.load(Relaxed),
            trust_loaded: TRUST_LOADED_FILTERS.get() != 0,
        }
    }
}

fn report_unconfirmed(which: impl Display) {
    if !REPLICA.load(Relaxed) && TRUST_LOADED_FILTERS.get() == 0 {
        warn(format_args!(
            "{which} is unconfirmed: it may lack its last adds, \
             and does not gate until the next CGUARD.BF.COMMIT"
        ));
    }
}

fn report_all_unconfirmed(after: &str) {
    if filters_in_memory() > 0 {
        report_unconfirmed(format_args!("after {after}, each filter"));
    }
}

/// A whole snapshot gets one line when it has loaded; a `RESTORE` gets its own.
pub(super) fn filter_was_read(key: impl Display) {
    if !LOADING.load(Relaxed) {
        report_unconfirmed(format_args!("the restored filter {key}"));
    }
}

impl Startup {
    /// `tick` runs as often as the server's `hz` says.
    pub fn subscribe(&self, tick: fn()) -> Result<()> {
        // SAFETY: the loading context is valid, and only its flags are read.
        let server = unsafe { Server::new(self.ctx) };
        REPLICA.store(server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE), Relaxed);
        TICK.get_or_init(|| tick);
        [
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_SWAPDB,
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
    contained(|| match event.id {
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED => {
            let demoted = subevent == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_REPLICA;
            REPLICA.store(demoted, Relaxed);
            if demoted {
                blocking::dismiss_waiters();
            }
            begin_epoch(&EPOCHS);
            report_all_unconfirmed("a promotion");
        }
        raw::REDISMODULE_EVENT_LOADING => {
            LOADING.store(subevent < raw::REDISMODULE_SUBEVENT_LOADING_ENDED, Relaxed);
            if subevent == raw::REDISMODULE_SUBEVENT_LOADING_ENDED {
                report_all_unconfirmed("loading");
            }
        }
        raw::REDISMODULE_EVENT_SWAPDB => {
            // SAFETY: this is the data of this event, at the version that we subscribed to.
            let swap = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfo>() };
            begin_epoch([swap.dbnum_first, swap.dbnum_second].map(epoch_of));
            report_all_unconfirmed("SWAPDB, in those databases");
        }
        _ => {
            // SAFETY: an event's context has a client of its own, and is valid until we return.
            blocking::watch_timer(unsafe { Server::new(ctx) });
            TICK.get().inspect(|tick| tick());
        }
    });
}
