//! What `GET`, `MGET` and `EXISTS` become under a rule.

use super::{Seen, access, expiry, now, protects, rule_of, visit, visit_by, with_protector};
use crate::commands::hotkeys;
use crate::error::{Error, Result};
use crate::model::protect::{Native, Visit};
use crate::model::time::NEVER;
use crate::server::{Access, Arg, Call, Command, Key, Keys, Reply, Role, Str, Syntax};

pub const GET: Command = Command {
    name: Native::Get.stand_in(),
    summary: "Internal: GET, for a key under a rule of cguard.protect.",
    complexity: "O(1)",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    syntax: Syntax::plain(&[Arg::KEY]),
    run: get,
};

pub const MGET: Command = Command {
    name: Native::Mget.stand_in(),
    summary: "Internal: MGET, for keys under a rule of cguard.protect.",
    complexity: "O(N) in the number of keys",
    role: Role::Read,
    keys: Keys::Every(Access::Read),
    syntax: Syntax::plain(&[Arg::KEY.multiple()]),
    run: mget,
};

pub const EXISTS: Command = Command {
    name: Native::Exists.stand_in(),
    summary: "Internal: EXISTS, for keys under a rule of cguard.protect.",
    keys: Keys::Every(Access::Presence),
    run: exists,
    ..MGET
};

fn get(call: &mut Call) -> Result<()> {
    access::check_read(call, Native::Get)?;
    let name = call.args[1];
    match send_value(call, name) {
        Outcome::Sent => {}
        Outcome::WrongType => return Err(Error::wrong_type()),
        Outcome::Missing(Some(visit)) if waits(call, name, visit) => {}
        Outcome::Missing(visit) => miss(call, visit),
    }
    Ok(())
}

fn mget(call: &mut Call) -> Result<()> {
    access::check_read(call, Native::Mget)?;
    let names = &call.args[1..];
    call.reply.array(names.len());
    for &name in names {
        match send_value(call, name) {
            Outcome::Sent => {}
            Outcome::WrongType => call.reply.nil(),
            Outcome::Missing(visit) => miss(call, visit),
        }
    }
    Ok(())
}

fn exists(call: &mut Call) -> Result<()> {
    access::check_read(call, Native::Exists)?;
    let (names, reply) = (&call.args[1..], call.reply);
    reply.count(names.iter().filter(|&&name| is_found(call, name)).count() as u64);
    Ok(())
}

/// False also for a key for which a `GET` has been, or would be, answered nil.
fn is_found(call: &mut Call, name: Str) -> bool {
    let visit = visit_by(call, name);
    let key = call.server.read_untouched(name);
    let Some(visit) = visit.filter(|&visit| protects(visit)) else { return key.exists() };
    expiry(&key, visit).is_some_and(|expires_at| {
        with_protector(|it| it.exists(visit, expires_at, || key.context().may_block()))
            != Some(false)
    })
}

enum Outcome<'a> {
    Sent,
    WrongType,
    Missing(Option<Visit<'a>>),
}

/// Replies with the key's value, or with nil if this reader is to refresh it.
#[inline(always)]
fn send_value<'a>(call: &mut Call, name: Str<'a>) -> Outcome<'a> {
    let (rule, reply, roughly_now, is_waiter) =
        (rule_of(name), call.reply, call.now(), call.is_waiter());
    if !is_waiter {
        hotkeys::note_read(name);
    }
    let key = call.server.read(name);
    if let Some((bytes, expires_at)) = key.string()
        && let Some(rule) = rule
        && with_protector(|it| it.plain_hit(rule, expires_at.unwrap_or(NEVER) - roughly_now))
            == Some(true)
    {
        reply.bytes(bytes);
        return Outcome::Sent;
    }
    let visit = rule.map(|rule| visit(rule, key.context().db(), name, now()));
    send_other(&key, visit, reply, is_waiter)
}

/// For all but a plain string that is far from its expiry.
#[inline(never)]
fn send_other<'a>(
    key: &Key,
    visit: Option<Visit<'a>>,
    reply: Reply,
    is_waiter: bool,
) -> Outcome<'a> {
    let (value, expires_at) = match Seen::of(key, visit) {
        Seen::Nothing => return Outcome::Missing(visit),
        Seen::WrongType => return Outcome::WrongType,
        Seen::Value(value, expires_at) => (value, expires_at),
    };
    let refreshes = visit.and_then(|visit| {
        with_protector(|protector| {
            let may_be_picked = || !is_waiter && key.context().may_block();
            protector.refreshes_early(visit, value.bytes, expires_at, may_be_picked)
        })
    });
    match value.shared {
        _ if refreshes == Some(true) => reply.nil(),
        Some(string) => reply.string(string),
        None => reply.bytes(value.bytes),
    }
    Outcome::Sent
}

fn miss(call: &Call, visit: Option<Visit>) {
    visit.map(|visit| with_protector(|protector| protector.miss(visit)));
    call.reply.nil();
}

fn waits(call: &mut Call, name: Str, visit: Visit) -> bool {
    let is_waiter = call.is_waiter();
    let Some(Some(longest)) = with_protector(|protector| protector.wait(visit, is_waiter)) else {
        return false;
    };
    // The fill's invalidation would reach a tracking client before the value, which it would then
    // keep for good.
    let may_wait = is_waiter || (call.server.may_block() && call.server.caller_is_untracked());
    let waits = may_wait && call.wait(name, longest, None);
    with_protector(|protector| match (is_waiter, waits) {
        (false, true) => protector.wait_began(visit),
        (true, false) => protector.wait_ran_out(visit),
        (false, false) | (true, true) => {}
    });
    waits
}
