//! Protected prefixes: what a rule does to the plain commands of an unchanged application.
//!
//! ```text
//!                nil, at a miss or early                 any write
//!  (no record) -------------------------> open load -------------------> (no record)
//!                                          |     |      a short TTL: no refresh for half of it
//!                          no write within |     | DEL
//!                          a lease: gone <-+     +-> for a lease, late fills expire within a second
//! ```
//!
//! Only the common writes are seen as they happen. Any other is noticed at the next look at the key,
//! because the key then exists, or has another expiry.

mod load_times;
mod loaders;
mod loads;
mod native;
mod reads;
mod rules;
mod table;
#[cfg(test)]
mod tests;
pub mod users;
mod wait_pause;
mod writes;

use load_times::{LoadTimes, Summary};
use loads::{Loads, Record, Room};
use native::Ttl;
pub use native::{Native, Write, is};
pub use rules::{Mode, Rule, RuleId, Rules};
use table::NameHash;
use wait_pause::WaitPause;
pub use writes::{Plan, Route};

use super::time::Millis;

/// A rule's counters. `docs/protect.md` defines each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub hits: u64,
    pub misses: u64,
    pub duplicate_loads: u64,
    pub early_refreshes: u64,
    pub fills: u64,
    pub late_fills: u64,
    pub waits: u64,
    pub wait_timeouts: u64,
    pub untracked_loads: u64,
}

/// What a rule has counted and learned.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub counters: Counters,
    pub load_times: Summary,
    pub wait_pause: WaitPause,
}

/// One command's use of one key that is under a rule.
#[derive(Debug, Clone, Copy)]
pub struct Visit<'a> {
    pub rule: RuleId,
    pub db: i32,
    pub name: &'a [u8],
    pub now: Millis,
    /// How long a load stays open after its last nil.
    pub lease: Millis,
}

/// The rules in force, with all their state.
pub struct Protector {
    rules: Rules,
    /// For each rule.
    progress: Vec<Progress>,
    loads: Loads,
    load_times: LoadTimes,
    seed: u64,
}

impl Protector {
    pub fn new(rules: Rules, seed: u64) -> Self {
        Self::with_capacity(rules, seed, loads::CAPACITY, load_times::CAPACITY)
    }

    fn with_capacity(rules: Rules, seed: u64, loads: usize, load_times: usize) -> Self {
        let progress = vec![Progress::default(); rules.all().len()];
        let (loads, load_times) = (Loads::new(loads), LoadTimes::new(load_times));
        Self { rules, progress, loads, load_times, seed }
    }

    /// A prefix that stays keeps its counters and load times, and may wait again at once.
    pub fn replace_rules(&mut self, rules: Rules) {
        let carry_over = |rule: &Rule| {
            let old = self.rules.all().binary_search_by(|old| old.prefix.cmp(&rule.prefix));
            let old = old.map_or_else(|_| Progress::default(), |id| self.progress[id]);
            Progress { wait_pause: WaitPause::default(), ..old }
        };
        self.progress = rules.all().iter().map(carry_over).collect();
        self.rules = rules;
    }

    #[inline]
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn report(&self) -> impl ExactSizeIterator<Item = (&Rule, &Progress)> {
        self.rules.all().iter().zip(&self.progress)
    }

    /// False under `OBSERVE`.
    #[inline]
    pub fn protects(&self, rule: RuleId) -> bool {
        self.rules.all()[rule].mode == Mode::Protect
    }

    #[inline]
    fn counters(&mut self, visit: Visit) -> &mut Counters {
        &mut self.progress[visit.rule].counters
    }

    #[inline]
    fn hash(&self, name: &[u8]) -> NameHash {
        NameHash::of(name, self.seed)
    }

    fn digest(&self, value: &[u8]) -> u32 {
        xxhash_rust::xxh3::xxh3_64_with_seed(value, self.seed) as u32
    }

    #[inline]
    fn lead(&self, rule: RuleId, name: NameHash) -> Millis {
        self.load_times.lead(name, self.progress[rule].load_times)
    }

    /// The key's record, given when its value expires: `None` if it has no value.
    fn record(&mut self, visit: Visit, name: NameHash, expires_at: Option<Millis>) -> Record {
        let mut record = self.loads.get(name, visit.db, visit.now, visit.lease);
        match (&mut record.load, expires_at) {
            (Some(load), None) => load.replaces = None,
            (Some(load), Some(at)) if load.replaces.is_none_or(|old| old.expires_at != at) => {
                record.load = None;
                record.rests_until = rest(visit.now, at - visit.now, self.lead(visit.rule, name));
                self.store(visit, name, record);
            }
            _ => {}
        }
        record
    }

    /// False if there is no room for it.
    fn store(&mut self, visit: Visit, name: NameHash, record: Record) -> bool {
        let room = self.loads.put(name, record, visit.now, visit.lease);
        let dropped = room == Room::Taken || (room == Room::None && record.load.is_some());
        self.counters(visit).untracked_loads += u64::from(dropped);
        room != Room::None
    }
}

/// Until when a new value is spared an early refresh: for half its life, if its lead would not.
#[inline]
fn rest(now: Millis, ttl: Millis, lead: Millis) -> Millis {
    if ttl < 2 * lead { now + ttl / 2 } else { 0 }
}
