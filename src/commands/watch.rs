//! `INFO cguard`, `HOTKEYS` and `HEALTH`.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::args::Args;
use super::gate;
use crate::error::Result;
use crate::model::entry::Verdict;
use crate::model::health::{Facts, Report, SLOW_MS, Traffic, WINDOW_SECONDS};
use crate::model::hotkeys::{HotKeys, MAX_COUNT};
use crate::server::{self, Arg, Call, Command, Info, Keys, Role, Str, lock};
use crate::{config, stats};

pub const HOTKEYS: Command = Command {
    name: c"cguard.hotkeys",
    summary: "Lists the most read keys, with their reads per second.",
    complexity: "O(N) in the fixed number of keys tracked",
    role: Role::Admin,
    keys: Keys::None,
    args: &[Arg::integer("n").after("COUNT").optional()],
    run: hotkeys,
};

pub const HEALTH: Command = Command {
    name: c"cguard.health",
    summary: "Reports on the last minute, with what to do about each finding.",
    complexity: "O(N) in the length of the slow log",
    args: &[Arg::flag("json", "JSON").optional()],
    run: health,
    ..HOTKEYS
};

static HOT: LazyLock<Mutex<HotKeys>> =
    LazyLock::new(|| Mutex::new(HotKeys::new(Instant::now(), fastrand::u64(..))));
static READS_TO_SKIP: AtomicU32 = AtomicU32::new(0);
/// The counters as they stood each second of the window, oldest first.
static HISTORY: Mutex<VecDeque<(Instant, Traffic)>> = Mutex::new(VecDeque::new());

#[inline]
pub fn note_read(key: Str) {
    let skip = READS_TO_SKIP.load(Relaxed).checked_sub(1);
    READS_TO_SKIP.store(skip.unwrap_or_else(|| sample(key)), Relaxed);
}

#[cold]
fn sample(key: Str) -> u32 {
    lock(&HOT).sample(key.bytes(), Instant::now, fastrand::u64(..))
}

pub fn tick() {
    let now = Instant::now();
    if let Some(skip) = lock(&HOT).tick(now, fastrand::u64(..)) {
        READS_TO_SKIP.store(skip, Relaxed);
    }
    let mut history = lock(&HISTORY);
    match history.back() {
        // Everything since the start is in the first window, even what came before the first tick.
        None => history.push_back((now, Traffic::default())),
        Some(&(last, _)) if now - last >= Duration::from_secs(1) => {
            history.push_back((now, traffic()))
        }
        Some(_) => {}
    }
    while history.len() > 1 && now - history[0].0 > Duration::from_secs(WINDOW_SECONDS) {
        history.pop_front();
    }
}

fn traffic() -> Traffic {
    let total =
        |verdicts: &[Verdict]| verdicts.iter().map(|&verdict| stats::verdict(verdict).get()).sum();
    Traffic {
        reads: total(&Verdict::ALL),
        served: total(&[Verdict::Hit, Verdict::Stale, Verdict::Negative, Verdict::Filtered]),
        loads: stats::LEASES_GRANTED.get(),
        shed: total(&[Verdict::Shed]),
        locks: stats::LOCKS_GRANTED.get(),
        gate_bypasses: stats::GATE_BYPASSES.get(),
    }
}

pub fn info(info: &Info) {
    let field = |name: String, value| info.field(&CString::new(name).unwrap_or_default(), value);
    Verdict::ALL
        .into_iter()
        .for_each(|verdict| field(verdict.name().into(), stats::verdict(verdict).get()));
    stats::NAMED.iter().for_each(|(name, counter)| info.field(name, counter.get()));
    stats::load_histogram().for_each(|(bound, loads)| field(format!("load_ms_le_{bound}"), loads));
    info.field(c"waiters", server::waiters());
    info.field(c"waited_keys", server::waited_keys());
    info.field(c"filters", server::filters_in_memory());
}

fn hotkeys(call: &mut Call) -> Result<()> {
    let (mut args, mut count) = (Args::of(call), 10);
    while let Some(option) = args.option()? {
        count = args.integer(option, 1..=MAX_COUNT as u64)? as usize;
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

fn health(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let json = args.option()?.is_some();
    args.end()?;
    let report = Report::new(&gather(call));
    if json {
        call.reply.bytes(report.json().to_string().as_bytes());
    } else {
        let lines = report.lines();
        call.reply.array(lines.len());
        lines.iter().for_each(|line| call.reply.line(line));
    }
    Ok(())
}

fn gather(call: &Call) -> Facts {
    let (began, earlier) =
        lock(&HISTORY).front().copied().unwrap_or((Instant::now(), Traffic::default()));
    let [memory, clients, persistence] =
        [c"memory", c"clients", c"persistence"].map(|name| call.server.section(name));
    let writes = [
        (c"rdb_last_bgsave_status", "snapshot"),
        (c"aof_last_write_status", "AOF write"),
        (c"aof_last_bgrewrite_status", "AOF rewrite"),
    ];
    let failed_writes = writes.into_iter().filter(|(field, _)| persistence.text(field) == "err");
    let since = call.now() - WINDOW_SECONDS as i64 * 1000;
    let slow_commands = call.server.slow_log().map(|log| {
        let slow = log.into_iter().filter(|command| command.at >= since && command.took > SLOW_MS);
        slow.map(|command| (command.name, command.took)).collect()
    });
    Facts {
        seconds: began.elapsed().as_secs_f64(),
        traffic: traffic().since(earlier),
        max_loads: config::HEALTH_MAX_LOADS.get(),
        used_memory: memory.number(c"used_memory"),
        maxmemory: memory.number(c"maxmemory"),
        eviction_policy: memory.text(c"maxmemory_policy"),
        filters: server::filters_in_memory(),
        bypassed_filter: gate::last_bypassed(),
        clients: clients.number(c"connected_clients"),
        max_clients: clients.number(c"maxclients"),
        failed_writes: failed_writes.map(|(_, what)| what).collect(),
        slow_commands,
    }
}
