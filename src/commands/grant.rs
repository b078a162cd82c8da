//! What a token's holder may do: `UNLOCK`, `EXTEND` and `FAIL`.

use super::args::{Args, TOKEN, options};
use super::filter::rebuild;
use super::write::change_lease;
use super::{crowding, permits, tags};
use crate::error::Result;
use crate::model::crowding::Valueless;
use crate::model::effect::Kind;
use crate::model::entry::{Backoff, Entry};
use crate::model::permits::Permits;
use crate::model::token::{Change, Token};
use crate::server::{Access, Arg, Call, Command, Held, Keys, Role, Str, Syntax};
use crate::{config, stats};

options!(Opt: Backoff);

pub const UNLOCK: Command = Command {
    name: c"cguard.unlock",
    summary: "Releases a lock, a permit, a lease or a rebuild, for its holder only.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    syntax: Syntax::plain(&[Arg::KEY, TOKEN]),
    run: unlock,
};

pub const EXTEND: Command = Command {
    name: c"cguard.extend",
    summary: "Renews a lock, a permit, a lease or a rebuild, for its holder only.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    syntax: Syntax::plain(&[Arg::KEY, TOKEN, Arg::seconds().optional()]),
    run: extend,
};

pub const FAIL: Command = Command {
    name: c"cguard.fail",
    summary: "Ends a lease whose load failed, and backs off after repeated failures.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[Arg::KEY, TOKEN, Arg::seconds().after("BACKOFF").optional()]),
    run: fail,
};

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
    let key = call.server.write(name);
    let changed = match key.held::<Entry>() {
        Held::Nothing => false,
        Held::Text if !holds_token(key.text(), token) => false,
        Held::Text => {
            match change {
                Change::Release => key.delete_verbatim(),
                Change::Extend(ttl) => {
                    key.set_expiry(now + ttl.unwrap_or_else(|| config::LOCK_TTL.millis()))?
                }
            }
            true
        }
        Held::Own(_) => {
            drop(key);
            match change {
                Change::Release => {
                    end_lease(call, name, Kind::Lease, |entry| entry.give_up(now, token))?
                }
                Change::Extend(lease) => {
                    let lease = lease.unwrap_or_else(|| config::LEASE.millis());
                    let extend = |entry: &mut Entry| {
                        entry.extend(now, token, lease, config::LEASE_GRACE.millis())
                    };
                    let extended =
                        change_lease(call.server.write(name), Kind::Lease, extend, |_| false)?;
                    if extended {
                        tags::note_lease(token, now, lease);
                    }
                    extended
                }
            }
        }
        Held::Other if key.get::<Permits>().is_ok() => permits::change(key, token, change, now)?,
        Held::Other => {
            drop(key);
            rebuild::change_lease(call, name, token, change)?
        }
    };
    call.reply.integer(changed);
    Ok(())
}

/// Ends a lease whose load stores nothing.
fn end_lease(
    call: &mut Call,
    name: Str,
    kind: Kind,
    end: impl FnOnce(&mut Entry) -> bool,
) -> Result<bool> {
    let (now, welcome) = (call.now(), crowding::admits(call, name, Valueless::Remnant));
    change_lease(call.server.write(name), kind, end, |entry| !welcome && entry.is_remnant(now))
}

fn fail(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token, now) = (args.next("key")?, args.token()?, call.now());
    let mut backoff =
        Backoff { length: config::BACKOFF.millis(), retries: config::RETRIES.get() as u32 };
    while let Some(Opt::Backoff) = args.option()? {
        backoff = Backoff { length: args.seconds("BACKOFF")?, retries: 0 };
    }
    let ended = end_lease(call, name, Kind::Fail, |entry| entry.fail(now, token, backoff))?;
    stats::LOADS_FAILED.add(ended.into());
    call.reply.integer(ended);
    Ok(())
}
