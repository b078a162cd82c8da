//! Judges a minute of a server's life. Each finding comes with its figure and what to do.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use super::time::Millis;

pub const WINDOW_SECONDS: u64 = 60;
pub const SLOW_MS: Millis = 10;
/// Fewer reads than this say nothing about a hit ratio.
const ENOUGH_READS: u64 = 100;

/// Counts over the window.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub reads: u64,
    pub served: u64,
    pub loads: u64,
    pub shed: u64,
    pub locks: u64,
    pub gate_bypasses: u64,
}

impl Traffic {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            reads: self.reads - earlier.reads,
            served: self.served - earlier.served,
            loads: self.loads - earlier.loads,
            shed: self.shed - earlier.shed,
            locks: self.locks - earlier.locks,
            gate_bypasses: self.gate_bypasses - earlier.gate_bypasses,
        }
    }
}

/// Text in here is printable already.
#[derive(Debug, Default)]
pub struct Facts {
    pub seconds: f64,
    pub traffic: Traffic,
    pub max_loads: u64,
    pub used_memory: u64,
    pub maxmemory: u64,
    pub eviction_policy: String,
    pub filters: u64,
    pub bypassed_filter: String,
    pub clients: u64,
    pub max_clients: u64,
    pub failed_writes: Vec<&'static str>,
    /// Each slow command's name and length; `None` if the slow log cannot be read.
    pub slow_commands: Option<Vec<(String, Millis)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Ok,
    Warn,
    Critical,
}

impl Status {
    fn name(self) -> &'static str {
        ["ok", "warn", "critical"][self as usize]
    }

    fn warn_if(bad: bool) -> Self {
        if bad { Self::Warn } else { Self::Ok }
    }

    fn by_share(share: f64, warn: f64, critical: f64) -> Self {
        if share >= critical { Self::Critical } else { Self::warn_if(share >= warn) }
    }
}

struct Check {
    status: Status,
    value: Option<f64>,
    summary: String,
    advice: &'static str,
}

impl Check {
    fn new(status: Status, value: f64, summary: String, advice: &'static str) -> Self {
        Self { status, value: Some(value), summary, advice }
    }

    fn unmeasured(summary: impl Display) -> Self {
        Self { status: Status::Ok, value: None, summary: summary.to_string(), advice: "" }
    }

    fn advice(&self) -> Option<&str> {
        (self.status != Status::Ok).then_some(self.advice)
    }
}

fn hit_ratio(Facts { traffic, .. }: &Facts) -> Check {
    if traffic.reads < ENOUGH_READS {
        return Check::unmeasured(format_args!("{} reads, too few to judge", traffic.reads));
    }
    let ratio = traffic.served as f64 / traffic.reads as f64;
    Check::new(
        Status::warn_if(ratio <= 0.9),
        ratio,
        format!("{:.1}% of {} reads were answered from the cache", ratio * 100.0, traffic.reads),
        "Lengthen TTLs or add a STALE window; if ids are made up, add a FILTER.",
    )
}

fn origin_loads(facts: &Facts) -> Check {
    let Traffic { loads, shed, .. } = facts.traffic;
    let rate = loads as f64 / facts.seconds.max(1.0);
    Check::new(
        Status::warn_if(rate > facts.max_loads as f64 || shed > 0),
        rate,
        format!("{rate:.1} loads a second (limit {}), {shed} reads shed", facts.max_loads),
        "Warm the cache or spread TTLs; set BUDGET to what the origin can bear.",
    )
}

fn memory(&Facts { used_memory, maxmemory, .. }: &Facts) -> Check {
    let megabytes = |bytes| bytes as f64 / f64::from(1 << 20);
    if maxmemory == 0 {
        let used = megabytes(used_memory);
        return Check::unmeasured(format_args!("{used:.1} MB in use, maxmemory is not set"));
    }
    let share = used_memory as f64 / maxmemory as f64;
    let status = Status::by_share(share, 0.7, 0.8);
    Check::new(
        status,
        share,
        format!("{:.0}% of maxmemory ({:.1} MB) in use", share * 100.0, megabytes(maxmemory)),
        match status {
            Status::Critical => "Grow now: raise maxmemory or add a shard.",
            _ => "Plan to raise maxmemory, or shorten TTLs and stale windows.",
        },
    )
}

