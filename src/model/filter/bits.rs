//! A layer's bits, in segments.
//!
//! The system hands out a new layer's pages one fault at a time, and a first batch of 1,000 adds
//! would touch 2,000 of them: 6 ms, or 30 on some virtual machines. So a large layer's segments
//! start *sparse*: their pages are left alone, and what is set in them is kept in a short list.
//! As adds arrive, one segment after another is written out.

use std::borrow::Cow;

use bitvec::order::Lsb0;
use bitvec::view::BitView;

use super::shape::LINE_BYTES;
use crate::error::{Error, Result};
use crate::model::codec::corrupt;

pub type Line = [u8; LINE_BYTES];

/// With its slack for alignment, a segment is exactly one of the allocator's size classes. A
/// single allocation would be rounded up by as much as a quarter, and saved and loaded in one piece.
const SEGMENT_LINES: u64 = 4095;
/// So few segments have too few pages to stall anyone.
const NEVER_SPARSE: usize = 2;
/// A segment is written out after this many patterns, which also bounds each list.
const PATTERNS_PER_SEGMENT: u32 = 1000;

/// The bits that one item has in one line: `count` positions, as 9-bit groups of `word`.
#[derive(Debug, Clone, Copy)]
pub struct Pattern {
    pub word: u64,
    pub count: u8,
}

impl Pattern {
    #[inline]
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |n| (self.word >> (9 * n)) as usize % 512)
    }

    #[inline]
    pub fn is_in(self, line: &Line) -> bool {
        let bits = line.view_bits::<Lsb0>();
        // No early exit: each bit is a coin toss that the branch predictor would lose.
        self.positions().fold(true, |all, position| all & bits[position])
    }

    #[inline]
    fn set_in(self, line: &mut Line) {
        let bits = line.view_bits_mut::<Lsb0>();
        self.positions().for_each(|position| bits.set(position, true));
    }
}

/// A pattern in a sparse segment. It has the pattern's fields, so that it fits in 16 bytes.
#[derive(Debug, Clone, Copy)]
struct Mark {
    line: u16,
    count: u8,
    word: u64,
}

impl Mark {
    fn set_in(self, line: &mut Line) {
        Pattern { word: self.word, count: self.count }.set_in(line);
    }
}

fn write_out(marks: &[Mark], lines: &mut [Line]) {
    marks.iter().for_each(|mark| mark.set_in(&mut lines[usize::from(mark.line)]));
}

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

fn segment_sizes(lines: u64) -> impl Iterator<Item = usize> {
    (0..lines.div_ceil(SEGMENT_LINES))
        .map(move |n| (lines - n * SEGMENT_LINES).min(SEGMENT_LINES) as usize)
}

/// The segment, and the line in it.
#[inline]
fn locate(line: u64) -> (usize, usize) {
    ((line / SEGMENT_LINES) as usize, (line % SEGMENT_LINES) as usize)
}

#[derive(Debug, Default)]
pub struct Bits {
    segments: Vec<Segment>,
    /// A list for each sparse segment, sorted by line. The sparse segments are the first ones.
    sparse: Vec<Vec<Mark>>,
    /// Patterns set since a segment was last written out.
    patterns: u32,
}

impl Bits {
    pub fn zeroed(lines: u64) -> Result<Self> {
        let segments: Vec<_> = segment_sizes(lines).map(Segment::zeroed).collect::<Result<_>>()?;
        let sparse = vec![Vec::new(); segments.len().saturating_sub(NEVER_SPARSE)];
        Ok(Self { segments, sparse, patterns: 0 })
    }

    /// Allocates only as data arrives, so that a false header cannot claim memory.
    pub fn read<B: AsRef<[u8]>>(lines: u64, mut next: impl FnMut() -> Result<B>) -> Result<Self> {
        let mut bits = Self::default();
        for lines in segment_sizes(lines) {
            let chunk = next()?;
            let mut segment = Segment::zeroed(lines)?;
            segment.overwrite(chunk.as_ref())?;
            bits.segments.push(segment);
        }
        Ok(bits)
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.sparse.is_empty()
    }

    /// Where a line is in memory. It holds the line's bits only if `is_dense`.
    #[inline]
    pub fn line(&self, line: u64) -> &Line {
        let (segment, line) = locate(line);
        &self.segments[segment].lines()[line]
    }

    #[inline]
    pub fn has(&self, line: u64, pattern: Pattern) -> bool {
        let (segment, place) = locate(line);
        match self.sparse.get(segment) {
            None => pattern.is_in(self.line(line)),
            Some(marks) => pattern.is_in(&Self::assemble(marks, place as u16)),
        }
    }

    fn assemble(marks: &[Mark], place: u16) -> Line {
        let (mut line, first) = ([0; LINE_BYTES], marks.partition_point(|mark| mark.line < place));
        let in_line = marks[first..].iter().take_while(|mark| mark.line == place);
        in_line.for_each(|mark| mark.set_in(&mut line));
        line
    }

    #[inline]
    pub fn set(&mut self, line: u64, pattern: Pattern) {
        let (segment, place) = locate(line);
        match self.sparse.get_mut(segment) {
            None => pattern.set_in(&mut self.segments[segment].lines_mut()[place]),
            Some(marks) => {
                let mark = Mark { line: place as u16, count: pattern.count, word: pattern.word };
                marks.insert(marks.partition_point(|other| other.line < mark.line), mark);
            }
        }
        if !self.is_dense() {
            self.count_pattern();
        }
    }

    fn count_pattern(&mut self) {
        self.patterns = (self.patterns + 1) % PATTERNS_PER_SEGMENT;
        if self.patterns == 0
            && let Some(marks) = self.sparse.pop()
        {
            let segment = &mut self.segments[self.sparse.len()];
            // Takes all its page faults now, so that they do not pile up for a later batch.
            segment.allocation.fill(0);
            write_out(&marks, segment.lines_mut());
        }
    }

    /// Makes every segment dense, touching only the pages that have bits.
    fn write_all_out(&mut self) {
        for (marks, segment) in std::mem::take(&mut self.sparse).iter().zip(&mut self.segments) {
            write_out(marks, segment.lines_mut());
        }
    }

    pub fn set_all(&mut self) {
        self.sparse.clear();
        self.segments.iter_mut().for_each(|segment| segment.allocation.fill(u8::MAX));
    }

    pub fn heap_bytes(&self) -> usize {
        let bits: usize = self.segments.iter().map(|segment| segment.allocation.len()).sum();
        let marks: usize = self.sparse.iter().map(Vec::capacity).sum();
        bits + self.segments.capacity() * size_of::<Segment>() + marks * size_of::<Mark>()
    }

    pub fn chunk_count(&self) -> usize {
        self.segments.len()
    }

    pub fn chunks(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        self.segments.iter().enumerate().map(|(index, segment)| match self.sparse.get(index) {
            None => Cow::Borrowed(segment.lines().as_flattened()),
            Some(marks) => {
                let mut lines = vec![[0; LINE_BYTES]; segment.lines().len()];
                write_out(marks, &mut lines);
                Cow::Owned(lines.into_flattened())
            }
        })
    }

    pub fn write_chunk(&mut self, index: usize, chunk: &[u8]) -> Result<()> {
        self.write_all_out();
        self.segments[index].overwrite(chunk)
    }
}
