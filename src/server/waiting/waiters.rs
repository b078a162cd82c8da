//! The blocked clients, in their queues. The state is never locked across a call that can reach
//! this module again.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use crate::error::Result;
use crate::model::queues::{Queues, WaiterId};
use crate::server::api::{OK, OwnedStr, Postponed, Replies, Reply, contained, guarded, lock};
use crate::server::command::{Call, Command};

pub struct Waiter {
    client: NonNull<RedisModuleBlockedClient>,
    pub command: &'static Command,
    pub args: Vec<OwnedStr>,
}

// SAFETY: only callbacks that hold the server's lock ever reach a waiter.
unsafe impl Send for Waiter {}
// SAFETY: as above.
unsafe impl Sync for Waiter {}

static QUEUES: LazyLock<Mutex<Queues<Arc<Waiter>>>> = LazyLock::new(Mutex::default);
/// Readable without the lock: on every command, and in a crash report.
static WAITERS: AtomicUsize = AtomicUsize::new(0);
static WAITED_KEYS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn waiters() -> u64 {
    WAITERS.load(Relaxed) as u64
}

pub fn waited_keys() -> u64 {
    WAITED_KEYS.load(Relaxed) as u64
}

pub fn with_queues<T>(work: impl FnOnce(&mut Queues<Arc<Waiter>>) -> T) -> T {
    let queues = &mut *lock(&QUEUES);
    let result = work(queues);
    WAITERS.store(queues.waiter_count(), Relaxed);
    WAITED_KEYS.store(queues.key_count(), Relaxed);
    result
}

impl Waiter {
    /// Blocks the caller, which `may_block`. `None` if the server will not: Valkey blocks no
    /// client that has subscribed.
    pub fn block(call: &Call) -> Option<Self> {
        let args = call.args.iter().map(|arg| OwnedStr::new(arg.bytes())).collect();
        let (ctx, reply, free) = (call.server.ctx(), Some(on_unblock as _), Some(free_reply as _));
        // SAFETY: the context is a command's, and may block. With no timeout callback only
        // `release` or a disconnect ends the wait, and `disconnected` calls `release`.
        let client = unsafe {
            let client = NonNull::new(api!(RedisModule_BlockClient(ctx, reply, None, free, 0)))?;
            call.reply.count_sent();
            api!(RedisModule_SetDisconnectCallback(client.as_ptr(), Some(disconnected)));
            client
        };
        Some(Self { client, command: call.command, args })
    }

    pub fn id(&self) -> WaiterId {
        self.client.addr().get()
    }

    /// Releases the client, unless `work` returns false.
    pub fn answer(&self, work: impl FnOnce(Reply) -> Result<bool>) {
        // SAFETY: the client is still blocked, because a waiter is dropped when it is released.
        // What this context is told goes to the client then.
        let (ctx, replies) = unsafe {
            let ctx = api!(RedisModule_GetThreadSafeContext(self.client.as_ptr()));
            (ctx, Replies::new(ctx, true))
        };
        let answered = guarded(|| work(replies.writer())).inspect_err(|error| replies.fail(error));
        let postponed = replies.into_postponed();
        // SAFETY: the context is ours, and is not used again.
        unsafe { api!(RedisModule_FreeThreadSafeContext(ctx)) };
        if answered != Ok(false) {
            release(self.client, postponed);
        }
    }
}

/// Does nothing the second time: a client can disconnect after its release.
fn release(client: NonNull<RedisModuleBlockedClient>, reply: Option<Postponed>) {
    if with_queues(|queues| queues.remove(client.addr().get())).is_some() {
        // SAFETY: the handle is live until this one call, and `free_reply` gets the box back.
        unsafe {
            api!(RedisModule_UnblockClient(client.as_ptr(), Box::into_raw(Box::new(reply)).cast()))
        };
    }
}

unsafe extern "C" fn on_unblock(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    contained(|| {
        // SAFETY: the context is valid until we return, and its data is the box from `release`.
        let (reply, replies) = unsafe {
            let data = api!(RedisModule_GetBlockedClientPrivateData(ctx));
            (data.cast::<Option<Postponed>>().as_mut(), Replies::new(ctx, false))
        };
        if let Some(write) = reply.and_then(Option::take) {
            write(replies.writer());
        }
    });
    OK
}

unsafe extern "C" fn free_reply(_: *mut RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the server gives back the box from `release`, once.
    contained(|| drop(unsafe { Box::from_raw(data.cast::<Option<Postponed>>()) }));
}

unsafe extern "C" fn disconnected(_: *mut RedisModuleCtx, client: *mut RedisModuleBlockedClient) {
    contained(|| NonNull::new(client).into_iter().for_each(|client| release(client, None)));
}
