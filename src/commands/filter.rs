//! `BF.RESERVE`, and adding and looking up items.

use std::hash::{BuildHasher, RandomState};

use super::args::{Args, Word, options};
use crate::config;
use crate::error::{Error, Result};
use crate::model::effect::{Effect, Kind};
use crate::model::filter::{BATCH, Batch, Filter, Hash, MAX_EXPANSION, Plan, Progress, Supply};
use crate::model::number;
use crate::model::room::Room;
use crate::model::stored::Stored;
use crate::server::{
    Access, Arg, ArgKind, Call, Command, Keys, Packed, Reply, Role, Server, Str, Syntax, prefetch,
};

pub const ITEM: Arg = Arg::text("item");
pub const ERROR_RATE: Arg = Arg::new("error_rate", ArgKind::Decimal);
pub const CAPACITY: Arg = Arg::integer("capacity");
pub const PER_ITEM: &str = "O(N) in the number of items";

options!(Opt: Expansion, NonScaling);

pub const RESERVE: Command = Command {
    name: c"cguard.bf.reserve",
    summary: "Creates an empty filter.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[
        Arg::KEY,
        ERROR_RATE,
        CAPACITY,
        Arg::integer("n").after("EXPANSION").optional(),
        Arg::flag("nonscaling", "NONSCALING").optional(),
    ]),
    run: reserve,
};

/// Not `Role::Store`: a filter must see every add that it cannot take, so that it stops gating.
pub const ADD: Command = Command {
    name: c"cguard.bf.add",
    summary: "Adds an item to a filter.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY, ITEM]),
    run: |call| add(call, |_, _| {}),
};

pub const MADD: Command = Command {
    name: c"cguard.bf.madd",
    summary: "Adds items to a filter.",
    complexity: PER_ITEM,
    syntax: Syntax::plain(&[Arg::KEY, ITEM.multiple()]),
    run: |call| add(call, |reply, len| reply.array(len)),
    ..ADD
};

pub const EXISTS: Command = Command {
    name: c"cguard.bf.exists",
    summary: "Tells whether a filter may hold an item.",
    complexity: "O(1)",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    syntax: Syntax::plain(&[Arg::KEY, ITEM]),
    run: |call| exists(call, |_, _| {}),
};

pub const MEXISTS: Command = Command {
    name: c"cguard.bf.mexists",
    summary: "Tells whether a filter may hold each item.",
    complexity: PER_ITEM,
    syntax: Syntax::plain(&[Arg::KEY, ITEM.multiple()]),
    run: |call| exists(call, |reply, len| reply.array(len)),
    ..EXISTS
};

/// The server's memory, and what of it the new layer's command is about to free.
pub struct Memory {
    pub room: Room,
    pub freeing: u64,
}

impl Memory {
    /// Measures it, which cannot be done while a key is open.
    pub fn of(server: &mut Server) -> Self {
        Self { room: server.room(), freeing: 0 }
    }
}

impl Supply for Memory {
    fn permit(&mut self, held: u64, more: u64) -> Result<()> {
        let (needed, cap) = (held.saturating_add(more), config::FILTER_MAX_BYTES.get());
        if needed > cap {
            return Err(Error::new(format_args!(
                "the filter would take {needed} bytes, over the cap cguard.filter-max-bytes ({cap})"
            )));
        }
        self.room.take(more.saturating_sub(self.freeing))
    }

    /// Seeded by the system, so that nobody can work out which made-up ids will pass.
    fn random(&mut self) -> u64 {
        RandomState::new().hash_one(())
    }
}

pub fn default_plan() -> Plan {
    Plan {
        error_rate: config::FILTER_ERROR_RATE.decimal(),
        capacity: config::FILTER_CAPACITY.get(),
        expansion: config::FILTER_EXPANSION.get() as u32,
    }
}

pub fn parse_size<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<(f64, u64)> {
    let error_rate = number::error_rate("error_rate", args.next("error_rate")?.bytes())?;
    Ok((error_rate, args.integer("capacity", 1..=i64::MAX as u64)?))
}

/// The effect of any change but an add.
pub fn outline(kind: Kind, filter: &Filter) -> Effect {
    Effect::new(kind, None, |out| filter.encode(out))
}

