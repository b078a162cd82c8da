//! `HOTKEYS`, and the sampling of reads that feeds it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use super::args::{Args, options};
use crate::error::Result;
use crate::model::hotkeys::{HotKeys, MAX_COUNT};
use crate::server::{Arg, Call, Command, Keys, Role, Str, lock};

options!(Opt: Count);

pub const HOTKEYS: Command = Command {
    name: c"cguard.hotkeys",
    summary: "Lists the most read keys, with their reads per second.",
    complexity: "O(N) in the fixed number of keys tracked",
    role: Role::Admin,
    keys: Keys::None,
    syntax: Opt::syntax(&[Arg::integer("n").after("COUNT").optional()]),
    run: hotkeys,
};

static HOT: LazyLock<Mutex<HotKeys>> =
    LazyLock::new(|| Mutex::new(HotKeys::new(Instant::now(), fastrand::u64(..))));
static READS_TO_SKIP: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn note_read(key: Str) {
    let skip = READS_TO_SKIP.load(Relaxed).checked_sub(1);
    READS_TO_SKIP.store(skip.unwrap_or_else(|| sample(key)), Relaxed);
}

#[cold]
fn sample(key: Str) -> u32 {
    lock(&HOT).sample(key.bytes(), Instant::now, fastrand::u64(..))
}

pub fn tick(now: Instant) {
    if let Some(skip) = lock(&HOT).tick(now, fastrand::u64(..)) {
        READS_TO_SKIP.store(skip, Relaxed);
    }
}

fn hotkeys(call: &mut Call) -> Result<()> {
    let (mut args, mut count) = (Args::of(call), 10);
    while let Some(Opt::Count) = args.option()? {
        count = args.integer("COUNT", 1..=MAX_COUNT as u64)? as usize;
    }
    let top = lock(&HOT).top(Instant::now(), count);
    call.reply.array(top.len());
    for (name, rate) in top {
        call.reply.array(2);
        call.reply.bytes(&name);
        call.reply.count(rate);
    }
    Ok(())
}
