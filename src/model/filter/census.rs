//! What is known of the filters without opening their keys: which have stopped gating, and which
//! were evicted.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::xxh3_64;

use super::standing::{Standing, State};
use crate::error::Quoted;
use crate::model::trust::Lineage;

/// Bounds the census's memory, and the time that reading it takes.
const MOST_FILTERS: usize = 10_000;
const EVICTION_BITS: usize = 8192;

struct Record {
    standing: Weak<Standing>,
    db: i32,
    name: Box<[u8]>,
}

pub struct Census {
    /// By the address of the standing, which its record keeps from being reused.
    records: BTreeMap<usize, Record>,
    /// A bit for each name. Names that share one only distrust more than they must.
    evicted: [u8; EVICTION_BITS / 8],
}

impl Census {
    pub const fn new() -> Self {
        Self { records: BTreeMap::new(), evicted: [0; _] }
    }

    /// Adds a filter, or gives it its present name.
    pub fn enrol(&mut self, standing: &Arc<Standing>, db: i32, name: &[u8]) {
        let (address, name) =
            (Arc::as_ptr(standing).addr(), &name[..name.len().min(Quoted::LONGEST + 1)]);
        let has_room = self.records.len() < MOST_FILTERS;
        let record = || Record { standing: Arc::downgrade(standing), db, name: name.into() };
        match self.records.entry(address) {
            Entry::Occupied(known) if known.get().db == db && *known.get().name == *name => {}
            Entry::Occupied(mut known) => _ = known.insert(record()),
            Entry::Vacant(unknown) if has_room => _ = unknown.insert(record()),
            Entry::Vacant(_) => {}
        }
    }

    pub fn forget_freed(&mut self) {
        self.records.retain(|_, record| record.standing.strong_count() > 0);
    }

    /// The filters that will not gate until someone acts. One that is loading has its loader.
    pub fn not_gating(
        &self,
        lineage: impl Fn(i32) -> Lineage,
    ) -> impl Iterator<Item = (&[u8], State)> {
        self.records.values().filter_map(move |record| {
            let lineage = Some(lineage(record.db)).filter(|lineage| !lineage.replica)?;
            let state = record.standing.upgrade()?.state(lineage);
            (!matches!(state, State::Gating | State::Loading)).then_some((&*record.name, state))
        })
    }

    pub fn note_eviction(&mut self, name: &[u8]) {
        let (byte, bit) = eviction_bit(name);
        self.evicted[byte] |= bit;
    }

    pub fn was_evicted(&self, name: &[u8]) -> bool {
        let (byte, bit) = eviction_bit(name);
        self.evicted[byte] & bit != 0
    }
}

fn eviction_bit(name: &[u8]) -> (usize, u8) {
    let index = xxh3_64(name) as usize % EVICTION_BITS;
    (index / 8, 1 << (index % 8))
}
