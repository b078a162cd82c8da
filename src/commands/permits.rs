//! `ACQUIRE`, and `UNLOCK` and `EXTEND` of a permit.

use super::args::{Args, WAIT};
use super::lock::{Opt, parse_times};
use crate::error::Result;
use crate::model::permits::{MOST_PERMITS, Permit, Permits};
use crate::model::time::Millis;
use crate::model::token::{Change, Token};
use crate::server::{Access, Arg, Call, Command, Keys, Role, WriteKey};
use crate::{config, stats};

pub const ACQUIRE: Command = Command {
    name: c"cguard.acquire",
    summary: "Takes one of a limited number of permits, and returns its token.",
    complexity: "O(log N) in the limit",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    syntax: Opt::syntax(&[Arg::KEY, Arg::integer("limit"), Arg::seconds().optional(), WAIT]),
    run: acquire,
};

fn acquire(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, limit) = (args.next("key")?, args.integer("limit", 1..=MOST_PERMITS)? as usize);
    let ((length, wait), now) = (parse_times(&mut args)?, call.now());
    let key = call.server.peek(name);
    let full = key.get::<Permits>()?.filter(|permits| permits.held(now) >= limit);
    let free_in = full.and_then(|permits| permits.next_free(now));
    drop(key);
    if free_in.is_none() && call.has_turn(name)? {
        let token = call.new_token();
        commit(call.server.write_or_create(name)?, Permit { now, token, until: now + length })?;
        stats::PERMITS_GRANTED.add(1);
        call.reply.count(token.get());
    } else if !call.wait(name, wait, free_in) {
        stats::PERMITS_REFUSED.add(1);
        call.reply.integer(0);
    }
    Ok(())
}

/// `UNLOCK` and `EXTEND`.
pub fn change(key: WriteKey, token: Token, change: Change, now: Millis) -> Result<bool> {
    let held = key.get::<Permits>()?.is_some_and(|permits| permits.is_held_by(now, token));
    let length = match change {
        Change::Release => 0,
        Change::Extend(length) => length.unwrap_or_else(|| config::LOCK_TTL.millis()),
    };
    if held {
        commit(key, Permit { now, token, until: now + length })?;
    }
    Ok(held)
}

fn commit(mut key: WriteKey, permit: Permit) -> Result<()> {
    match key.get_or_put(|| Ok(Permits::default()))?.change(permit) {
        Some(effect) => key.commit(&[effect], None),
        None => key.delete()?,
    }
    Ok(())
}
