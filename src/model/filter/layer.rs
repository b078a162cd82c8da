//! One fixed-size Bloom filter. Which bits an item sets is part of the stored format.

use arrayvec::ArrayVec;

use super::batch::{BATCH, Batch, Picks};
use super::bits::{Bits, Line, Pattern};
use super::hash::Hash;
use super::shape::{LINE_BYTES, MAX_BITS, MAX_PROBES, Shape};
use crate::error::Result;
use crate::model::codec::{Reader, Writer};

/// The highest that the size cap can be set.
pub const MAX_BYTES: u64 = 1 << 40;

#[derive(Debug)]
pub struct Layer {
    pub shape: Shape,
    pub items: u64,
    salt: u64,
    /// A layer fresh from `decode` has none yet.
    pub bits: Bits,
}

impl Layer {
    pub fn new(shape: Shape, salt: u64) -> Result<Self> {
        Ok(Self { shape, items: 0, salt, bits: Bits::zeroed(shape.lines)? })
    }

    #[inline]
    fn line(&self, hash: Hash, probe: u8) -> u64 {
        let word = hash.word(self.salt, 2 * probe);
        ((u128::from(word) * u128::from(self.shape.lines)) >> 64) as u64
    }

    #[inline]
    fn pattern(&self, hash: Hash, probe: u8) -> Pattern {
        Pattern { word: hash.word(self.salt, 2 * probe + 1), count: self.shape.bits }
    }

    #[inline(always)]
    pub fn contains(&self, hash: Hash) -> bool {
        for probe in 0..self.shape.probes {
            if !self.bits.has(self.line(hash, probe), self.pattern(hash, probe)) {
                return false;
            }
        }
        true
    }

    /// Those of `picks` that it contains. Most absent items fail at their first line, so the next
    /// is loaded only for the rest.
    #[inline]
    pub fn members(&self, batch: &Batch, mut picks: Picks, warm: impl Fn(&Line)) -> Picks {
        // A lone item's waits can overlap only with each other.
        if let [hash] = batch[..] {
            self.warm(batch, warm);
            picks.keep_if(0, self.contains(hash));
            return picks;
        }
        if !self.bits.is_dense() {
            picks.indices().for_each(|index| picks.keep_if(index, self.contains(batch[index])));
            return picks;
        }
        for probe in 0..self.shape.probes {
            let mut lines = ArrayVec::<_, BATCH>::new();
            let line = |index: usize| self.bits.line(self.line(batch[index], probe));
            picks.indices().for_each(|index| lines.push(line(index)));
            // In a tight loop the CPU overlaps the page walks, which cost more than the loads.
            lines.iter().for_each(|line| warm(line));
            for (index, line) in picks.indices().zip(&lines) {
                picks.keep_if(index, self.pattern(batch[index], probe).is_in(line));
            }
        }
        picks
    }

    #[inline]
    pub fn warm(&self, batch: &[Hash], warm: impl Fn(&Line)) {
        let probes = if self.bits.is_dense() { self.shape.probes } else { 0 };
        for probe in 0..probes {
            batch.iter().for_each(|&hash| warm(self.bits.line(self.line(hash, probe))));
        }
    }

    /// For an item that is new.
    #[inline]
    pub fn insert(&mut self, hash: Hash) {
        for probe in 0..self.shape.probes {
            self.bits.set(self.line(hash, probe), self.pattern(hash, probe));
        }
        self.items += 1;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.items >= self.shape.capacity
    }

    pub fn allocate(&mut self) -> Result<()> {
        Bits::zeroed(self.shape.lines).map(|bits| self.bits = bits)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.salt == other.salt && self.shape == other.shape && other.bits.chunk_count() > 0
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.shape.capacity);
        out.u64(self.shape.lines);
        out.u8(self.shape.probes);
        out.u8(self.shape.bits);
        out.u64(self.items);
        out.u64(self.salt);
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let shape = Shape {
            capacity: input.u64("capacity", 1..=1 << 48)?,
            lines: input.u64("line count", 1..=MAX_BYTES / LINE_BYTES as u64)?,
            probes: input.u8("lines per item", 1..=MAX_PROBES)?,
            bits: input.u8("bits per line", 1..=MAX_BITS)?,
        };
        Ok(Self {
            shape,
            items: input.u64("item count", 0..=shape.capacity)?,
            salt: input.u64("salt", 0..=u64::MAX)?,
            bits: Bits::default(),
        })
    }
}
