//! `INVALIDATE` and `DISCARD`.

use super::args::{Args, options};
use super::protect;
use super::write::{entry, update};
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::entry::Entry;
use crate::model::stored::Stored;
use crate::model::time::NEVER;
use crate::server::{Access, Arg, Call, Command, Found, Keys, Role, Syntax, WriteKey};
use crate::stats;

options!(Opt: Soft, Hold);

pub const INVALIDATE: Command = Command {
    name: c"cguard.invalidate",
    summary: "Removes a value, or makes it stale, and revokes its leases.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[
        Arg::KEY,
        Arg::flag("soft", "SOFT").optional(),
        Arg::seconds().after("HOLD").optional(),
    ]),
    run: invalidate,
};

pub const DISCARD: Command = Command {
    name: c"cguard.discard",
    summary: "Removes a value that its reader cannot use, unless it has been replaced.",
    complexity: "O(N) in the length of the value",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    syntax: Syntax::plain(&[Arg::KEY, Arg::text("value")]),
    run: discard,
};

fn invalidate(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, now) = (args.next("key")?, call.now());
    let (mut soft, mut hold) = (false, None);
    while let Some(option) = args.option()? {
        match option {
            Opt::Soft => soft = true,
            Opt::Hold => hold = Some(args.seconds("HOLD")?),
        }
    }
    protect::write::note_invalidation(call, name);
    let key = match hold {
        Some(_) => call.server.write_or_create(name)?,
        None => call.server.write(name),
    };
    let existed = key.exists();
    let mut old = entry(&key)?.cloned().unwrap_or_default();
    if soft {
        old.end_by(key.expires_at().unwrap_or(NEVER));
    }
    leave(key, old.invalidated(now, soft, hold))?;
    stats::INVALIDATIONS.add(1);
    call.reply.integer(existed);
    Ok(())
}

fn discard(call: &mut Call) -> Result<()> {
    let (now, unusable) = (call.now(), call.args[2].bytes());
    let key = call.server.write(call.args[1]);
    let left = match key.found::<Entry>() {
        Found::Own(it) if it.head.has_value() && it.value.bytes == unusable => {
            Some(it.head.discarded(now))
        }
        Found::Text { bytes, .. } if bytes == unusable => Some(None),
        Found::Own(_) | Found::Text { .. } | Found::Nothing => None,
        Found::Other => return Err(Error::wrong_type()),
    };
    let discarded = left.map(|left| leave(key, left)).transpose()?.is_some();
    stats::DISCARDS.add(discarded.into());
    call.reply.integer(discarded);
    Ok(())
}

/// Leaves the key with this entry, or removes it.
fn leave(mut key: WriteKey, left: Option<Entry>) -> Result<()> {
    match left {
        Some(new) => {
            let effect = new.effect(Kind::Invalidate);
            update(&mut key, new)?;
            key.commit(&[effect], None);
            Ok(())
        }
        None if key.exists() => key.delete(),
        None => Ok(()),
    }
}
