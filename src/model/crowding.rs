//! Keeps absences and placeholders from pushing real values out of a server with a `maxmemory`.
//!
//! Anyone can make up ids, and each would leave a key. So keys without a value have a share of the
//! memory. The fuller the share, the more often an id must have come up to get a key: an id that
//! comes once gains nothing from being cached.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::room::Memory;

/// About what the server and the entry take for a key, besides its name.
const KEY_BYTES: u64 = 200;
/// How many names are remembered. Each takes 4 bytes, from the first time that it is crowded.
const SLOTS: usize = 1 << 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Valueless {
    /// An absence, or a placeholder whose load has ended with nothing to store.
    Remnant,
    /// For a load that is about to start. It is likely to become a real value.
    Placeholder,
}

pub struct Crowding {
    /// Part of a name's hash, and in the lowest 4 bits how often it has come up.
    sightings: Vec<u32>,
    /// A running mean of names' lengths, times 64.
    name_bytes: u64,
}

impl Crowding {
    pub const fn new() -> Self {
        Self { sightings: Vec::new(), name_bytes: 0 }
    }

    /// Whether `name` may have a key, beside the `count` keys without a value that there are.
    pub fn admits(
        &mut self,
        name: &[u8],
        what: Valueless,
        count: u64,
        memory: Memory,
        percent: f64,
    ) -> bool {
        self.name_bytes = self.name_bytes - self.name_bytes / 64 + name.len() as u64;
        let taken = count * (KEY_BYTES + self.name_bytes / 64);
        let share = (memory.limit as f64 * percent / 100.0) as u64;
        match what {
            // Each sighting opens half of what was still closed.
            Valueless::Remnant => {
                taken < share / 2 || taken < share - (share >> self.sight(name, what))
            }
            // Only callers who never finish their loads get this far, or one huge batch.
            Valueless::Placeholder => {
                taken < share + memory.limit / 50
                    || memory.used < memory.limit / 10 * 9
                    || self.sight(name, what) > 1
            }
        }
    }

    /// Counts a sighting, and returns how many there have been lately.
    fn sight(&mut self, name: &[u8], what: Valueless) -> u32 {
        self.sightings.resize(SLOTS, 0);
        let hash = xxh3_64_with_seed(name, what as u64);
        let (slot, mark) = (&mut self.sightings[hash as usize % SLOTS], (hash >> 32) as u32 & !15);
        let count = if *slot & !15 == mark { ((*slot & 15) + 1).min(15) } else { 1 };
        *slot = mark | count;
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::room::Eviction;

    /// How many times a name must come up, with so many keys of a share that holds 1,000.
    fn tries(what: Valueless, count: u64, used_percent: u64) -> Option<usize> {
        let limit = 100_000 * KEY_BYTES;
        let memory =
            Memory { limit, used: limit * used_percent / 100, eviction: Eviction::AllKeys };
        let mut crowding = Crowding::new();
        (1..=40).find(|_| crowding.admits(b"k", what, count, memory, 1.0))
    }

    #[test]
    fn the_fuller_the_share_the_more_an_absence_must_repeat() {
        let needed =
            [499, 500, 749, 750, 900, 1000].map(|count| tries(Valueless::Remnant, count, 10));
        assert_eq!(needed, [Some(1), Some(2), Some(2), Some(3), Some(4), None]);
    }

    #[test]
    fn a_placeholder_is_refused_only_once_and_on_a_full_server() {
        let needed = [(2999, 100), (3000, 100), (50_000, 89), (50_000, 100)]
            .map(|(count, used)| tries(Valueless::Placeholder, count, used));
        assert_eq!(needed, [Some(1), Some(2), Some(1), Some(2)]);
    }
}
