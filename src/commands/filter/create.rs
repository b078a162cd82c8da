//! `BF.RESERVE`, and what every command needs that creates a filter or a layer.

use std::hash::{BuildHasher, RandomState};

use super::effects::outline;
use crate::commands::args::{Args, Word, options};
use crate::config;
use crate::error::{Error, Result};
use crate::model::effect::Kind;
use crate::model::filter::{Filter, MAX_EXPANSION, Plan, Progress, Supply};
use crate::model::number;
use crate::model::room::Room;
use crate::model::trust::Lineage;
use crate::server::{Access, Arg, ArgKind, Call, Command, Keys, Packed, Role, Server, Str, census};

pub const ERROR_RATE: Arg = Arg::new("error_rate", ArgKind::Decimal);
pub const CAPACITY: Arg = Arg::integer("capacity");
pub const EXPANSION: Arg = Arg::integer("n").after("EXPANSION").optional();
pub const NONSCALING: Arg = Arg::flag("nonscaling", "NONSCALING").optional();

options!(Opt: Expansion, NonScaling);

pub const RESERVE: Command = Command {
    name: c"cguard.bf.reserve",
    summary: "Creates an empty filter.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[Arg::KEY, ERROR_RATE, CAPACITY, EXPANSION, NONSCALING]),
    run: reserve,
};

/// The server's memory, and what of it the new layer's command is about to free.
pub struct Memory {
    pub room: Room,
    pub freeing: u64,
}

impl Memory {
    /// For a command that is known to need no new layer.
    pub const UNMEASURED: Self = Self { room: Room::UNLIMITED, freeing: 0 };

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

/// Drops a generation or a filter. Giving a large one's pages back would stall the server.
pub fn free<T: Send + 'static>(old: T, bytes: u64) {
    const LARGE: u64 = 4 << 20;
    if bytes >= LARGE {
        // If no thread can be started, it is dropped here.
        let _ = std::thread::Builder::new().name("cguard-free".into()).spawn(|| drop(old));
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
    Ok((parse_error_rate(args, "error_rate")?, parse_capacity(args, "capacity")?))
}

pub fn parse_error_rate<'a, W: Word<'a>>(args: &mut Args<'a, W>, name: &str) -> Result<f64> {
    number::error_rate(name, args.next(name)?.bytes())
}

pub fn parse_capacity<'a, W: Word<'a>>(args: &mut Args<'a, W>, name: &str) -> Result<u64> {
    args.integer(name, 1..=i64::MAX as u64)
}

pub fn parse_expansion(args: &mut Args) -> Result<u32> {
    Ok(args.integer("EXPANSION", 0..=MAX_EXPANSION.into())? as u32)
}

/// The key that a filter may be created in. It is gathered before that key is opened.
pub struct Origin<'a> {
    name: Str<'a>,
    db: i32,
    lineage: Lineage,
}

impl<'a> Origin<'a> {
    pub fn of(server: &Server, name: Str<'a>) -> Self {
        Self { name, db: server.db(), lineage: server.lineage() }
    }

    pub fn create(&self, plan: Plan, progress: Progress, memory: &mut Memory) -> Result<Filter> {
        let mut filter = Filter::new(plan, progress, self.lineage, memory)?;
        if census::was_evicted(self.name) {
            filter.note_lost_adds();
        }
        census::enrol(&filter, self.db, self.name);
        Ok(filter)
    }
}

fn reserve(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, (error_rate, capacity)) = (args.next("key")?, parse_size(&mut args)?);
    let (mut expansion, mut scaling) = (None, true);
    while let Some(option) = args.option()? {
        match option {
            Opt::Expansion => expansion = Some(parse_expansion(&mut args)?),
            Opt::NonScaling => scaling = false,
        }
    }
    let expansion = match (expansion, scaling) {
        (Some(1..), false) => return Err(Error::new("give only one of EXPANSION and NONSCALING")),
        (_, false) => 0,
        (given, true) => given.unwrap_or(default_plan().expansion),
    };
    let (mut memory, origin) = (Memory::of(call.server), Origin::of(call.server, name));
    let mut key = call.server.write(name);
    if key.get::<Filter>()?.is_some() {
        return Err(Error::new("item exists"));
    }
    let filter =
        origin.create(Plan { error_rate, capacity, expansion }, Progress::Loading, &mut memory)?;
    let effect = outline(Kind::Reserve, &filter);
    key.put(Packed::new(filter, &[])?);
    key.commit(&[effect], None);
    call.reply.ok();
    Ok(())
}
