//! Each database's tags: those that entries carry, and those that were invalidated lately.
//!
//! The maps are trees, because a hash table of millions of tags would stall the server as it grew.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::generation::{Generation, Home, Name, Released};
use super::history::{Barrier, History, Stamp};
use super::invalidation::Invalidation;
use super::sweep::Sweep;
use crate::model::time::{Micros, Millis};
use crate::model::token::Token;

/// About what a tag takes besides its name.
pub(super) const TAG_BYTES: usize = 320;
/// How far one invalidation shrinks the memory of recent ones, after its cap has been lowered.
const SHRINK_STEP: usize = 64 << 10;

/// The hash of a tag's name comes first, so that one comparison nearly always decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    hash: (u64, u64),
    table: usize,
}

struct Slot {
    /// Each generation has a reference too, so the count tells whether entries remain.
    name: Name,
    current: Weak<Generation>,
    history: History,
}

struct Table {
    home: Arc<Home>,
    forgotten: Barrier,
}

pub struct Tables {
    slots: BTreeMap<Id, Box<Slot>>,
    tables: Vec<Table>,
    /// Each database's table. `SWAPDB` changes it, and leaves entries with the tables they had.
    of_db: Vec<usize>,
    /// Tags whose invalidation a load may still be older than, by when that was or its hold ends.
    recent: BTreeSet<(Micros, Id)>,
    released: (Sender<Released>, Receiver<Released>),
    seed: u64,
    /// Of the long leases that are out, with their grace: the greatest length, and the last end.
    longest_load: (Millis, Millis),
    pub bytes: usize,
    pub recent_bytes: usize,
    pub sweep: Sweep,
    /// Whether effects can come from another primary, with a slot that migrates.
    pub clustered: bool,
}

impl Tables {
    pub fn new(seed: u64) -> Self {
        Self {
            slots: BTreeMap::new(),
            tables: Vec::new(),
            of_db: Vec::new(),
            recent: BTreeSet::new(),
            released: channel(),
            seed,
            longest_load: (0, 0),
            bytes: 0,
            recent_bytes: 0,
            sweep: Sweep::default(),
            clustered: false,
        }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn stamp(&self, token: Token) -> Stamp {
        Stamp { at: token.get(), origin: self.seed as u32 }
    }

    pub(super) fn table_of(&mut self, db: i32) -> usize {
        let db = db.max(0) as usize;
        for table in self.tables.len()..=db {
            let home = Arc::new(Home { table, released: self.released.0.clone() });
            self.tables.push(Table { home, forgotten: Barrier::default() });
            self.of_db.push(table);
        }
        self.of_db[db]
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.tables.len()
    }

    pub fn swap(&mut self, first: i32, second: i32) {
        self.table_of(first.max(second));
        self.of_db.swap(first as usize, second as usize);
        self.sweep.note_swap();
    }

    fn id(&self, table: usize, name: &[u8]) -> Id {
        let hash = xxh3_128_with_seed(name, self.seed);
        Id { hash: (hash as u64, (hash >> 64) as u64), table }
    }

    fn blank(&self, table: usize) -> History {
        History { forgotten: self.tables[table].forgotten, ..History::default() }
    }

    pub(super) fn history(&self, table: usize, name: &[u8]) -> History {
        self.slots.get(&self.id(table, name)).map_or_else(|| self.blank(table), |slot| slot.history)
    }

    fn slot(&mut self, id: Id, name: &[u8]) -> (&mut Slot, &Arc<Home>) {
        let history = self.blank(id.table);
        let slot = self.slots.entry(id).or_insert_with(|| {
            self.bytes += TAG_BYTES + name.len();
            Box::new(Slot { name: name.into(), current: Weak::new(), history })
        });
        (slot, &self.tables[id.table].home)
    }

    /// The tag's present generation, and its history.
    pub(super) fn join(&mut self, table: usize, name: &[u8]) -> (Arc<Generation>, History) {
        let (slot, home) = self.slot(self.id(table, name), name);
        let history = slot.history;
        if let Some(generation) = slot.current.upgrade() {
            return (generation, history);
        }
        let generation = Generation::new(slot.name.clone(), Some(home.clone()));
        slot.current = Arc::downgrade(&generation);
        (generation, history)
    }

    pub fn invalidation<'n>(&self, token: Token, names: Vec<&'n [u8]>) -> Invalidation<'n> {
        Invalidation { stamp: self.stamp(token), soft: false, hold_until: 0, names }
    }

    /// Returns how many earlier invalidations were forgotten to keep them within `most_bytes`.
    pub fn invalidate(&mut self, db: i32, invalidation: &Invalidation, most_bytes: usize) -> u64 {
        let Invalidation { stamp, soft, hold_until, ref names } = *invalidation;
        let table = self.table_of(db);
        let most_bytes = most_bytes.max(self.recent_bytes.saturating_sub(SHRINK_STEP));
        if !soft {
            self.sweep.note_invalidation();
        }
        for name in names {
            let id = self.id(table, name);
            let (slot, _) = self.slot(id, name);
            let before = slot.history.known;
            let after = before.with(Barrier { stamp, hold_until });
            slot.history.known = after;
            if !soft {
                slot.history.last_hard = after.stamp.at;
            }
            std::mem::take(&mut slot.current).upgrade().inspect(|it| it.end(after.stamp.at));
            if !self.recent.remove(&(before.passed_at(), id)) {
                self.recent_bytes += TAG_BYTES + name.len();
            }
            self.recent.insert((after.passed_at(), id));
        }
        let mut forgotten = 0;
        while self.recent_bytes > most_bytes && self.forget_one_before(Micros::MAX) {
            forgotten += 1;
        }
        forgotten
    }

    /// A load that began at `granted_at` may fill its key until `until`.
    pub fn note_load(&mut self, now: Millis, granted_at: Millis, until: Millis) {
        let (longest, last_end) = self.longest_load;
        let longest = if now <= last_end { longest } else { 0 };
        self.longest_load = (longest.max(until - granted_at), last_end.max(until));
    }

    /// Frees one tag that nothing needs any more, if there is one. `usual_load` is how long a load
    /// may take unless it has asked for more.
    pub fn tidy(&mut self, now: Millis, usual_load: Millis) -> bool {
        let (longest, until) = self.longest_load;
        let oldest_load = now - if now <= until { longest.max(usual_load) } else { usual_load };
        self.take_released() || self.forget_one_before(oldest_load * 1000)
    }

    /// Frees one tag whose last entry has gone, if there is one.
    pub fn take_released(&mut self) -> bool {
        let Ok((table, name)) = self.released.1.try_recv() else { return false };
        let id = self.id(table, &name);
        drop(name);
        self.remove_if_unused(id);
        true
    }

    fn forget_one_before(&mut self, limit: Micros) -> bool {
        let Some(&(passed_at, id)) = self.recent.first().filter(|(at, _)| *at < limit) else {
            return false;
        };
        self.recent.remove(&(passed_at, id));
        self.recent_bytes -= self.slots.get(&id).map_or(0, |slot| TAG_BYTES + slot.name.len());
        self.remove_if_unused(id);
        true
    }

    fn remove_if_unused(&mut self, id: Id) {
        let Entry::Occupied(slot) = self.slots.entry(id) else { return };
        let known = slot.get().history.known;
        if Arc::strong_count(&slot.get().name) == 1
            && !self.recent.contains(&(known.passed_at(), id))
        {
            self.bytes -= TAG_BYTES + slot.remove().name.len();
            let table = &mut self.tables[id.table];
            table.forgotten = table.forgotten.with(known);
        }
    }
}