fn slow_commands(facts: &Facts) -> Check {
    let Some(slow) = &facts.slow_commands else {
        return Check::unmeasured("SLOWLOG is not available");
    };
    let slowest = slow.iter().max_by_key(|(_, took)| took);
    let detail = slowest.map(|(name, took)| format!("; the slowest was {name}, {took} ms"));
    Check::new(
        Status::warn_if(!slow.is_empty()),
        slow.len() as f64,
        format!("{} over {SLOW_MS} ms{}", slow.len(), detail.unwrap_or_default()),
        "See SLOWLOG GET: every client waits while one of these runs.",
    )
}

fn eviction_policy(facts: &Facts) -> Check {
    let policy = &facts.eviction_policy;
    let evicts = facts.maxmemory > 0 && policy != "noeviction";
    let locks = evicts && facts.traffic.locks > 0;
    let filters = evicts && policy.starts_with("allkeys") && facts.filters > 0;
    let (victims, advice) = match (locks, filters) {
        (false, false) => ("no lock or filter in use", ""),
        (false, true) => ("filters", "Use volatile-lru or volatile-lfu, which spare filters."),
        (true, _) => (
            if filters { "locks and filters" } else { "locks" },
            "Keep locks on a server with noeviction, or check their fencing tokens.",
        ),
    };
    let summary = format!("{policy} can evict {victims}");
    Check { status: Status::warn_if(locks || filters), value: None, summary, advice }
}

fn connections(&Facts { clients, max_clients, .. }: &Facts) -> Check {
    let share = clients as f64 / max_clients.max(1) as f64;
    Check::new(
        Status::by_share(share, 0.8, 0.95),
        share,
        format!("{clients} of {max_clients} in use"),
        "Raise maxclients, or shrink the clients' pools.",
    )
}

fn persistence(Facts { failed_writes, .. }: &Facts) -> Check {
    let (status, summary) = match failed_writes.is_empty() {
        true => (Status::Ok, "no failed write".into()),
        false => (Status::Critical, format!("failed: the last {}", failed_writes.join(", "))),
    };
    let advice =
        "Check the disk and the server's log: CGUARD.GET may be refused until it is fixed.";
    Check::new(status, failed_writes.len() as f64, summary, advice)
}

fn filters(facts: &Facts) -> Check {
    let passed = facts.traffic.gate_bypasses;
    let summary = match passed {
        0 => "none was asked while not gating".into(),
        _ => format!("{passed} items let through, lately by {}", facts.bypassed_filter),
    };
    let advice = "See CGUARD.BF.INFO, then top the filter up and commit it, or rebuild it.";
    Check::new(Status::warn_if(passed > 0), passed as f64, summary, advice)
}

pub struct Report([(&'static str, Check); 8]);

impl Report {
    pub fn new(facts: &Facts) -> Self {
        Self([
            ("hit_ratio", hit_ratio(facts)),
            ("origin_loads", origin_loads(facts)),
            ("memory", memory(facts)),
            ("slow_commands", slow_commands(facts)),
            ("eviction_policy", eviction_policy(facts)),
            ("connections", connections(facts)),
            ("persistence", persistence(facts)),
            ("filters", filters(facts)),
        ])
    }

    fn status(&self) -> Status {
        self.0.iter().map(|(_, check)| check.status).max().unwrap_or(Status::Ok)
    }

    pub fn json(&self) -> Value {
        let checks = self.0.iter().map(|(name, check)| {
            json!({
                "name": name,
                "status": check.status.name(),
                "value": check.value,
                "summary": check.summary,
                "advice": check.advice(),
            })
        });
        json!({
            "status": self.status().name(),
            "window_seconds": WINDOW_SECONDS,
            "checks": checks.collect::<Value>(),
        })
    }

    /// Lines rather than one text, which redis-cli would print with its line ends escaped.
    pub fn lines(&self) -> Vec<String> {
        let row =
            |status: &str, name: &str, text: fmt::Arguments| format!("{status:8} {name:15} {text}");
        let window = format_args!("over the last {WINDOW_SECONDS} s");
        let mut lines = vec![row(self.status().name(), "overall", window)];
        for (name, check) in &self.0 {
            lines.push(row(check.status.name(), name, format_args!("{}", check.summary)));
            lines.extend(check.advice().map(|advice| row("", "", format_args!("-> {advice}"))));
        }
        lines
    }
}
