//! `HEALTH`: gathers the facts that the report judges.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::args::{Args, options};
use super::hotkeys::HOTKEYS;
use super::{gate, protect};
use crate::error::Result;
use crate::model::health::{Facts, Report, SLOW_MS, Traffic, WINDOW_SECONDS};
use crate::model::room::Eviction;
use crate::model::verdict::Verdict;
use crate::server::{self, Arg, Call, Command, Server, census, lock};
use crate::{config, stats};

options!(Opt: Json);

pub const HEALTH: Command = Command {
    name: c"cguard.health",
    summary: "Reports on the last minute, with what to do about each finding.",
    complexity: "O(N) in the length of the slow log",
    syntax: Opt::syntax(&[Arg::flag("json", "JSON").optional()]),
    run: health,
    ..HOTKEYS
};

/// The counters as they stood each second of the window, oldest first.
static HISTORY: Mutex<VecDeque<(Instant, Traffic)>> = Mutex::new(VecDeque::new());

const FILTERS_NAMED: usize = 3;

pub fn tick(server: &mut Server, now: Instant) {
    let mut history = lock(&HISTORY);
    match history.back() {
        // Everything since the start is in the first window, even what came before the first tick.
        None => history.push_back((now, Traffic::default())),
        Some(&(last, _)) if now - last >= Duration::from_secs(1) => {
            history.push_back((now, traffic(server)));
            census::forget_freed();
        }
        Some(_) => {}
    }
    while history.len() > 1 && now - history[0].0 > Duration::from_secs(WINDOW_SECONDS) {
        history.pop_front();
    }
}

fn traffic(server: &mut Server) -> Traffic {
    let [counts, errors] = [c"stats", c"errorstats"].map(|name| server.section(name));
    let refusals = errors.text(c"errorstat_OOM");
    let total =
        |verdicts: &[Verdict]| verdicts.iter().map(|&verdict| stats::verdict(verdict).get()).sum();
    Traffic {
        reads: total(&Verdict::ALL),
        served: total(&[Verdict::Hit, Verdict::Stale, Verdict::Negative, Verdict::Filtered]),
        loads: stats::LEASES_GRANTED.get(),
        shed: total(&[Verdict::Shed]),
        locks: stats::LOCKS_GRANTED.get(),
        gate_bypasses: stats::GATE_BYPASSES.get(),
        keyspace_hits: counts.number(c"keyspace_hits"),
        keyspace_misses: counts.number(c"keyspace_misses"),
        evictions: counts.number(c"evicted_keys"),
        refusals: refusals.trim_start_matches("count=").parse().unwrap_or(0),
    }
}

fn health(call: &mut Call) -> Result<()> {
    let (mut args, mut json) = (Args::of(call), false);
    while let Some(Opt::Json) = args.option()? {
        json = true;
    }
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

fn gather(call: &mut Call) -> Facts {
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
    let eviction = call.server.memory().map(|memory| memory.eviction);
    Facts {
        seconds: began.elapsed().as_secs_f64(),
        traffic: traffic(call.server).since(earlier),
        max_loads: config::HEALTH_MAX_LOADS.get(),
        used_memory: memory.number(c"used_memory"),
        maxmemory: memory.number(c"maxmemory"),
        eviction_policy: memory.text(c"maxmemory_policy"),
        share_of_keys_with_ttl: match eviction {
            Some(Eviction::Volatile) => call.server.share_of_keys_with_ttl(),
            Some(Eviction::None | Eviction::AllKeys) | None => 0.0,
        },
        not_gating: census::not_gating(FILTERS_NAMED),
        filters: server::filters_in_memory(),
        protection: protect::report::health(call.now()),
        bypassed_filter: gate::last_bypassed(),
        clients: clients.number(c"connected_clients"),
        max_clients: clients.number(c"maxclients"),
        failed_writes: failed_writes.map(|(_, what)| what).collect(),
        slow_commands,
    }
}
