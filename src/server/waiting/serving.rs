//! Runs waiters' handlers again: after a write, and from the timer.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use redis_module::raw::{self, RedisModuleCtx};

use super::waiters::{Waiter, waiters, with_queues};
use crate::error::Error;
use crate::model::queues::Place;
use crate::model::time::{Micros, Millis};
use crate::model::turn::Turn;
use crate::server::api::{OwnedStr, Server, contained, lock, wall_clock};
use crate::server::command::{Call, Role};

const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Bounds what waiters cost other clients, however many keys are waited for.
const KEYS_PER_POLL: usize = 128;
const LAST_TURN: Turn = Turn::Waiter { oldest: false, out_of_time: true };

struct Timer {
    armed: Option<(raw::RedisModuleTimerID, Instant)>,
    next_poll: Option<Instant>,
}

static TIMER: Mutex<Timer> = Mutex::new(Timer { armed: None, next_poll: None });

pub fn after(now: Instant, millis: Millis) -> Instant {
    now + Duration::from_millis(millis as u64)
}

impl Server<'_> {
    /// Serves the waiters of the keys that a command wrote. It leaves them to the timer where a
    /// transaction's steps would be seen, and in a primary's stream, which passes every check.
    #[cold]
    pub(in crate::server) fn wake(&mut self, mut written: Vec<Place>, micros: Micros) {
        written.retain(|place| with_queues(|queues| queues.front(place).is_some()));
        if written.is_empty() {
            return;
        }
        let (now, at_once) = (Instant::now(), self.may_block());
        for place in written {
            match at_once {
                true => self.serve(&place, now, micros),
                false => with_queues(|queues| queues.look_at(&place, Some(now))),
            }
        }
        arm_timer(self, now);
    }

    /// Serves a key's waiters, oldest first, until one has to wait on. Its database must be selected.
    fn serve(&mut self, place: &Place, now: Instant, micros: Micros) {
        while let Some((waiter, deadline)) = with_queues(|queues| queues.front(place)) {
            let turn = Turn::Waiter { oldest: true, out_of_time: deadline <= now };
            if let Turn::WaitsOn(change_in) = self.retry(&waiter, turn, micros) {
                let look = change_in.map(|millis| after(now, millis.max(1)));
                return with_queues(|queues| queues.look_at(place, look));
            }
        }
    }

    /// Runs the handler again, and releases the client unless it waits on.
    fn retry(&mut self, waiter: &Waiter, mut turn: Turn, micros: Micros) -> Turn {
        self.be_quiet();
        waiter.answer(|reply| {
            let (command, args) = (waiter.command, OwnedStr::borrow_all(&waiter.args));
            let mut call = Call { command, args, server: self, reply, micros, turn };
            (command.run)(&mut call)?;
            turn = call.turn;
            Ok(!matches!(turn, Turn::WaitsOn(_)))
        });
        turn
    }
}

/// For a primary that has become a replica. In a cluster, Valkey leaves them blocked.
pub fn dismiss_waiters(server: &mut Server) {
    for (place, waiter) in with_queues(|queues| queues.all()) {
        if matches!(waiter.command.role, Role::Read) {
            server.select(place.db);
            server.retry(&waiter, LAST_TURN, wall_clock());
        } else {
            waiter.answer(|_| Err(Error::coded("TRYAGAIN this server is no longer the primary")));
        }
    }
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: a timer's context has a client of its own, and is valid until we return.
    let server = &mut unsafe { Server::new(ctx) };
    let now = Instant::now();
    let serve = |server: &mut Server, place: &Place| {
        server.select(place.db);
        server.serve(place, now, wall_clock());
    };
    contained(|| {
        let poll = {
            let timer = &mut *lock(&TIMER);
            timer.armed = None;
            timer.next_poll.take_if(|at| *at <= now).is_some()
        };
        let polls = with_queues(|queues| queues.take_polls(if poll { KEYS_PER_POLL } else { 0 }));
        polls.iter().for_each(|place| serve(server, place));
        while let Some(place) = with_queues(|queues| queues.take_due(now)) {
            serve(server, &place);
        }
        while let Some((place, waiter)) = with_queues(|queues| queues.overdue(now)) {
            serve(server, &place);
            if with_queues(|queues| queues.contains(waiter.id())) {
                server.retry(&waiter, LAST_TURN, wall_clock());
            }
        }
    });
    contained(|| arm_timer(server, Instant::now()));
}

pub fn arm_timer(server: &Server, now: Instant) {
    let Some(event) = with_queues(|queues| queues.next_event()) else { return };
    let timer = &mut *lock(&TIMER);
    let due = event.min(*timer.next_poll.get_or_insert(now + POLL_PERIOD));
    // The server's timers follow the wall clock, so one is lost for as long as that steps back.
    if timer.armed.is_some_and(|(_, at)| at <= due && now < at + 2 * POLL_PERIOD) {
        return;
    }
    let period = due.saturating_duration_since(now).as_micros().div_ceil(1000) as i64;
    // SAFETY: the context is valid, the timer has no data, and neither call runs a callback.
    // Stopping fails only for a timer that is gone already.
    unsafe {
        if let Some((id, _)) = timer.armed {
            api!(RedisModule_StopTimer(server.ctx(), id, null_mut()));
        }
        let id = api!(RedisModule_CreateTimer(server.ctx(), period, Some(on_timer), null_mut()));
        timer.armed = Some((id, due.max(now)));
    }
}

/// Replaces a timer that is overdue.
pub fn watch_timer(server: &Server) {
    if waiters() > 0 {
        arm_timer(server, Instant::now());
    }
}
