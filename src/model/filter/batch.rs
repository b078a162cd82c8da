//! Items that are looked up together, so that the waits for their cache lines overlap.

use std::iter::successors;

use arrayvec::ArrayVec;

use super::hash::Hash;

pub const BATCH: usize = u64::BITS as usize;

pub type Batch = ArrayVec<Hash, BATCH>;

/// Some of a batch's items: a bit for each.
#[derive(Debug, Clone, Copy)]
pub struct Picks(u64);

impl Picks {
    #[inline]
    pub fn all(batch: &Batch) -> Self {
        Self(u64::MAX.unbounded_shr((BATCH - batch.len()) as u32))
    }

    #[inline]
    pub fn has(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    #[inline]
    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    #[inline]
    pub fn keep_if(&mut self, index: usize, keep: bool) {
        self.0 &= !(u64::from(!keep) << index);
    }

    #[inline]
    pub fn indices(self) -> impl Iterator<Item = usize> {
        successors(Some(self.0), |left| Some(left & left.wrapping_sub(1)))
            .take_while(|&left| left != 0)
            .map(|left| left.trailing_zeros() as usize)
    }
}
