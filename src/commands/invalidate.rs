//! `INVALIDATE`.

use super::args::{Args, options};
use super::write::{entry, update};
use crate::error::Result;
use crate::model::effect::Kind;
use crate::model::time::NEVER;
use crate::server::{Access, Arg, Call, Command, Keys, Role};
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
    let mut key = match hold {
        Some(_) => call.server.write_or_create(name)?,
        None => call.server.write(name),
    };
    let existed = key.exists();
    let mut old = entry(&key)?.cloned().unwrap_or_default();
    if soft {
        old.end_by(key.expires_at().unwrap_or(NEVER));
    }
    match old.invalidated(now, soft, hold) {
        Some(new) => {
            let effect = new.effect(Kind::Invalidate);
            update(&mut key, new)?;
            key.commit(&[effect], None);
        }
        None if existed => key.delete()?,
        None => {}
    }
    stats::INVALIDATIONS.add(1);
    call.reply.integer(existed);
    Ok(())
}
