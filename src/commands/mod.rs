//! The commands. Each has its declaration, parser and handler side by side.

mod apply;
mod args;
mod crowding;
mod filter;
mod gate;
mod grant;
mod health;
mod hotkeys;
mod info;
mod inspect;
mod invalidate;
mod lock;
mod mget;
mod permits;
pub mod protect;
mod ratelimit;
mod read;
mod sweep;
mod tags;
mod write;

pub use info::info;

use crate::server::{Registered, Server, command_table};

pub fn tick(server: &mut Server) {
    let now = std::time::Instant::now();
    hotkeys::tick(now);
    protect::tick(server);
    health::tick(server, now);
    sweep::tick(server);
}

pub const TABLE: &[Registered] = command_table![
    read::GET,
    read::GET_RO,
    read::FETCH,
    mget::MGET,
    write::SETJ,
    write::SET,
    write::SETNULL,
    grant::FAIL,
    invalidate::INVALIDATE,
    invalidate::DISCARD,
    tags::INVALIDATE,
    inspect::INSPECT,
    lock::LOCK,
    permits::ACQUIRE,
    grant::UNLOCK,
    grant::EXTEND,
    filter::create::RESERVE,
    filter::add::ADD,
    filter::add::MADD,
    filter::add::INSERT,
    filter::lookup::EXISTS,
    filter::lookup::MEXISTS,
    gate::CHECK,
    filter::info::CARD,
    filter::info::INFO,
    filter::rebuild::REBUILD,
    filter::rebuild::FEED,
    filter::rebuild::COMMIT,
    ratelimit::RATELIMIT,
    hotkeys::HOTKEYS,
    health::HEALTH,
    protect::report::PROTECTED,
    protect::read::GET,
    protect::read::MGET,
    protect::read::EXISTS,
    protect::write::SET,
    protect::write::SETEX,
    protect::write::PSETEX,
    protect::write::SETNX,
    protect::write::MSET,
    protect::write::DEL,
    protect::write::UNLINK,
    apply::APPLY,
    tags::APPLY,
    apply::PROBE,
];

/// Runs each parser that needs no server over the same words.
#[cfg(any(test, fuzzing))]
pub fn parse_options(words: &[&[u8]]) -> [crate::error::Result<()>; 5] {
    let args = |command: &'static crate::server::Command| args::Args::new(&command.syntax, words);
    [
        read::Options::default().parse(&mut args(&read::GET), 1),
        read::Options::default().parse(&mut args(&mget::MGET), 2),
        write::Options::parse(&mut args(&write::SET)).map(drop),
        ratelimit::parse_rate(&mut args(&ratelimit::RATELIMIT)).map(drop),
        filter::create::parse_size(&mut args(&filter::create::RESERVE)).map(drop),
    ]
}
