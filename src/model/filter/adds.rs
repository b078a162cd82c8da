//! The ids that came by an add, rather than from a rebuild's list.
//!
//! A list may have been read before any of them existed, so a rebuild from a list must keep them
//! all. A Bloom filter cannot list its items, so their hashes are remembered, up to a limit.

use super::hash::Hash;
use crate::error::Result;
use crate::model::codec::{Reader, Writer, corrupt};

/// Carrying this many over takes as long as one usual batch, and they fit in an effect.
const REMEMBERED: usize = 1024;

/// Which adds are remembered. Stored as its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Extent {
    /// All since the filter was created.
    #[default]
    All,
    /// All since the last commit.
    Recent,
    /// None until the next commit: there were too many.
    None,
    /// As `Recent`, in a filter that lacks earlier adds altogether: they were evicted.
    Lost,
}

#[derive(Debug, Default)]
pub struct Adds {
    extent: Extent,
    /// Sorted, so that a repeated add takes no room.
    hashes: Vec<Hash>,
}

impl Adds {
    pub fn unknown() -> Self {
        Self { extent: Extent::None, hashes: Vec::new() }
    }

    pub fn lost() -> Self {
        Self { extent: Extent::Lost, hashes: Vec::new() }
    }

    pub fn were_lost(&self) -> bool {
        self.extent == Extent::Lost
    }

    pub fn has_all(&self) -> bool {
        self.extent == Extent::All
    }

    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    /// Returns whether anything changed.
    #[inline]
    pub fn record(&mut self, hash: Hash) -> bool {
        self.extent != Extent::None && self.insert(hash)
    }

    fn insert(&mut self, hash: Hash) -> bool {
        match self.hashes.binary_search(&hash) {
            Ok(_) => return false,
            Err(place) if self.hashes.len() < REMEMBERED => self.hashes.insert(place, hash),
            Err(_) if self.were_lost() => return false,
            Err(_) => *self = Self::unknown(),
        }
        true
    }

    /// Some adds may have been lost.
    pub fn doubt(&mut self) {
        if self.has_all() {
            self.extent = Extent::Recent;
        }
    }

    /// At the commit of a rebuild that was fed. Ids that it dropped need no carrying.
    pub fn retain(&mut self, keep: impl FnMut(&Hash) -> bool) {
        if self.has_all() { self.hashes.retain(keep) } else { self.restart() }
    }

    /// At the commit of a filter that was filled by adds. They were a list, and are not carried.
    pub fn restart(&mut self) {
        if !(self.has_all() && self.hashes.is_empty()) {
            *self = Self { extent: Extent::Recent, hashes: Vec::new() };
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.hashes.capacity() * size_of::<Hash>()
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u8(self.extent as u8);
        out.u32(self.hashes.len() as u32);
        self.hashes.iter().for_each(|hash| hash.encode(out));
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let extent = input
            .choice("extent of adds", &[Extent::All, Extent::Recent, Extent::None, Extent::Lost])?;
        let count = input.u32("count of adds", 0..=REMEMBERED as u32)?;
        let hashes: Vec<_> = (0..count).map(|_| Hash::decode(input)).collect::<Result<_>>()?;
        match hashes.is_sorted_by(|earlier, later| earlier < later) {
            true => Ok(Self { extent, hashes }),
            false => Err(corrupt("the remembered adds are out of order")),
        }
    }
}