fn reserve(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, (error_rate, capacity)) = (args.next("key")?, parse_size(&mut args)?);
    let (mut expansion, mut scaling) = (None, true);
    while let Some(option) = args.option()? {
        match option {
            Opt::Expansion => {
                expansion = Some(args.integer("EXPANSION", 0..=MAX_EXPANSION.into())? as u32)
            }
            Opt::NonScaling => scaling = false,
        }
    }
    let expansion = match (expansion, scaling) {
        (Some(1..), false) => return Err(Error::new("give only one of EXPANSION and NONSCALING")),
        (_, false) => 0,
        (given, true) => given.unwrap_or(default_plan().expansion),
    };
    let mut memory = Memory::of(call.server);
    let mut key = call.server.write(name);
    if key.get::<Filter>()?.is_some() {
        return Err(Error::new("item exists"));
    }
    let filter =
        Filter::new(Plan { error_rate, capacity, expansion }, Progress::Loading, &mut memory)?;
    let effect = outline(Kind::Reserve, &filter);
    key.put(Packed::new(filter, &[])?);
    key.commit(&[effect], None);
    call.reply.ok();
    Ok(())
}

#[inline]
fn hash_into(batch: &mut Batch, filter: &Filter, items: &[Str]) {
    batch.clear();
    items.iter().for_each(|item| batch.push(filter.hash(item.bytes())));
}

/// Replies 1 or 0 for each item.
#[inline]
pub fn reply_contains(reply: Reply, filter: &Filter, items: &[Str]) {
    let mut batch = Batch::new();
    for items in items.chunks(BATCH) {
        hash_into(&mut batch, filter, items);
        let strangers = filter.strangers(&batch, prefetch);
        (0..items.len()).for_each(|index| reply.integer(!strangers.has(index)));
    }
}

/// `begin` starts a reply of so many answers.
#[inline]
fn exists(call: &mut Call, begin: impl FnOnce(Reply, usize)) -> Result<()> {
    let (key, items) = (call.server.read(call.args[1]), &call.args[2..]);
    let filter = key.get::<Filter>()?;
    begin(call.reply, items.len());
    match filter {
        Some(filter) => reply_contains(call.reply, filter, items),
        None => items.iter().for_each(|_| call.reply.integer(0)),
    }
    Ok(())
}

#[inline]
fn add(call: &mut Call, begin: impl FnOnce(Reply, usize)) -> Result<()> {
    let (name, items) = (call.args[1], &call.args[2..]);
    let (mut key, mut memory) =
        (call.server.write(name), Memory { room: Room::UNLIMITED, freeing: 0 });
    if key.get::<Filter>()?.is_none_or(|filter| filter.may_grow(items.iter().map(|it| it.bytes())))
    {
        drop(key);
        memory = Memory::of(call.server);
        key = call.server.write(name);
    }
    let created = !key.exists();
    let filter = key.get_or_put(|| Filter::new(default_plan(), Progress::Partial, &mut memory))?;
    let mut effects = Vec::from_iter(created.then(|| outline(Kind::Reserve, filter)));
    let mut answers = Vec::with_capacity(items.len());
    let (mut batch, mut refusal) = (Batch::new(), None);
    // These have set bits that no effect tells of yet.
    let mut unsent = Vec::with_capacity(items.len());
    'items: for some in items.chunks(BATCH) {
        hash_into(&mut batch, filter, some);
        filter.warm_for_adds(&batch, prefetch);
        for &hash in &batch {
            if filter.lacks_room_for(hash) {
                let room = filter.make_room(hash, &mut memory);
                if room.grew || room.overflowed {
                    let kind = if room.overflowed { Kind::Overflow } else { Kind::Grow };
                    effects.extend(effect_of(&mut unsent));
                    effects.push(outline(kind, filter));
                }
                refusal = room.refusal;
                if refusal.is_some() {
                    break 'items;
                }
            }
            let added = filter.add(hash);
            if added.changed {
                unsent.push(hash);
            }
            answers.push(added.new);
        }
    }
    if items.len() == 1 && effects.is_empty() && !unsent.is_empty() {
        // Nothing was decided, so the command is its own effect. Only for one item is that cheaper.
        key.commit_verbatim(Kind::Add.event(), None);
    } else {
        effects.extend(effect_of(&mut unsent));
        if !effects.is_empty() {
            key.commit(&effects, None);
        }
    }
    begin(call.reply, answers.len() + usize::from(refusal.is_some()));
    answers.into_iter().for_each(|new| call.reply.integer(new));
    refusal.inspect(|error| call.reply.error(error));
    Ok(())
}

fn effect_of(added: &mut Vec<Hash>) -> Option<Effect> {
    (!added.is_empty()).then(|| {
        Effect::new(Kind::Add, None, |out| added.drain(..).for_each(|hash| hash.encode(out)))
    })
}
