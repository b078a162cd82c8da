//! What a handler can do about waiting: take its turn, wait, and answer others.

use std::sync::Arc;
use std::time::Instant;

use super::serving::{after, arm_timer};
use super::waiters::{Waiter, waiters, with_queues};
use crate::error::Result;
use crate::model::queues::{Place, Queues};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::model::turn::{Patience, Turn};
use crate::server::api::{Reply, Str};
use crate::server::command::{Call, Command};
use crate::stats;

impl Call<'_, '_> {
    /// `None` without a look if nobody waits at all.
    #[inline]
    fn at_key<T>(
        &self,
        key: Str,
        work: impl FnOnce(&mut Queues<Arc<Waiter>>, &Place<&[u8]>) -> T,
    ) -> Option<T> {
        (waiters() > 0).then(|| {
            let place = Place { db: self.server.db(), name: key.bytes() };
            with_queues(|queues| work(queues, &place))
        })
    }

    #[inline]
    pub fn waiters_for(&self, key: Str) -> usize {
        self.at_key(key, |queues, place| queues.length(place)).unwrap_or(0)
    }

    /// Whether this caller may take a free lock, lease or permit. An error means that it must go
    /// away and ask again.
    #[inline]
    pub fn has_turn(&mut self, key: Str) -> Result<bool> {
        let has_turn =
            self.turn.may_take(|| self.waiters_for(key), || self.server.writes_are_paused());
        match (self.is_waiter(), has_turn) {
            (true, true) => self.server.check_writable(key)?,
            // It is free, and those ahead have yet to hear of that.
            (false, false) => self.server.note_written(key),
            _ => {}
        }
        Ok(has_turn)
    }

    /// Makes the caller wait for `key`, up to `longest` from its arrival. If this returns false,
    /// the handler must reply. `change_in` is when the key will change by itself.
    pub fn wait(&mut self, key: Str, longest: Millis, change_in: Option<Millis>) -> bool {
        match self.turn.patience(longest, || self.server.may_block()) {
            Patience::Joins => return self.join(key, longest, change_in),
            Patience::Stays => self.turn = Turn::WaitsOn(change_in),
            Patience::Leaves => return false,
        }
        true
    }

    fn join(&mut self, key: Str, longest: Millis, change_in: Option<Millis>) -> bool {
        let Some(waiter) = Waiter::block(self) else { return false };
        let (now, place) = (Instant::now(), Place { db: self.server.db(), name: key.bytes() });
        with_queues(|queues| {
            let place = queues.push(&place, waiter.id(), after(now, longest), Arc::new(waiter));
            if let Some(change_in) = change_in {
                queues.look_no_later_than(&place, after(now, change_in));
            }
        });
        stats::WAITS.add(1);
        arm_timer(self.server, now);
        true
    }

    #[inline]
    pub fn note_grant(&self, key: Str, token: Token) {
        self.at_key(key, |queues, place| queues.note_grant(place, token));
    }

    /// Answers the callers of `command` who were waiting when `token` was granted.
    pub fn answer_older(&self, key: Str, token: Token, command: &Command, answer: impl Fn(Reply)) {
        let older = self.at_key(key, |queues, place| queues.older_than(place, token));
        for waiter in older.iter().flatten().filter(|waiter| waiter.command.name == command.name) {
            waiter.answer(|reply| {
                answer(reply);
                Ok(true)
            });
        }
    }
}
