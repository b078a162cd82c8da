//! The counters behind `INFO cguard` and the health report.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::time::Millis;
use crate::model::verdict::Verdict;

pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Only the thread that runs commands counts, so this needs no locked instruction.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($counter:ident $name:literal)*) => {
        $(pub static $counter: Counter = Counter::new();)*
        pub static NAMED: &[(&CStr, &Counter)] = &[$(($name, &$counter)),*];
    };
}

counters! {
    LEASES_GRANTED c"leases_granted"
    LEASES_AHEAD c"leases_ahead"
    LEASES_INHERITED c"leases_inherited"
    FILLS c"fills"
    FILLS_REFUSED c"fills_refused"
    LOADS_FAILED c"loads_failed"
    INVALIDATIONS c"invalidations"
    TAG_INVALIDATIONS c"tag_invalidations"
    TAGS_FORGOTTEN c"tags_forgotten"
    ENTRIES_SWEPT c"entries_swept"
    DISCARDS c"discards"
    CROWDED_OUT c"crowded_out"
    LOCKS_GRANTED c"locks_granted"
    LOCKS_REFUSED c"locks_refused"
    PERMITS_GRANTED c"permits_granted"
    PERMITS_REFUSED c"permits_refused"
    RATELIMIT_ALLOWED c"ratelimit_allowed"
    RATELIMIT_REFUSED c"ratelimit_refused"
    GATE_BYPASSES c"gate_bypasses"
    WAITS c"waits"
    PANICS c"panics"
    LOAD_COUNT c"load_ms_count"
    LOAD_SUM c"load_ms_sum"
}

static VERDICTS: [Counter; Verdict::ALL.len()] = [const { Counter::new() }; Verdict::ALL.len()];

#[inline]
pub fn verdict(verdict: Verdict) -> &'static Counter {
    &VERDICTS[verdict as usize]
}

const LOAD_BOUNDS: [Millis; 13] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];
static LOADS: [Counter; LOAD_BOUNDS.len()] = [const { Counter::new() }; LOAD_BOUNDS.len()];

pub fn record_load(took: Millis) {
    LOAD_COUNT.add(1);
    LOAD_SUM.add(took as u64);
    if let Some(bucket) = LOAD_BOUNDS.iter().position(|&bound| took <= bound) {
        LOADS[bucket].add(1);
    }
}

/// Each bound, with the number of loads that took at most that long.
pub fn load_histogram() -> impl Iterator<Item = (Millis, u64)> {
    LOAD_BOUNDS.iter().zip(&LOADS).scan(0, |total, (&bound, loads)| {
        *total += loads.get();
        Some((bound, *total))
    })
}
