//! Clients that wait in the server.
//!
//! A waiter is its command's arguments. To serve it, the handler is run again, so a waiter and a
//! newcomer share one decision. Our own writes serve a key's waiters at once; one timer covers
//! deadlines, leases that run out, and, by polling, whatever other commands do to a key.
//!
//! The server's facilities would be simpler, but do not hold up. Blocking on keys misses `SET`
//! and `DEL`; its timeouts are coarse and can race a grant; and subscribing to keyspace events
//! makes Valkey's `MOVE` switch the caller's database.
//!
//! The state is never locked across a call that can reach this module again.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx};

use super::call::wall_clock;
use super::guard::{contained, guarded, lock};
use super::string::OwnedStr;
use super::{Call, Command, Db, Reply, Server, Str};
use crate::error::{Error, Result};
use crate::model::queues::{Place, Queues};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::stats;

const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Bounds what waiters cost other clients, however many keys are waited for.
const KEYS_PER_POLL: usize = 128;

struct Waiter {
    client: NonNull<RedisModuleBlockedClient>,
    command: &'static Command,
    args: Vec<OwnedStr>,
}

// SAFETY: only callbacks that hold the server's lock ever reach a waiter.
unsafe impl Send for Waiter {}
// SAFETY: as above.
unsafe impl Sync for Waiter {}

#[derive(Default)]
struct State {
    queues: Queues<Arc<Waiter>>,
    timer: Option<(raw::RedisModuleTimerID, Instant)>,
    next_poll: Option<Instant>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
/// Readable without the lock: on every write, and in a crash report.
static WAITERS: AtomicUsize = AtomicUsize::new(0);
static WAITED_KEYS: AtomicUsize = AtomicUsize::new(0);

pub fn waiters() -> u64 {
    WAITERS.load(Relaxed) as u64
}

pub fn waited_keys() -> u64 {
    WAITED_KEYS.load(Relaxed) as u64
}

fn with_queues<T>(work: impl FnOnce(&mut Queues<Arc<Waiter>>) -> T) -> T {
    let queues = &mut lock(&STATE).queues;
    let result = work(queues);
    WAITERS.store(queues.waiter_count(), Relaxed);
    WAITED_KEYS.store(queues.key_count(), Relaxed);
    result
}

/// `None` without a look if nobody waits at all.
#[inline]
fn at_key<T>(
    server: Server,
    key: Str,
    work: impl FnOnce(&mut Queues<Arc<Waiter>>, &Place<&[u8]>) -> T,
) -> Option<T> {
    (waiters() > 0).then(|| {
        let place = Place { db: server.selected_db(), name: key.bytes() };
        with_queues(|queues| work(queues, &place))
    })
}

#[inline]
pub(super) fn queue_at(server: Server, key: Str) -> Option<Place> {
    at_key(server, key, |queues, place| queues.find(place)).flatten()
}

/// Replicating during a pause crashes the server.
fn writes_are_paused() -> bool {
    // SAFETY: the call has no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
}

fn after(now: Instant, millis: Millis) -> Instant {
    now + Duration::from_millis(millis as u64)
}

#[derive(Clone, Copy)]
pub(super) enum Turn {
    Newcomer,
    Waiter {
        oldest: bool,
        out_of_time: bool,
    },
    /// A waiter's handler did not reply, and expects a change after this long, if it knows.
    WaitsOn(Option<Millis>),
}

impl Call<'_> {
    #[inline]
    pub fn is_waiter(&self) -> bool {
        !matches!(self.turn, Turn::Newcomer)
    }

