//! `BF.REBUILD` and `BF.COMMIT`, and a rebuild's lease.

use super::args::{Args, TOKEN};
use super::filter::{CAPACITY, ERROR_RATE, Memory, default_plan, outline, parse_size};
use crate::config;
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::filter::{Filter, Generation, Plan, Progress, RebuildState};
use crate::model::token::{Change, Token};
use crate::server::{Access, Arg, ArgKind, Call, Command, Keys, Role, Str, Syntax};

pub const REBUILD: Command = Command {
    name: c"cguard.bf.rebuild",
    summary: "Opens a filter's next generation, and returns the token that commits it.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::ReadWrite),
    syntax: Syntax::plain(&[
        Arg::KEY,
        Arg::new("size", ArgKind::Block(&[ERROR_RATE, CAPACITY])).optional(),
    ]),
    run: rebuild,
};

pub const COMMIT: Command = Command {
    name: c"cguard.bf.commit",
    summary: "Declares a filter or its rebuild complete, so that it gates.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY, TOKEN.optional()]),
    run: commit,
};

fn rebuild(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, size) = (args.next("key")?, args.optional(parse_size)?);
    args.end()?;
    let sized = |plan: Plan| {
        size.map_or(plan, |(error_rate, capacity)| Plan { error_rate, capacity, ..plan })
    };
    let (now, lineage, token) = (call.now(), call.server.lineage(), call.new_token());
    let mut memory = Memory::of(call.server);
    let mut key = call.server.write(name);
    let next = match key.get::<Filter>()? {
        Some(filter) if filter.rebuild_state(now, lineage) == RebuildState::Running => {
            call.reply.integer(0);
            return Ok(());
        }
        Some(filter) => {
            memory.freeing = filter.rebuild_bytes();
            Some(Generation::new(sized(filter.rebuild_plan()), &mut memory)?)
        }
        None => None,
    };
    let filter =
        key.get_or_put(|| Filter::new(sized(default_plan()), Progress::Partial, &mut memory))?;
    filter.begin_rebuild(next, token, now + config::REBUILD_LEASE.millis(), lineage);
    let effect = outline(Kind::Rebuild, filter);
    key.commit(&[effect], None);
    call.reply.count(token.get());
    Ok(())
}

fn commit(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token) = (args.next("key")?, args.optional(Args::token)?);
    args.end()?;
    let lineage = call.server.lineage();
    let mut key = call.server.write(name);
    let filter = key.get_mut::<Filter>()?.ok_or_else(|| {
        Error::new("not found: the filter was never created, or was deleted or evicted; rebuild it")
    })?;
    match token {
        Some(token) => filter.commit_rebuild(token, lineage)?,
        None => filter.commit(lineage)?,
    }
    let effect = outline(Kind::Commit, filter);
    key.commit(&[effect], None);
    call.reply.ok();
    Ok(())
}

/// `UNLOCK` and `EXTEND` on a filter.
pub fn change_lease(call: &mut Call, name: Str, token: Token, change: Change) -> Result<bool> {
    let (now, lineage) = (call.now(), call.server.lineage());
    let mut key = call.server.write(name);
    let Some(filter) = key.get_mut::<Filter>()? else { return Ok(false) };
    let changed = match change {
        Change::Release => filter.abandon_rebuild(token),
        Change::Extend(lease) => {
            let until = now + lease.unwrap_or_else(|| config::REBUILD_LEASE.millis());
            filter.extend_rebuild(token, until, lineage)
        }
    };
    if changed {
        let effect = outline(Kind::Rebuild, filter);
        key.commit(&[effect], None);
    }
    Ok(changed)
}
