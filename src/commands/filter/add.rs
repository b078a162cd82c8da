//! `BF.ADD`, `BF.MADD` and `BF.INSERT`.

use super::create::{self, CAPACITY, ERROR_RATE, EXPANSION, Memory, NONSCALING, default_plan};
use super::effects::Effects;
use super::lookup::{ITEM, PER_ITEM, hash_into};
use crate::commands::args::{Args, options};
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::filter::{BATCH, Batch, Filter, Plan, Progress};
use crate::server::{Access, Arg, Call, Command, Keys, Reply, Role, Str, Syntax, prefetch};

/// Not `Role::Store`: a filter must see every add that it cannot take, so that it stops gating.
pub const ADD: Command = Command {
    name: c"cguard.bf.add",
    summary: "Adds an item to a filter.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY, ITEM]),
    run: |call| add(call, &call.args[2..], || Ok(default_plan()), |_, _| {}),
};

pub const MADD: Command = Command {
    name: c"cguard.bf.madd",
    summary: "Adds items to a filter.",
    complexity: PER_ITEM,
    syntax: Syntax::plain(&[Arg::KEY, ITEM.multiple()]),
    run: |call| add(call, &call.args[2..], || Ok(default_plan()), |reply, len| reply.array(len)),
    ..ADD
};

options!(Opt: Capacity, Error, Expansion, NoCreate, NonScaling, Items);

pub const INSERT: Command = Command {
    name: c"cguard.bf.insert",
    summary: "Adds items to a filter, which it creates as asked if it is missing.",
    syntax: Opt::syntax(&[
        Arg::KEY,
        CAPACITY.after("CAPACITY").optional(),
        ERROR_RATE.after("ERROR").optional(),
        EXPANSION,
        Arg::flag("nocreate", "NOCREATE").optional(),
        NONSCALING,
        ITEM.after("ITEMS").multiple(),
    ]),
    run: insert,
    ..MADD
};

fn insert(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    args.next("key")?;
    let (mut plan, mut creates, mut scales) = (default_plan(), true, true);
    while let Some(option) = args.option()? {
        match option {
            Opt::Capacity => plan.capacity = create::parse_capacity(&mut args, "CAPACITY")?,
            Opt::Error => plan.error_rate = create::parse_error_rate(&mut args, "ERROR")?,
            Opt::Expansion => plan.expansion = create::parse_expansion(&mut args)?,
            Opt::NoCreate => creates = false,
            Opt::NonScaling => scales = false,
            Opt::Items => break,
        }
    }
    if args.rest().is_empty() {
        return Err(Error::new("wrong number of arguments: ITEMS and an item must come last"));
    }
    let plan = Plan { expansion: if scales { plan.expansion } else { 0 }, ..plan };
    let plan = || creates.then_some(plan).ok_or_else(|| Error::new("not found"));
    add(call, args.rest(), plan, |reply, len| reply.array(len))
}

/// `plan` is for a missing key, and `begin` starts a reply of so many answers.
#[inline]
fn add(
    call: &mut Call,
    items: &[Str],
    plan: impl FnOnce() -> Result<Plan>,
    begin: impl FnOnce(Reply, usize),
) -> Result<()> {
    let name = call.args[1];
    let (mut key, mut memory, mut origin) = (call.server.write(name), Memory::UNMEASURED, None);
    if key.get::<Filter>()?.is_none_or(|filter| filter.may_grow(items.iter().map(|it| it.bytes())))
    {
        drop(key);
        (memory, origin) = (Memory::of(call.server), Some(create::Origin::of(call.server, name)));
        key = call.server.write(name);
    }
    let mut effects = Effects::new(Kind::Add, items.len());
    if let Some(origin) = origin.filter(|_| !key.exists()) {
        let filter = key.get_or_put(|| origin.create(plan()?, Progress::Partial, &mut memory))?;
        effects.outline(Kind::Reserve, filter);
    }
    let filter = key.get_mut::<Filter>()?.ok_or_else(Error::wrong_type)?;
    let mut answers = Vec::with_capacity(items.len());
    let (mut batch, mut refusal) = (Batch::new(), None);
    for some in items.chunks(BATCH) {
        hash_into(&mut batch, filter, some);
        filter.warm_for_adds(&batch, prefetch);
        for &hash in &batch {
            if refusal.is_none() && filter.lacks_room_for(hash) {
                let room = filter.make_room(hash, &mut memory);
                if room.grew || room.overflowed {
                    effects
                        .outline(if room.overflowed { Kind::Overflow } else { Kind::Grow }, filter);
                }
                refusal = room.refusal;
            }
            // After a refusal this sets no bit. It remembers the item, whose row exists all the same.
            let added = filter.add(hash);
            if added.changed {
                effects.item(hash);
            }
            if refusal.is_none() {
                answers.push(added.new);
            }
        }
    }
    if call.args.len() == 3 && refusal.is_none() && effects.is_one_item() {
        // Nothing was decided, so the command is its own effect. Only for one item is that cheaper.
        key.commit_verbatim(Kind::Add.event(), None);
    } else {
        effects.commit(key);
    }
    begin(call.reply, answers.len() + usize::from(refusal.is_some()));
    answers.into_iter().for_each(|new| call.reply.integer(new));
    refusal.inspect(|error| call.reply.error(error));
    Ok(())
}
