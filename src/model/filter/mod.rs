//! A filter that knows whether it is complete, and only then turns anything away.

mod batch;
mod generation;
mod hash;
mod layer;
mod shape;
mod stored;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use batch::Picks;
pub use batch::{BATCH, Batch};
pub use generation::{Generation, Plan, Supply};
pub use hash::Hash;
use layer::Line;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::time::Millis;
use super::token::Token;
use super::trust::Lineage;
use crate::error::{Error, Result};

pub const MIN_ERROR_RATE: f64 = 1e-15;
pub const MAX_EXPANSION: u32 = 32_768;
/// The highest that the size cap can be set.
pub const MAX_BYTES: u64 = 1 << 40;

/// The part of `State` that is stored. Stored as its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Loading,
    Committed,
    Partial,
    Overflowed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Gating,
    Loading,
    Partial,
    Overflowed,
    Unconfirmed,
    Replica,
}

impl State {
    pub fn name(self) -> &'static str {
        ["gating", "loading", "partial", "overflowed", "unconfirmed", "replica"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RebuildState {
    None,
    Running,
    Expired,
    Void,
}

impl RebuildState {
    pub fn name(self) -> &'static str {
        ["none", "running", "expired", "void"][self as usize]
    }
}

#[derive(Debug)]
struct Rebuild {
    token: Token,
    lease_until: Millis,
    /// `None` if the rebuild created the key, and so fills the live generation; or if it overflowed.
    next: Option<Generation>,
    overflowed: bool,
    /// The epoch it began in. Not stored.
    began_in: Cell<u64>,
}

/// What `make_room` did.
#[derive(Debug, Default)]
pub struct Room {
    pub grew: bool,
    pub overflowed: bool,
    /// Set if no generation can take the item.
    pub refusal: Option<Error>,
}

#[derive(Debug, Clone, Copy)]
pub struct Added {
    pub new: bool,
    /// Some bit changed, if only in a rebuild's generation.
    pub changed: bool,
}

#[derive(Debug)]
pub struct Filter {
    seed: u64,
    progress: Progress,
    live: Generation,
    rebuild: Option<Rebuild>,
    /// The epoch of the last commit. Not stored, so a filter read from anywhere is unconfirmed.
    confirmed_in: Cell<u64>,
}

impl Filter {
    pub fn new(plan: Plan, progress: Progress, supply: &mut impl Supply) -> Result<Self> {
        let live = Generation::new(plan, supply)?;
        Ok(Self {
            seed: supply.random(),
            progress,
            live,
            rebuild: None,
            confirmed_in: Cell::new(0),
        })
    }

    pub fn live(&self) -> &Generation {
        &self.live
    }

    #[inline]
    fn next(&self) -> Option<&Generation> {
        self.rebuild.as_ref()?.next.as_ref()
    }

    #[inline]
    pub fn state(&self, lineage: Lineage) -> State {
        let confirmed = lineage.trust_loaded || self.confirmed_in.get() == lineage.epoch;
        match self.progress {
            Progress::Loading => State::Loading,
            Progress::Partial => State::Partial,
            Progress::Overflowed => State::Overflowed,
            Progress::Committed if lineage.replica => State::Replica,
            Progress::Committed if confirmed => State::Gating,
            Progress::Committed => State::Unconfirmed,
        }
    }

    #[inline]
    pub fn hash(&self, item: &[u8]) -> Hash {
        let hash = xxh3_128_with_seed(item, self.seed);
        Hash(hash as u64, (hash >> 64) as u64)
    }

    /// What an overflowed generation could not take may have gone to its successor.
    #[inline]
    fn heir(&self) -> Option<&Generation> {
        self.next().filter(|_| self.progress == Progress::Overflowed)
    }

    #[inline]
    pub fn contains(&self, hash: Hash) -> bool {
        self.live.contains(hash) || self.heir().is_some_and(|heir| heir.contains(hash))
    }

    /// The items that it does not contain. `warm` starts to load a cache line.
    #[inline]
    pub fn strangers(&self, batch: &Batch, warm: impl Fn(&Line)) -> Picks {
        let generations = [Some(&self.live), self.heir()].into_iter().flatten();
        generations.fold(Picks::all(batch), |left, each| each.strangers(batch, left, &warm))
    }

    /// Starts to load every line that `add` may touch.
    #[inline]
    pub fn warm_for_adds(&self, batch: &Batch, warm: impl Fn(&Line)) {
        let later = self.next().map_or(&[][..], |next| &next.layers);
        self.live.layers.iter().chain(later).for_each(|layer| layer.warm(batch, &warm));
    }

    #[inline]
    pub fn lacks_room_for(&self, hash: Hash) -> bool {
        self.live.lacks_room_for(hash) || self.next().is_some_and(|next| next.lacks_room_for(hash))
    }

    /// Whether adding these items could take a new layer.
    #[inline]
    pub fn may_grow<'i>(&self, items: impl ExactSizeIterator<Item = &'i [u8]> + Clone) -> bool {
        let hashes = items.map(|item| self.hash(item));
        self.live.may_grow(hashes.clone()) || self.next().is_some_and(|next| next.may_grow(hashes))
    }

