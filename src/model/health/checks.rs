//! The checks, and their thresholds.

use super::check::{Check, Status};
use super::facts::{Facts, SLOW_MS, Traffic};
use crate::model::room::Eviction;

/// Fewer reads than this say nothing about a hit ratio.
const ENOUGH_READS: u64 = 100;
/// A hit ratio is low at or below this.
const LOW_HIT_RATIO: f64 = 0.9;

pub fn all(facts: &Facts) -> Vec<(&'static str, Check)> {
    vec![
        ("hit_ratio", hit_ratio(facts)),
        ("origin_loads", origin_loads(facts)),
        ("memory", memory(facts)),
        ("slow_commands", slow_commands(facts)),
        ("eviction_policy", eviction_policy(facts)),
        ("connections", connections(facts)),
        ("persistence", persistence(facts)),
        ("filters", filters(facts)),
        ("protection", facts.protection.check()),
    ]
}

fn ratio(hits: u64, reads: u64) -> Option<f64> {
    (reads >= ENOUGH_READS).then(|| hits as f64 / reads as f64)
}

fn hit_ratio(Facts { traffic, .. }: &Facts) -> Check {
    let Some(ratio) = ratio(traffic.served, traffic.reads) else {
        return Check::unmeasured(format_args!("{} reads, too few to judge", traffic.reads));
    };
    Check::new(
        Status::warn_if(ratio <= LOW_HIT_RATIO),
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

/// A cache that evicts is meant to be full. What counts is the memory that it cannot free, and
/// whether its evictions cost hits.
fn memory(facts: &Facts) -> Check {
    let &Facts { used_memory, maxmemory, traffic, .. } = facts;
    let megabytes = |bytes| bytes as f64 / f64::from(1 << 20);
    if maxmemory == 0 {
        let used = megabytes(used_memory);
        return Check::unmeasured(format_args!("{used:.1} MB in use, maxmemory is not set"));
    }
    let share = used_memory as f64 / maxmemory as f64;
    let (eviction, limit) = (Eviction::of(&facts.eviction_policy), megabytes(maxmemory));
    let kept = match eviction {
        Eviction::None => share,
        Eviction::Volatile => share * (1.0 - facts.share_of_keys_with_ttl),
        Eviction::AllKeys => 0.0,
    };
    let hit_ratio = ratio(traffic.served, traffic.reads)
        .or(ratio(traffic.keyspace_hits, traffic.keyspace_hits + traffic.keyspace_misses));
    let costly = hit_ratio.filter(|&ratio| ratio <= LOW_HIT_RATIO && traffic.evictions > 0);

    let by_share = Status::by_share(kept, 0.7, 0.8);
    let grow = "Grow now: raise maxmemory or add a shard.";
    let (status, detail, advice) = if traffic.refusals > 0 && share >= 0.9 {
        (Status::Critical, format!(", {} commands refused", traffic.refusals), grow)
    } else if eviction == Eviction::None {
        let plan = "Plan to raise maxmemory, or shorten TTLs and stale windows.";
        (by_share, String::new(), if by_share == Status::Critical { grow } else { plan })
    } else if by_share != Status::Ok {
        let detail = format!(", about {:.0}% by keys without a TTL", kept * 100.0);
        (by_share, detail, "Those cannot be evicted: give keys a TTL, or raise maxmemory.")
    } else {
        let cost = costly.map(|ratio| format!(", and only {:.1}% of reads hit", ratio * 100.0));
        let detail = format!(", {} keys evicted{}", traffic.evictions, cost.unwrap_or_default());
        (Status::warn_if(costly.is_some()), detail, "Raise maxmemory, or cache less.")
    };
    let summary = format!("{:.0}% of maxmemory ({limit:.1} MB) in use{detail}", share * 100.0);
    Check::new(status, share, summary, advice)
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
    let (passed, (count, named)) = (facts.traffic.gate_bypasses, &facts.not_gating);
    let mut findings = Vec::new();
    if *count > 0 {
        let more = if *count > named.len() { ", ..." } else { "" };
        findings.push(format!("{count} not gating: {}{more}", named.join(", ")));
    }
    if passed > 0 {
        findings.push(format!("{passed} items let through, lately by {}", facts.bypassed_filter));
    }
    let status = Status::warn_if(!findings.is_empty());
    let summary =
        if findings.is_empty() { "none has stopped gating".into() } else { findings.join("; ") };
    let advice = "Rebuild the filter, and run a keeper for it: see `cguard filter keep`.";
    Check::new(status, passed as f64, summary, advice)
}
