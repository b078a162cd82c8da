//! How long loads take, learned from the time between a nil and the next write.
//!
//! One rule often covers both quick rows and slow pages, so each key's own time is remembered, with
//! the slowest kept longest. A key that is not remembered is taken to be typical of its rule.

use super::table::{NameHash, Table};
use crate::model::time::Millis;

/// How many keys' times are remembered.
pub const CAPACITY: usize = 1 << 14;
const SHORTEST_LEAD: Millis = 250;

/// How long before its expiry a key is refreshed. Three load times absorb a slow load.
#[inline]
fn lead(took: Millis) -> Millis {
    (3 * took).max(SHORTEST_LEAD)
}

/// The load times of all of a rule's keys.
#[derive(Debug, Clone, Copy, Default)]
pub struct Summary {
    typical: Option<f32>,
    slowest: Millis,
}

impl Summary {
    /// 0 until a load has been seen.
    pub fn typical(self) -> Millis {
        self.typical.map_or(0, |typical| typical.round() as Millis)
    }

    /// No key of the rule has a longer lead.
    #[inline]
    pub fn longest_lead(self) -> Millis {
        lead(self.slowest)
    }

    /// A moving average. One outlier, such as a write that had nothing to do with the nil before
    /// it, moves it only a little.
    fn add(&mut self, took: Millis) {
        let typical = self.typical.get_or_insert(took as f32);
        *typical += ((took as f32).min(4.0 * *typical + 50.0) - *typical) / 8.0;
        self.slowest = self.slowest.max(took);
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Known {
    took: Millis,
    needed_until: Millis,
}

pub struct LoadTimes(Table<Known>);

impl LoadTimes {
    pub fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    #[inline]
    pub fn lead(&self, name: NameHash, rule: Summary) -> Millis {
        lead(self.0.find(name, |_| true).map_or_else(|| rule.typical(), |slot| self.0[slot].took))
    }

    /// One quick load does not make a slow key quick: its time halves at most.
    pub fn learn(
        &mut self,
        name: NameHash,
        rule: &mut Summary,
        took: Millis,
        now: Millis,
        ttl: Millis,
    ) {
        rule.add(took);
        let own = self.0.find(name, |_| true);
        let took = own.map_or(took, |slot| took.max(self.0[slot].took / 2));
        let worth = |other: &Known| (now < other.needed_until).then_some(other.took);
        let slot = own.unwrap_or_else(|| self.0.cheapest(name, worth));
        self.0.put(slot, name, Known { took, needed_until: now + ttl });
    }
}
