//! `BF.REBUILD`, `BF.FEED` and `BF.COMMIT`, and a rebuild's lease.

use super::create::{CAPACITY, ERROR_RATE, Memory, Origin, default_plan, free, parse_size};
use super::effects::{Effects, outline};
use super::lookup::{ITEM, PER_ITEM};
use crate::commands::args::{Args, TOKEN, options};
use crate::config;
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::filter::{BATCH, Filter, Generation, Hash, Plan, Progress, RebuildState};
use crate::model::token::{Change, Token};
use crate::server::{
    Access, Arg, ArgKind, Call, Command, Keys, Role, Str, Syntax, census, prefetch,
};

options!(Opt: Current);

pub const REBUILD: Command = Command {
    name: c"cguard.bf.rebuild",
    summary: "Opens a filter's next generation, and returns the token that commits it.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::ReadWrite),
    syntax: Opt::syntax(&[
        Arg::KEY,
        Arg::new("size", ArgKind::Block(&[ERROR_RATE, CAPACITY])).optional(),
        Arg::flag("current", "CURRENT").optional(),
    ]),
    run: rebuild,
};

pub const FEED: Command = Command {
    name: c"cguard.bf.feed",
    summary: "Gives a rebuild its ids, and tells whether they replace the filter's or join them.",
    complexity: PER_ITEM,
    syntax: Syntax::plain(&[Arg::KEY, TOKEN, ITEM.multiple().optional()]),
    run: feed,
    ..COMMIT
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
    let (name, mut current) = (args.next("key")?, false);
    let size = if args.next_is("CURRENT") { None } else { args.optional(parse_size)? };
    while let Some(Opt::Current) = args.option()? {
        current = true;
    }
    let sized = |plan: Plan| {
        size.map_or(plan, |(error_rate, capacity)| Plan { error_rate, capacity, ..plan })
    };
    let (now, lineage, token) = (call.now(), call.server.lineage(), call.new_token());
    let (mut memory, origin) = (Memory::of(call.server), Origin::of(call.server, name));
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
        key.get_or_put(|| origin.create(sized(default_plan()), Progress::Partial, &mut memory))?;
    let until = now + config::REBUILD_LEASE.millis();
    let carried = filter.begin_rebuild(next, current, token, until, lineage);
    let mut effects = Effects::new(Kind::Feed, carried.len());
    effects.outline(Kind::Rebuild, filter);
    // If they do not fit, the rebuild is void, and its next step says why.
    let _ = fill(filter, &carried, &mut Memory { freeing: 0, ..memory }, &mut effects);
    effects.commit(key);
    call.reply.count(token.get());
    Ok(())
}

fn not_found() -> Error {
    Error::new("not found: the filter was never created, or was deleted or evicted; rebuild it")
}

fn feed(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token, items) = (args.next("key")?, args.token()?, args.rest());
    let may_grow = |filter: &Filter| filter.feed_may_grow(items.iter().map(|item| item.bytes()));
    let grows = call.server.peek(name).get::<Filter>()?.is_some_and(may_grow);
    let mut memory = if grows { Memory::of(call.server) } else { Memory::UNMEASURED };
    let lineage = call.server.lineage();
    let mut key = call.server.write(name);
    let filter = key.get_mut::<Filter>()?.ok_or_else(not_found)?;
    let admission = filter.admit_feed(token, lineage)?;
    let mut effects = Effects::new(Kind::Feed, items.len());
    if admission.first {
        effects.outline(Kind::Rebuild, filter);
    }
    let hashes = Vec::from_iter(items.iter().map(|item| filter.hash(item.bytes())));
    let merged = admission
        .merges
        .and_then(|merges| fill(filter, &hashes, &mut memory, &mut effects).map(|()| merges));
    effects.commit(key);
    call.reply.line(if merged? { "merge" } else { "replace" });
    Ok(())
}

/// Puts items into the rebuild's generation alone.
fn fill(
    filter: &mut Filter,
    items: &[Hash],
    memory: &mut Memory,
    effects: &mut Effects,
) -> Result<()> {
    for batch in items.chunks(BATCH) {
        filter.target().inspect(|target| target.warm(batch, prefetch));
        for &hash in batch {
            if filter.target().is_some_and(|target| target.lacks_room_for(hash)) {
                let grown = filter.grow_target(memory);
                effects.outline(if grown.is_ok() { Kind::Grow } else { Kind::Overflow }, filter);
                grown?;
            }
            if filter.feed(hash) {
                effects.item(hash);
            }
        }
    }
    Ok(())
}

fn commit(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token) = (args.next("key")?, args.optional(Args::token)?);
    args.end()?;
    let (lineage, db) = (call.server.lineage(), call.server.db());
    let mut key = call.server.write(name);
    let filter = key.get_mut::<Filter>()?.ok_or_else(not_found)?;
    match token {
        Some(token) => discard(filter.commit_rebuild(token, lineage)?),
        None => filter.commit(lineage)?,
    }
    census::enrol(filter, db, name);
    let effect = outline(Kind::Commit, filter);
    key.commit(&[effect], None);
    call.reply.ok();
    Ok(())
}

fn discard(generation: Option<Generation>) {
    let bytes = generation.as_ref().map_or(0, Generation::bytes);
    free(generation, bytes);
}

/// `UNLOCK` and `EXTEND` on a filter.
pub fn change_lease(call: &mut Call, name: Str, token: Token, change: Change) -> Result<bool> {
    let (now, lineage) = (call.now(), call.server.lineage());
    let mut key = call.server.write(name);
    let Some(filter) = key.get_mut::<Filter>()? else { return Ok(false) };
    let changed = match change {
        Change::Release => filter.abandon_rebuild(token).map(discard).is_some(),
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
