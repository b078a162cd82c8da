//! Measures the server's memory, for the rules in `model::room`.

use std::sync::Mutex;

use super::probe::memory_ratio;
use crate::model::room::{Eviction, Memory, Room};
use crate::server::api::{Server, c_string, lock};

/// `INFO` cannot be listed, only asked by name. Servers have 16 databases by default.
const DATABASES_COUNTED: u32 = 256;

/// `maxmemory` and its policy, as last read from `INFO`, which is too slow to ask each time.
static LIMIT: Mutex<Option<(u64, Eviction)>> = Mutex::new(None);

/// For when a setting has changed.
pub fn forget_memory_limit() {
    *lock(&LIMIT) = None;
}

impl Server<'_> {
    /// `None` if the server has no `maxmemory`.
    #[inline]
    pub fn memory(&mut self) -> Option<Memory> {
        let known = *lock(&LIMIT);
        let (limit, eviction) = known.unwrap_or_else(|| self.read_limit());
        let used = || (f64::from(memory_ratio()) * limit as f64) as u64;
        (limit > 0).then(|| Memory { limit, used: used(), eviction })
    }

    #[cold]
    fn read_limit(&mut self) -> (u64, Eviction) {
        let memory = self.section(c"memory");
        let limit = (memory.number(c"maxmemory"), Eviction::of(&memory.text(c"maxmemory_policy")));
        *lock(&LIMIT).insert(limit)
    }

    /// What a large allocation may take now.
    pub fn room(&mut self) -> Room {
        let Some(memory) = self.memory() else { return Room::UNLIMITED };
        match self.check_not_full() {
            Ok(()) => Room::of(memory, || self.evictable(memory.eviction)),
            Err(refusal) => Room::Full(refusal),
        }
    }

    /// Under a `volatile` policy this is an estimate: it takes all keys to be of one size.
    fn evictable(&mut self, eviction: Eviction) -> u64 {
        let data = self.section(c"memory").number(c"used_memory_dataset");
        match eviction {
            Eviction::AllKeys => data,
            Eviction::Volatile => (data as f64 * self.share_of_keys_with_ttl()) as u64,
            Eviction::None => 0,
        }
    }

    pub fn share_of_keys_with_ttl(&mut self) -> f64 {
        let (keyspace, mut keys, mut expiring) = (self.section(c"keyspace"), 0, 0);
        for db in 0..DATABASES_COUNTED {
            // Such as "keys=9,expires=4,avg_ttl=0".
            let line = keyspace.text(&c_string(format_args!("db{db}")));
            let mut counts = line.split(['=', ',']).filter_map(|part| part.parse::<u64>().ok());
            keys += counts.next().unwrap_or(0);
            expiring += counts.next().unwrap_or(0);
        }
        expiring as f64 / keys.max(1) as f64
    }
}