    /// Grows each generation that must. One that cannot is no longer complete.
    #[cold]
    pub fn make_room(&mut self, hash: Hash, supply: &mut impl Supply) -> Room {
        let mut room = Room::default();
        let in_place = self.next().is_none();
        if let Some(rebuild) = &mut self.rebuild
            && let Some(next) = rebuild.next.as_mut().filter(|next| next.lacks_room_for(hash))
        {
            room.grew = next.grow(supply).is_ok();
            if !room.grew {
                (rebuild.next, rebuild.overflowed, room.overflowed) = (None, true, true);
            }
        }
        let has_successor = self.next().is_some();
        let given_up = has_successor && self.progress == Progress::Overflowed;
        if given_up || !self.live.lacks_room_for(hash) {
            return room;
        }
        match self.live.grow(supply) {
            Ok(()) => room.grew = true,
            Err(error) => {
                room.overflowed |= self.progress != Progress::Overflowed;
                self.progress = Progress::Overflowed;
                if let Some(rebuild) = self.rebuild.as_mut().filter(|_| in_place) {
                    rebuild.overflowed = true;
                }
                room.refusal = (!has_successor).then_some(error);
            }
        }
        room
    }

    /// Adds to each generation that has room. It decides nothing, so replicas run it too.
    #[inline]
    pub fn add(&mut self, hash: Hash) -> Added {
        let new = self.live.insert(hash);
        let next = self.rebuild.as_mut().and_then(|rebuild| rebuild.next.as_mut());
        let new_to_next = next.is_some_and(|next| next.insert(hash));
        let only_in_next = new_to_next && self.progress == Progress::Overflowed;
        Added { new: new || only_in_next && !self.live.contains(hash), changed: new || new_to_next }
    }

    /// The caller's word that every id is in.
    pub fn commit(&mut self, lineage: Lineage) -> Result<()> {
        let why = match self.progress {
            Progress::Partial => "was not reserved, so it may lack earlier ids",
            Progress::Overflowed => "could not take an add",
            Progress::Loading | Progress::Committed => {
                self.confirm(lineage);
                return Ok(());
            }
        };
        Err(Error::new(format_args!(
            "the filter {why}: it needs a rebuild, with CGUARD.BF.REBUILD and its token"
        )))
    }

    fn confirm(&mut self, lineage: Lineage) {
        self.progress = Progress::Committed;
        self.confirmed_in.set(lineage.epoch);
    }

    pub fn rebuild_state(&self, now: Millis, lineage: Lineage) -> RebuildState {
        match &self.rebuild {
            None => RebuildState::None,
            Some(it) if it.overflowed || it.began_in.get() != lineage.epoch => RebuildState::Void,
            Some(it) if now < it.lease_until => RebuildState::Running,
            Some(_) => RebuildState::Expired,
        }
    }

    pub fn rebuild_items(&self) -> u64 {
        let rebuild = self.rebuild.as_ref().filter(|rebuild| !rebuild.overflowed);
        rebuild.map_or(0, |rebuild| rebuild.next.as_ref().unwrap_or(&self.live).items())
    }

    /// One layer that holds today's items with some to spare, and is no smaller than was reserved.
    pub fn rebuild_plan(&self) -> Plan {
        let (plan, items) = (self.live.plan(), self.live.items());
        Plan { capacity: plan.capacity.max(items + items / 4), ..plan }
    }

    pub fn rebuild_bytes(&self) -> u64 {
        self.next().map_or(0, Generation::bytes)
    }

    /// Replaces any earlier rebuild. Without `next`, the live generation must be new.
    pub fn begin_rebuild(
        &mut self,
        next: Option<Generation>,
        token: Token,
        lease_until: Millis,
        lineage: Lineage,
    ) {
        let began_in = Cell::new(lineage.epoch);
        self.rebuild = Some(Rebuild { token, lease_until, next, overflowed: false, began_in });
    }

    fn sound_rebuild(&mut self, token: Token, lineage: Lineage) -> Result<&mut Rebuild> {
        let why = match &mut self.rebuild {
            Some(rebuild) if rebuild.token == token => {
                if rebuild.overflowed {
                    "the new generation could not take an add, so it needs a larger capacity or cap"
                } else if rebuild.began_in.get() != lineage.epoch {
                    "a restart, restore, move or promotion may have lost adds"
                } else {
                    return Ok(rebuild);
                }
            }
            _ => "the rebuild was committed, abandoned or replaced, or the key was lost",
        };
        Err(Error::new(format_args!("the token is void: {why}; start a new rebuild")))
    }

    pub fn extend_rebuild(&mut self, token: Token, until: Millis, lineage: Lineage) -> bool {
        self.sound_rebuild(token, lineage).map(|rebuild| rebuild.lease_until = until).is_ok()
    }

    pub fn abandon_rebuild(&mut self, token: Token) -> bool {
        self.rebuild.take_if(|rebuild| rebuild.token == token).is_some()
    }

    pub fn commit_rebuild(&mut self, token: Token, lineage: Lineage) -> Result<()> {
        if let Some(next) = self.sound_rebuild(token, lineage)?.next.take() {
            self.live = next;
        }
        self.rebuild = None;
        self.confirm(lineage);
        Ok(())
    }
}
