//! A filter that knows whether it is complete, and only then turns anything away.

mod adds;
mod batch;
mod bits;
mod census;
mod generation;
mod hash;
mod layer;
mod rebuild;
mod shape;
mod standing;
mod stored;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;

use adds::Adds;
use batch::Picks;
pub use batch::{BATCH, Batch};
use bits::Line;
pub use census::Census;
pub use generation::{Generation, MAX_EXPANSION, MIN_ERROR_RATE, Plan, Supply};
pub use hash::Hash;
pub use layer::MAX_BYTES;
pub use rebuild::RebuildState;
use standing::Standing;
pub use standing::{Progress, State};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::time::Millis;
use super::token::Token;
use super::trust::Lineage;
use crate::error::{Error, Result};

#[derive(Debug)]
struct Rebuild {
    token: Token,
    lease_until: Millis,
    /// `None` if it fills the live generation, having created the key or being a merge; or if it failed.
    next: Option<Generation>,
    failed: bool,
    /// No earlier add can be missed: its ids are current, or every add was carried over.
    covers_adds: bool,
    /// Its ids come by `feed`, so the adds during it are the application's.
    fed: bool,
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
    /// Something changed, if only a rebuild's generation or the remembered adds.
    pub changed: bool,
}

#[derive(Debug)]
pub struct Filter {
    seed: u64,
    standing: Arc<Standing>,
    live: Generation,
    rebuild: Option<Rebuild>,
    adds: Adds,
}

impl Filter {
    pub fn new(
        plan: Plan,
        progress: Progress,
        lineage: Lineage,
        supply: &mut impl Supply,
    ) -> Result<Self> {
        let (live, standing) = (Generation::new(plan, supply)?, Arc::new(Standing::new(progress)));
        standing.confirm(lineage);
        Ok(Self { seed: supply.random(), standing, live, rebuild: None, adds: Adds::default() })
    }

    /// For a new filter in the place of one that was evicted.
    pub fn note_lost_adds(&mut self) {
        self.adds = Adds::lost();
    }

    pub fn standing(&self) -> &Arc<Standing> {
        &self.standing
    }

    #[inline]
    fn has_overflowed(&self) -> bool {
        self.standing.progress() == Progress::Overflowed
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
        self.standing.state(lineage)
    }

    #[inline]
    pub fn hash(&self, item: &[u8]) -> Hash {
        let hash = xxh3_128_with_seed(item, self.seed);
        Hash(hash as u64, (hash >> 64) as u64)
    }

    /// What an overflowed generation could not take may have gone to its successor.
    #[inline]
    fn heir(&self) -> Option<&Generation> {
        self.next().filter(|_| self.has_overflowed())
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
        self.live.warm(batch, &warm);
        self.next().inspect(|next| next.warm(batch, &warm));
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
                (rebuild.next, rebuild.failed, room.overflowed) = (None, true, true);
            }
        }
        let has_successor = self.next().is_some();
        let given_up = has_successor && self.has_overflowed();
        if given_up || !self.live.lacks_room_for(hash) {
            return room;
        }
        match self.live.grow(supply) {
            Ok(()) => room.grew = true,
            Err(error) => {
                room.overflowed |= !self.has_overflowed();
                self.standing.set_progress(Progress::Overflowed);
                if let Some(rebuild) = self.rebuild.as_mut().filter(|_| in_place) {
                    rebuild.failed = true;
                }
                room.refusal = (!has_successor).then_some(error);
            }
        }
        room
    }

    /// Adds to each generation that has room, and remembers the add. It decides nothing, so replicas run it too.
    #[inline]
    pub fn add(&mut self, hash: Hash) -> Added {
        let new = self.live.insert(hash);
        let next = self.rebuild.as_mut().and_then(|rebuild| rebuild.next.as_mut());
        let new_to_next = next.is_some_and(|next| next.insert(hash));
        let only_in_next = new_to_next && self.has_overflowed();
        let changed = self.adds.record(hash) || new || new_to_next;
        Added { new: new || only_in_next && !self.live.contains(hash), changed }
    }

    /// The caller's word that every id is in.
    pub fn commit(&mut self, lineage: Lineage) -> Result<()> {
        let why = match self.standing.progress() {
            Progress::Partial => "was not reserved, so it may lack earlier ids",
            Progress::Overflowed => "could not take an add",
            progress @ (Progress::Loading | Progress::Committed) => {
                if progress == Progress::Loading {
                    self.adds.restart();
                }
                self.confirm(lineage);
                return Ok(());
            }
        };
        Err(Error::new(format_args!(
            "the filter {why}: it needs a rebuild, with CGUARD.BF.REBUILD and its token"
        )))
    }

    fn confirm(&mut self, lineage: Lineage) {
        self.standing.set_progress(Progress::Committed);
        self.standing.confirm(lineage);
    }
}
