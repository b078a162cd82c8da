//! The commands. Each has its declaration, parser and handler side by side.

mod apply;
mod args;
mod filter;
mod filter_info;
mod gate;
mod health;
mod hotkeys;
mod info;
mod lock;
mod ratelimit;
mod read;
mod rebuild;
mod write;

pub use info::info;

use crate::server::{Command, CommandTable};

pub fn tick() {
    let now = std::time::Instant::now();
    hotkeys::tick(now);
    health::tick(now);
}

pub struct Table;

impl CommandTable for Table {
    const ALL: &'static [&'static Command] = &[
        &read::GET,
        &read::GET_RO,
        &read::MGET,
        &write::SETJ,
        &write::SET,
        &write::SETNULL,
        &write::FAIL,
        &write::INVALIDATE,
        &lock::LOCK,
        &lock::UNLOCK,
        &lock::EXTEND,
        &filter::RESERVE,
        &filter::ADD,
        &filter::MADD,
        &filter::EXISTS,
        &filter::MEXISTS,
        &gate::CHECK,
        &filter_info::CARD,
        &filter_info::INFO,
        &rebuild::REBUILD,
        &rebuild::COMMIT,
        &ratelimit::RATELIMIT,
        &hotkeys::HOTKEYS,
        &health::HEALTH,
        &apply::APPLY,
        &apply::PROBE,
    ];
}

/// Runs each parser that needs no server over the same words.
#[cfg(any(test, fuzzing))]
pub fn parse_options(words: &[&[u8]]) -> [crate::error::Result<()>; 5] {
    let args = |command: &Command| args::Args::new(command.args, words);
    [
        read::Options::parse(&mut args(&read::GET)).map(drop),
        read::Options::parse(&mut args(&read::MGET)).map(drop),
        write::Options::parse(&mut args(&write::SET)).map(drop),
        ratelimit::parse_rate(&mut args(&ratelimit::RATELIMIT)).map(drop),
        filter::parse_size(&mut args(&filter::RESERVE)).map(drop),
    ]
}
