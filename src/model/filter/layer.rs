//! One fixed-size Bloom filter. Which bits an item sets is part of the stored format.

use arrayvec::ArrayVec;
use bitvec::order::Lsb0;
use bitvec::view::BitView;

use super::batch::{BATCH, Batch, Picks};
use super::hash::Hash;
use super::shape::{LINE_BYTES, MAX_BITS, MAX_PROBES, Shape};
use crate::error::{Error, Result};
use crate::model::codec::{Reader, Writer, corrupt};

pub type Line = [u8; LINE_BYTES];

/// With its slack for alignment, a segment is exactly one of the allocator's size classes. A
/// single allocation would be rounded up by as much as a quarter, and saved and loaded in one piece.
const SEGMENT_LINES: u64 = 4095;

#[derive(Debug)]
struct Segment {
    allocation: Box<[u8]>,
    /// Where the first whole cache line begins.
    start: usize,
}

impl Segment {
    /// Zeroed pages are not touched until used, so even a large layer is reserved quickly.
    fn zeroed(lines: usize) -> Result<Self> {
        let size = (lines + 1) * LINE_BYTES - 1;
        let allocation: Box<[u8]> =
            bytemuck::try_zeroed_slice_box(size).map_err(|()| Error::no_memory(size))?;
        Ok(Self { start: allocation.as_ptr().addr().wrapping_neg() % LINE_BYTES, allocation })
    }

    #[inline]
    fn lines(&self) -> &[Line] {
        self.allocation[self.start..].as_chunks().0
    }

    #[inline]
    fn lines_mut(&mut self) -> &mut [Line] {
        self.allocation[self.start..].as_chunks_mut().0
    }

    fn overwrite(&mut self, chunk: &[u8]) -> Result<()> {
        let bytes = self.lines_mut().as_flattened_mut();
        if bytes.len() != chunk.len() {
            return Err(corrupt("a chunk of bits has the wrong length"));
        }
        bytes.copy_from_slice(chunk);
        Ok(())
    }
}

/// A layer fresh from `decode` has no bits: it gets them from `read_chunks`, `allocate` or `take_bits`.
#[derive(Debug)]
pub struct Layer {
    pub shape: Shape,
    pub items: u64,
    salt: u64,
    segments: Vec<Segment>,
}

impl Layer {
    pub fn new(shape: Shape, salt: u64) -> Result<Self> {
        let mut layer = Self { shape, items: 0, salt, segments: Vec::new() };
        layer.allocate()?;
        Ok(layer)
    }

    /// The segment, and the line in it.
    #[inline]
    fn locate(&self, hash: Hash, probe: u8) -> (usize, usize) {
        let word = hash.word(self.salt, 2 * probe);
        let line = ((u128::from(word) * u128::from(self.shape.lines)) >> 64) as u64;
        ((line / SEGMENT_LINES) as usize, (line % SEGMENT_LINES) as usize)
    }

    #[inline]
    fn positions(&self, hash: Hash, probe: u8) -> impl Iterator<Item = usize> + use<> {
        let mut word = hash.word(self.salt, 2 * probe + 1);
        (0..self.shape.bits).map(move |_| {
            let position = word as usize % 512;
            word >>= 9;
            position
        })
    }

    #[inline]
    fn line(&self, hash: Hash, probe: u8) -> &Line {
        let (segment, line) = self.locate(hash, probe);
        &self.segments[segment].lines()[line]
    }

    #[inline]
    fn has_bits(&self, line: &Line, hash: Hash, probe: u8) -> bool {
        let bits = line.view_bits::<Lsb0>();
        // No early exit: each bit is a coin toss that the branch predictor would lose.
        self.positions(hash, probe).fold(true, |all, position| all & bits[position])
    }

    #[inline(always)]
    pub fn contains(&self, hash: Hash) -> bool {
        for probe in 0..self.shape.probes {
            if !self.has_bits(self.line(hash, probe), hash, probe) {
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
        for probe in 0..self.shape.probes {
            let mut lines = ArrayVec::<_, BATCH>::new();
            picks.indices().for_each(|index| lines.push(self.line(batch[index], probe)));
            // In a tight loop the CPU overlaps the page walks, which cost more than the loads.
            lines.iter().for_each(|line| warm(line));
            for (index, line) in picks.indices().zip(&lines) {
                picks.keep_if(index, self.has_bits(line, batch[index], probe));
            }
        }
        picks
    }

    #[inline]
    pub fn warm(&self, batch: &Batch, warm: impl Fn(&Line)) {
        for probe in 0..self.shape.probes {
            batch.iter().for_each(|&hash| warm(self.line(hash, probe)));
        }
    }

    /// For an item that is new.
    #[inline]
    pub fn insert(&mut self, hash: Hash) {
        for probe in 0..self.shape.probes {
            let ((segment, line), positions) =
                (self.locate(hash, probe), self.positions(hash, probe));
            let bits = self.segments[segment].lines_mut()[line].view_bits_mut::<Lsb0>();
            positions.for_each(|position| bits.set(position, true));
        }
        self.items += 1;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.items >= self.shape.capacity
    }

    pub fn heap_bytes(&self) -> usize {
        let bits: usize = self.segments.iter().map(|segment| segment.allocation.len()).sum();
        bits + self.segments.capacity() * size_of::<Segment>()
    }

    fn segment_lines(&self) -> impl Iterator<Item = usize> + use<> {
        let lines = self.shape.lines;
        (0..lines.div_ceil(SEGMENT_LINES))
            .map(move |n| (lines - n * SEGMENT_LINES).min(SEGMENT_LINES) as usize)
    }

    pub fn allocate(&mut self) -> Result<()> {
        self.segments = self.segment_lines().map(Segment::zeroed).collect::<Result<_>>()?;
        Ok(())
    }

    /// Makes it hold every item.
    pub fn saturate(&mut self) {
        self.segments.iter_mut().for_each(|segment| segment.allocation.fill(u8::MAX));
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.salt == other.salt && self.shape == other.shape && !other.segments.is_empty()
    }

    pub fn take_bits(&mut self, other: &mut Self) {
        self.segments = std::mem::take(&mut other.segments);
    }

    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.segments.iter().map(|segment| segment.lines().as_flattened())
    }

    /// Allocates only as data arrives, so that a false header cannot claim memory.
    pub fn read_chunks<B: AsRef<[u8]>>(
        &mut self,
        mut next: impl FnMut() -> Result<B>,
    ) -> Result<()> {
        for lines in self.segment_lines() {
            let chunk = next()?;
            let mut segment = Segment::zeroed(lines)?;
            segment.overwrite(chunk.as_ref())?;
            self.segments.push(segment);
        }
        Ok(())
    }

    pub fn chunk_count(&self) -> usize {
        self.segments.len()
    }

    pub fn write_chunk(&mut self, index: usize, chunk: &[u8]) -> Result<()> {
        self.segments[index].overwrite(chunk)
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
            lines: input.u64("line count", 1..=super::MAX_BYTES / LINE_BYTES as u64)?,
            probes: input.u8("lines per item", 1..=MAX_PROBES)?,
            bits: input.u8("bits per line", 1..=MAX_BITS)?,
        };
        Ok(Self {
            shape,
            items: input.u64("item count", 0..=shape.capacity)?,
            salt: input.u64("salt", 0..=u64::MAX)?,
            segments: Vec::new(),
        })
    }
}
