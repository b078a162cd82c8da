//! Open loads: the keys for which a reader has been answered nil, and no write has followed yet.

use super::loaders::Loaders;
use super::table::{NameHash, Slot, Table};
use crate::model::time::Millis;

/// How many keys can have a record at once.
pub const CAPACITY: usize = 1 << 15;
/// A record from further in the future than this was made before the clock stepped back.
const CLOCK_SLACK: Millis = 1000;

/// Tells whether a value has been written since it was last seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    pub expires_at: Millis,
    pub digest: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub first_nil: Millis,
    pub last_nil: Millis,
    /// The value that an early refresh is to replace. `None` while the key is missing.
    pub replaces: Option<Version>,
    /// More than one reader has asked for it.
    pub shared: bool,
    /// The key was deleted meanwhile, so the load may have read an old row.
    pub overtaken: bool,
}

/// All that is remembered of one key, for a few seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record {
    db: i32,
    changed: Millis,
    pub load: Option<Load>,
    /// No early refresh begins before this.
    pub rests_until: Millis,
    /// A fill before this may hold a row from before a delete.
    pub late_until: Millis,
    pub loaders: Loaders,
}

/// What is lost if a record has to make room, from least to most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Nothing,
    /// A miss by one reader, at this time. A flood of made-up ids leaves only these.
    LoneMiss(Millis),
    Kept,
}

impl Record {
    /// Notes a nil, which opens a load or joins the open one.
    pub fn nil(&mut self, now: Millis) -> &mut Load {
        if self.load.is_none() && now >= self.late_until {
            self.loaders = Loaders::default();
        }
        self.loaders.nil();
        let new =
            Load { first_nil: now, last_nil: now, replaces: None, shared: false, overtaken: false };
        self.load.insert(self.load.map_or(new, |load| Load { last_nil: now, shared: true, ..load }))
    }

    /// The record without what has run out.
    #[inline]
    fn at(self, now: Millis, lease: Millis) -> Self {
        match self.changed <= now + CLOCK_SLACK {
            true => Self { load: self.load.filter(|load| now < load.last_nil + lease), ..self },
            false => Self { db: self.db, ..Self::default() },
        }
    }

    #[inline]
    fn worth(self, now: Millis) -> Worth {
        match self.load {
            _ if now < self.rests_until.max(self.late_until) => Worth::Kept,
            None => Worth::Nothing,
            Some(Load { shared: false, replaces: None, last_nil, .. }) => Worth::LoneMiss(last_nil),
            Some(_) => Worth::Kept,
        }
    }
}

/// What became of a record that was to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Found,
    /// Another key's open load was dropped for it.
    Taken,
    None,
}

pub struct Loads(Table<Record>);

impl Loads {
    pub fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// Whether a key of this name has a record, in any database. It may have run out.
    #[inline]
    pub fn knows(&self, name: NameHash) -> bool {
        self.0.find(name, |_| true).is_some()
    }

    fn slot(&self, name: NameHash, db: i32) -> Option<Slot> {
        self.0.find(name, |record| record.db == db)
    }

    /// A blank record, if the key has none.
    pub fn get(&self, name: NameHash, db: i32, now: Millis, lease: Millis) -> Record {
        let blank = Record { db, ..Record::default() };
        self.slot(name, db).map_or(blank, |slot| self.0[slot].at(now, lease))
    }

    /// Stores a record that came from `get`.
    pub fn put(&mut self, name: NameHash, record: Record, now: Millis, lease: Millis) -> Room {
        let own = self.slot(name, record.db);
        if record.worth(now) == Worth::Nothing {
            own.into_iter().for_each(|slot| self.0.clear(slot));
            return Room::Found;
        }
        let worth = |other: &Record| other.at(now, lease).worth(now);
        let slot = own.unwrap_or_else(|| self.0.cheapest(name, worth));
        let room = match worth(&self.0[slot]) {
            _ if own.is_some() => Room::Found,
            Worth::Nothing => Room::Found,
            Worth::LoneMiss(_) => Room::Taken,
            Worth::Kept => return Room::None,
        };
        self.0.put(slot, name, Record { changed: now, ..record });
        room
    }
}
