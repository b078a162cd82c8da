//! What writes and deletes become when a rule has to see them.
//!
//! Each runs the native command as its caller, so the checks, replies, notifications and replication
//! are the server's own. Only when that has succeeded does the rule take note.

use super::{Seen, expiry, visit_by, with_protector};
use crate::error::Result;
use crate::model::protect::{Native, Plan, Visit, Write, is};
use crate::server::{
    Access, Arg, ArgKind, Call, Command, Forwarded, Keys, OwnedStr, Role, Str, Syntax,
};

const VALUE: Arg = Arg::text("value");

pub const SET: Command = Command {
    name: Native::Set.stand_in(),
    summary: "Internal: a write of a key under a rule of cguard.protect.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY, VALUE, Arg::text("option").optional().multiple()]),
    run: |call| set(call, Native::Set),
};

pub const SETEX: Command = Command {
    name: Native::Setex.stand_in(),
    syntax: Syntax::plain(&[Arg::KEY, Arg::integer("seconds"), VALUE]),
    run: |call| set(call, Native::Setex),
    ..SET
};

pub const PSETEX: Command = Command {
    name: Native::Psetex.stand_in(),
    syntax: Syntax::plain(&[Arg::KEY, Arg::integer("milliseconds"), VALUE]),
    run: |call| set(call, Native::Psetex),
    ..SET
};

pub const SETNX: Command = Command {
    name: Native::Setnx.stand_in(),
    syntax: Syntax::plain(&[Arg::KEY, VALUE]),
    run: |call| set(call, Native::Setnx),
    ..SET
};

pub const MSET: Command = Command {
    name: Native::Mset.stand_in(),
    complexity: "O(N) in the number of keys",
    keys: Keys::Pairs(Access::Write),
    syntax: Syntax::plain(&[Arg::new("pair", ArgKind::Block(&[Arg::KEY, VALUE])).multiple()]),
    run: |call| write_many(call, Native::Mset),
    ..SET
};

pub const DEL: Command = Command {
    name: Native::Del.stand_in(),
    summary: "Internal: a delete of keys under a rule of cguard.protect.",
    complexity: "O(N) in the number of keys",
    role: Role::Write,
    keys: Keys::Every(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY.multiple()]),
    run: |call| write_many(call, Native::Del),
};

pub const UNLINK: Command = Command {
    name: Native::Unlink.stand_in(),
    run: |call| write_many(call, Native::Unlink),
    ..DEL
};

fn set(call: &mut Call, native: Native) -> Result<()> {
    let (name, args, reply) = (call.args[1], call.args, call.reply);
    let Some(visit) = visit_by(call, name) else {
        return call.server.forward(native.name(), &args[1..], |native| native.relay(reply));
    };
    let write = Write::parse(native, args.len(), |position| args[position].bytes(), || visit.now);
    let plan = plan(call, visit, write);

    let changes = plan.ttl.map(|ttl| (ttl, OwnedStr::new(ttl.number().to_string().as_bytes())));
    let (px, mut words) = (changes.as_ref().map(|_| OwnedStr::new(b"PX")), args.to_vec());
    if let (Some((ttl, number)), Some(px)) = (&changes, &px) {
        words[ttl.position] = number.borrow();
        if ttl.needs_px() {
            words[ttl.position - 1] = px.borrow();
        }
    }
    // `None` if only the key's existence kept an `NX` write from being stored.
    let stored = call.server.forward(native.name(), &words[1..], |native| {
        let stored = !native.failed() && write.was_stored(native.is_empty());
        if plan.overrides_nx && !stored && (!native.failed() || native.is_wrong_type()) {
            return None;
        }
        if write.nx && !stored && !native.failed() {
            with_protector(|protector| protector.refused(visit));
        }
        native.relay(reply);
        Some(stored)
    })?;
    if stored.map_or_else(|| override_nx(call, native, write, &words), Ok)? {
        with_protector(|protector| protector.written(visit, write, plan));
        call.server.note_written(name);
    }
    Ok(())
}

fn plan(call: &mut Call, visit: Visit, write: Write) -> Plan {
    let key = call.server.peek(call.args[1]);
    let expires_at = expiry(&key, visit);
    let refreshing = with_protector(|protector| protector.notice(visit, expires_at));
    let value = match (write.nx && refreshing == Some(true)).then(|| Seen::of(&key, Some(visit))) {
        Some(Seen::Value(value, _)) => value.bytes,
        Some(Seen::Nothing | Seen::WrongType) | None => &[],
    };
    let plan = with_protector(|it| it.plan(visit, write, expires_at, value, fastrand::u64(..)));
    drop(key);
    // What a primary sends is final.
    plan.filter(|&plan| plan == Plan::default() || !call.server.is_replaying()).unwrap_or_default()
}

/// Stores the value of an `NX` write that the server has checked, and replies as if no key had been there.
fn override_nx(call: &mut Call, native: Native, write: Write, words: &[Str]) -> Result<bool> {
    let options = words[3..]
        .iter()
        .filter(|word| !["nx", "get", "keepttl"].iter().any(|it| is(word.bytes(), it)));
    let (args, reply): (Vec<Str>, _) =
        (words[1..3].iter().chain(options).copied().collect(), call.reply);
    call.server.forward_unchecked(Native::Set.name(), &args, |set| {
        if set.failed() {
            set.relay(reply);
        } else if native == Native::Setnx {
            reply.integer(1);
        } else if write.get {
            reply.nil();
        } else {
            reply.ok();
        }
        !set.failed()
    })
}

fn write_many(call: &mut Call, native: Native) -> Result<()> {
    let (args, reply) = (call.args, call.reply);
    let names = native.key_positions(args.len()).map(|position| args[position]);
    let known: Vec<_> = names.filter_map(|name| Some((name, notice(call, name)?))).collect();
    let relay = |native: Forwarded| {
        native.relay(reply);
        !native.failed()
    };
    if call.server.forward(native.name(), &args[1..], relay)? {
        for (name, visit) in known {
            with_protector(|protector| match native == Native::Mset {
                true => protector.written(visit, Write::default(), Plan::default()),
                false => protector.deleted(visit),
            });
            call.server.note_written(name);
        }
    }
    Ok(())
}

/// Brings the key's record up to date before a write, if it has one.
fn notice<'a>(call: &mut Call, name: Str<'a>) -> Option<Visit<'a>> {
    let visit = visit_by(call, name)?;
    with_protector(|protector| protector.knows(visit.name)).filter(|&it| it)?;
    let expires_at = expiry(&call.server.peek(name), visit);
    with_protector(|protector| protector.notice(visit, expires_at));
    Some(visit)
}

/// For a command of the module's that is about to invalidate a key, which plain readers may be loading.
pub fn note_invalidation(call: &mut Call, name: Str) {
    notice(call, name).map(|visit| with_protector(|protector| protector.deleted(visit)));
}