    /// Whether this caller may take a free lock or lease: nobody older waits for it.
    /// An error means that it must go away and ask again.
    #[inline]
    pub fn has_turn(&mut self, key: Str) -> Result<bool> {
        match self.turn {
            Turn::Newcomer => {
                let queue = queue_at(self.server, key);
                let unopposed = queue.is_none();
                self.db.woken.extend(queue);
                Ok(unopposed)
            }
            Turn::Waiter { oldest: true, .. } if !writes_are_paused() => {
                self.server.check_writable(key).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Before a write to a further key. A waiter's keys were checked some time ago.
    #[inline]
    pub fn check_beside(&self, first: Str, key: Str) -> Result<()> {
        match self.is_waiter() {
            true => self.server.check_writable(key),
            false => self.server.check_all_here(&[first, key]),
        }
    }

    /// Makes the caller wait for `key`, up to `longest` from its arrival. If this returns false,
    /// the handler must reply. `change_in` is when the key will change by itself.
    pub fn wait(&mut self, key: Str, longest: Millis, change_in: Option<Millis>) -> bool {
        match self.turn {
            Turn::Waiter { out_of_time: false, .. } => self.turn = Turn::WaitsOn(change_in),
            Turn::Newcomer if longest > 0 && !self.must_not_block() => {
                self.block(key, longest, change_in)
            }
            _ => return false,
        }
        true
    }

    fn must_not_block(&self) -> bool {
        self.server.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_REPLICATED
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    fn block(&mut self, key: Str, longest: Millis, change_in: Option<Millis>) {
        let args = self.args.iter().map(|arg| OwnedStr::new(arg.bytes())).collect();
        // SAFETY: the context is a command's, and may block. With no timeout callback only
        // `release` or a disconnect ends the wait, and `disconnected` calls `release`.
        let client = unsafe {
            let client = api!(RedisModule_BlockClient(self.server.ctx(), None, None, None, 0));
            api!(RedisModule_SetDisconnectCallback(client, Some(disconnected)));
            NonNull::new_unchecked(client)
        };
        let (now, waiter) =
            (Instant::now(), Arc::new(Waiter { client, command: self.command, args }));
        let place = Place { db: self.server.selected_db(), name: key.bytes() };
        with_queues(|queues| {
            let place = queues.push(&place, client.addr().get(), after(now, longest), waiter);
            if let Some(change_in) = change_in {
                queues.look_no_later_than(&place, after(now, change_in));
            }
        });
        stats::WAITS.add(1);
        arm_timer(self.server, now);
    }

    #[inline]
    pub fn note_grant(&self, key: Str, token: Token) {
        at_key(self.server, key, |queues, place| queues.note_grant(place, token));
    }

    /// Answers the callers of `command` who were waiting when `token` was granted.
    pub fn answer_older(&self, key: Str, token: Token, command: &Command, answer: impl Fn(Reply)) {
        let older = at_key(self.server, key, |queues, place| queues.older_than(place, token));
        for waiter in older.iter().flatten().filter(|waiter| waiter.command.name == command.name) {
            waiter.with_reply(&answer);
            release(waiter.client);
        }
    }

    /// Serves the waiters of the keys that this command wrote. It leaves them to the timer where a
    /// transaction's steps would be seen, and in a primary's stream, which passes every check.
    #[cold]
    pub(super) fn wake(&mut self) {
        let (now, deferred) = (Instant::now(), self.must_not_block());
        for place in std::mem::take(&mut self.db.woken) {
            match deferred {
                true => with_queues(|queues| queues.look_at(&place, Some(now))),
                false => serve(self.server, &place, now, self.micros),
            }
        }
        arm_timer(self.server, now);
    }
}

impl Waiter {
    fn with_reply<T>(&self, work: impl FnOnce(Reply) -> T) -> T {
        // SAFETY: the client is still blocked, because a waiter is dropped when it is released.
        // What this context is told goes to the client then.
        unsafe {
            let ctx = api!(RedisModule_GetThreadSafeContext(self.client.as_ptr()));
            let result = work(Reply::new(ctx));
            api!(RedisModule_FreeThreadSafeContext(ctx));
            result
        }
    }

    /// Runs the handler again, and releases the client unless it waits on.
    fn retry(&self, server: Server, turn: Turn, micros: i64) -> Turn {
        let turn = self.with_reply(|reply| {
            let (command, args, db) =
                (self.command, OwnedStr::borrow_all(&self.args), Db::new(server));
            let mut call = Call { command, args, server, db, reply, micros, turn };
            call.db.be_quiet();
            if let Err(error) = guarded(|| (command.run)(&mut call)) {
                reply.error(&error);
            }
            call.turn
        });
        if !matches!(turn, Turn::WaitsOn(_)) {
            release(self.client);
        }
        turn
    }
}

/// For a primary that has become a replica. In a cluster, Valkey leaves them blocked.
pub(super) fn dismiss_waiters() {
    let error = Error::coded("TRYAGAIN this server is no longer the primary");
    for waiter in with_queues(|queues| queues.all()) {
        waiter.with_reply(|reply| reply.error(&error));
        release(waiter.client);
    }
}

/// Does nothing the second time: a client can disconnect after its release.
fn release(client: NonNull<RedisModuleBlockedClient>) {
    if with_queues(|queues| queues.remove(client.addr().get())).is_some() {
        // SAFETY: the handle is live until this one call. The private data is never read, but
        // must not be null.
        unsafe { api!(RedisModule_UnblockClient(client.as_ptr(), NonNull::dangling().as_ptr())) };
    }
}

unsafe extern "C" fn disconnected(_: *mut RedisModuleCtx, client: *mut RedisModuleBlockedClient) {
    contained(|| NonNull::new(client).into_iter().for_each(release));
}

/// Serves a key's waiters, oldest first, until one has to wait on. Its database must be selected.
fn serve(server: Server, place: &Place, now: Instant, micros: i64) {
    while let Some((waiter, deadline)) = with_queues(|queues| queues.front(place)) {
        let turn = Turn::Waiter { oldest: true, out_of_time: deadline <= now };
        if let Turn::WaitsOn(change_in) = waiter.retry(server, turn, micros) {
            let look = change_in.map(|millis| after(now, millis.max(1)));
            return with_queues(|queues| queues.look_at(place, look));
        }
    }
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: a timer's context has a client of its own, and is valid until we return.
    let server = unsafe { Server::new(ctx) };
    // SAFETY: as above; and the database is one that a client had selected.
    let select = |place: &Place| unsafe { api!(RedisModule_SelectDb(ctx, place.db)) };
    let now = Instant::now();
    let serve = |place: &Place| {
        select(place);
        serve(server, place, now, wall_clock());
    };
    contained(|| {
        let polls = {
            let state = &mut *lock(&STATE);
            state.timer = None;
            let due = state.next_poll.take_if(|at| *at <= now).is_some();
            state.queues.take_polls(if due { KEYS_PER_POLL } else { 0 })
        };
        polls.iter().for_each(serve);
        while let Some(place) = with_queues(|queues| queues.take_due(now)) {
            serve(&place);
        }
        while let Some((place, waiter)) = with_queues(|queues| queues.overdue(now)) {
            serve(&place);
            if with_queues(|queues| queues.contains(waiter.client.addr().get())) {
                waiter.retry(
                    server,
                    Turn::Waiter { oldest: false, out_of_time: true },
                    wall_clock(),
                );
            }
        }
    });
    contained(|| arm_timer(server, Instant::now()));
}

fn arm_timer(server: Server, now: Instant) {
    let state = &mut *lock(&STATE);
    let Some(event) = state.queues.next_event() else { return };
    let due = event.min(*state.next_poll.get_or_insert(now + POLL_PERIOD));
    // The server's timers follow the wall clock, so one is lost for as long as that steps back.
    if state.timer.is_some_and(|(_, at)| at <= due && now < at + 2 * POLL_PERIOD) {
        return;
    }
    let period = due.saturating_duration_since(now).as_micros().div_ceil(1000) as i64;
    // SAFETY: the context is valid, the timer has no data, and neither call runs a callback.
    unsafe {
        if let Some((id, _)) = state.timer {
            api!(RedisModule_StopTimer(server.ctx(), id, null_mut()));
        }
        let id = api!(RedisModule_CreateTimer(server.ctx(), period, Some(on_timer), null_mut()));
        state.timer = Some((id, due.max(now)));
    }
}

/// Replaces a timer that is overdue.
pub(super) fn watch_timer(server: Server) {
    if waiters() > 0 {
        arm_timer(server, Instant::now());
    }
}
