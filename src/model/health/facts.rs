//! What a report is made from.

use super::protection::Protection;
use crate::model::time::Millis;

pub const WINDOW_SECONDS: u64 = 60;
pub const SLOW_MS: Millis = 10;

/// Counts over the window.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub reads: u64,
    pub served: u64,
    pub loads: u64,
    pub shed: u64,
    pub locks: u64,
    pub gate_bypasses: u64,
    // The server's own, which `CONFIG RESETSTAT` sets back.
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub evictions: u64,
    /// `OOM` errors.
    pub refusals: u64,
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
            keyspace_hits: self.keyspace_hits.saturating_sub(earlier.keyspace_hits),
            keyspace_misses: self.keyspace_misses.saturating_sub(earlier.keyspace_misses),
            evictions: self.evictions.saturating_sub(earlier.evictions),
            refusals: self.refusals.saturating_sub(earlier.refusals),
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
    /// Measured only under a `volatile` policy.
    pub share_of_keys_with_ttl: f64,
    pub filters: u64,
    /// How many filters have stopped gating, and the first few.
    pub not_gating: (usize, Vec<String>),
    pub protection: Protection,
    pub bypassed_filter: String,
    pub clients: u64,
    pub max_clients: u64,
    pub failed_writes: Vec<&'static str>,
    /// Each slow command's name and length; `None` if the slow log cannot be read.
    pub slow_commands: Option<Vec<(String, Millis)>>,
}
