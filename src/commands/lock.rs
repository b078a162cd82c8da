//! `LOCK`, and `UNLOCK` and `EXTEND`, which also serve leases and rebuilds.

use super::args::{Args, TOKEN, WAIT};
use super::{rebuild, write};
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::entry::Entry;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::server::{Access, Arg, Call, Command, Held, Keys, Role};
use crate::{config, stats};

pub const LOCK: Command = Command {
    name: c"cguard.lock",
    summary: "Takes a lock, and returns its fencing token.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::ReadWrite),
    args: &[Arg::KEY, Arg::seconds().optional(), WAIT],
    run: lock,
};

pub const UNLOCK: Command = Command {
    name: c"cguard.unlock",
    summary: "Releases a lock, a lease or a rebuild, for its holder only.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    args: &[Arg::KEY, TOKEN],
    run: unlock,
};

pub const EXTEND: Command = Command {
    name: c"cguard.extend",
    summary: "Renews a lock, a lease or a rebuild, for its holder only.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    args: &[Arg::KEY, TOKEN, Arg::seconds().optional()],
    run: extend,
};

fn lock(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, now, mut wait) = (args.next("key")?, call.now(), 0);
    let ttl =
        if args.next_is("WAIT") { None } else { args.optional(|args| args.seconds("seconds"))? };
    while args.option()?.is_some() {
        wait = args.wait()?;
    }
    let (is_waiter, token) = (call.is_waiter(), call.new_token());
    // A waiter's turn costs an inner command, which is too much for each poll of a held lock.
    let still_held = is_waiter && call.db.write(name).exists();
    let has_turn = if still_held { Ok(false) } else { call.has_turn(name) };
    let key = call.db.write(name);
    let free_in = match key.held::<Entry>() {
        Held::Nothing if has_turn? => {
            if is_waiter {
                call.server.check_not_full()?;
            }
            let expires_at = now + ttl.unwrap_or_else(|| config::LOCK_TTL.millis());
            key.create_text(itoa::Buffer::new().format(token.get()).as_bytes(), expires_at);
            stats::LOCKS_GRANTED.add(1);
            call.reply.count(token.get());
            return Ok(());
        }
        Held::Nothing => None,
        // Redis keeps a key through its last millisecond.
        Held::Text => key.expires_at().map(|at| (at - now).max(0) + 1),
        Held::Own(_) | Held::Other => return Err(Error::wrong_type()),
    };
    drop(key);
    if !call.wait(name, wait, free_in) {
        stats::LOCKS_REFUSED.add(1);
        call.reply.integer(0);
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Change {
    Release,
    /// For this long from now, or for the default length.
    Extend(Option<Millis>),
}

fn unlock(call: &mut Call) -> Result<()> {
    change_grant(call, |_| Ok(Change::Release))
}

fn extend(call: &mut Call) -> Result<()> {
    change_grant(call, |args| args.optional(|args| args.seconds("seconds")).map(Change::Extend))
}

fn holds_token(text: &[u8], token: Token) -> bool {
    text == itoa::Buffer::new().format(token.get()).as_bytes()
}

#[inline]
fn change_grant(call: &mut Call, parse: impl FnOnce(&mut Args) -> Result<Change>) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token, change) = (args.next("key")?, args.token()?, parse(&mut args)?);
    args.end()?;
    let now = call.now();
    let key = call.db.write(name);
    let changed = match key.held::<Entry>() {
        Held::Nothing => false,
        Held::Text if !holds_token(key.text(), token) => false,
        Held::Text => {
            match change {
                Change::Release => key.delete_verbatim(),
                Change::Extend(ttl) => {
                    key.set_expiry(now + ttl.unwrap_or_else(|| config::LOCK_TTL.millis()))
                }
            }
            true
        }
        Held::Own(_) => write::change_lease(key, Kind::Lease, |entry| match change {
            Change::Release => entry.give_up(now, token),
            Change::Extend(lease) => {
                let lease = lease.unwrap_or_else(|| config::LEASE.millis());
                entry.extend(now, token, lease, config::LEASE_GRACE.millis())
            }
        })?,
        Held::Other => rebuild::change_lease(key, token, change, now, call.server.lineage())?,
    };
    call.reply.integer(changed);
    Ok(())
}
