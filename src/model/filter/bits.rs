//! A layer's bits, in segments.
//!
//! The system hands out a new layer's pages one fault at a time, and a first batch of 1,000 adds
//! would touch 2,000 of them: 6 ms, or 30 on some virtual machines. So a large layer's segments
//! start *sparse*: their pages are left alone, and what is set in them is kept in a short list.
//! As adds arrive, one segment after another is written out, and so made *dense*.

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
/// A segment is made dense after this many patterns, which also bounds each list.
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
        let mut word = self.word;
        (0..self.count).map(move |_| {
            let position = word as usize % 512;
            word >>= 9;
            position
        })
    }

    #[inline]
    pub fn is_in(self, line: &Line) -> bool {
        let words = line.as_chunks::<8>().0;
        let from = |position: usize| u64::from_le_bytes(words[position / 64]) >> (position % 64);
        // No early exit: each bit is a coin toss that the branch predictor would lose.
        self.positions().fold(1, |all, position| all & from(position)) == 1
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
    /// Reserved at once, so that the server counts it, but empty for as long as it is sparse.
    allocation: Vec<u8>,
    /// Where the first whole cache line begins.
    start: usize,
    line_count: usize,
    /// While it is sparse; sorted by line.
    marks: Vec<Mark>,
}

impl Segment {
    fn sparse(line_count: usize) -> Result<Self> {
        let (mut allocation, size) = (Vec::<u8>::new(), (line_count + 1) * LINE_BYTES - 1);
        allocation.try_reserve_exact(size).map_err(|_| Error::no_memory(size))?;
        let start = allocation.as_ptr().addr().wrapping_neg() % LINE_BYTES;
        Ok(Self { allocation, start, line_count, marks: Vec::new() })
    }

    #[inline]
    fn is_sparse(&self) -> bool {
        self.allocation.is_empty()
    }

    /// None while it is sparse.
    #[inline]
    fn lines(&self) -> &[Line] {
        self.allocation.get(self.start..).unwrap_or_default().as_chunks().0
    }

    #[inline]
    fn lines_mut(&mut self) -> &mut [Line] {
        self.allocation.get_mut(self.start..).unwrap_or_default().as_chunks_mut().0
    }

    /// A line of a sparse segment.
    #[cold]
    fn assemble(&self, place: u16) -> Line {
        let (mut line, first) = ([0; LINE_BYTES], self.marks.partition_point(|it| it.line < place));
        let in_line = self.marks[first..].iter().take_while(|mark| mark.line == place);
        in_line.for_each(|mark| mark.set_in(&mut line));
        line
    }

    #[cold]
    fn mark(&mut self, place: u16, Pattern { word, count }: Pattern) {
        let index = self.marks.partition_point(|mark| mark.line < place);
        self.marks.insert(index, Mark { line: place, count, word });
    }

    fn make_dense(&mut self) {
        self.allocation.resize(self.start + self.line_count * LINE_BYTES, 0);
        write_out(&std::mem::take(&mut self.marks), self.lines_mut());
    }

    fn chunk(&self) -> Cow<'_, [u8]> {
        if !self.is_sparse() {
            return Cow::Borrowed(self.lines().as_flattened());
        }
        let mut lines = vec![[0; LINE_BYTES]; self.line_count];
        write_out(&self.marks, &mut lines);
        Cow::Owned(lines.into_flattened())
    }

    fn overwrite(&mut self, chunk: &[u8]) -> Result<()> {
        if chunk.len() != self.line_count * LINE_BYTES {
            return Err(corrupt("a chunk of bits has the wrong length"));
        }
        self.marks = Vec::new();
        self.allocation.resize(self.start, 0);
        self.allocation.extend_from_slice(chunk);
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
    /// How many of them are sparse.
    sparse: usize,
    /// Patterns set since a segment was last made dense.
    patterns: u32,
}

impl Bits {
    pub fn zeroed(lines: u64) -> Result<Self> {
        let mut segments = Vec::new();
        let count = lines.div_ceil(SEGMENT_LINES) as usize;
        segments
            .try_reserve_exact(count)
            .map_err(|_| Error::no_memory(count * size_of::<Segment>()))?;
        for lines in segment_sizes(lines) {
            segments.push(Segment::sparse(lines)?);
        }
        let mut bits = Self { sparse: segments.len(), segments, patterns: 0 };
        // So a small layer is never sparse.
        bits.make_one_dense();
        Ok(bits)
    }

    /// Allocates only as data arrives, so that a false header cannot claim memory.
    pub fn read<B: AsRef<[u8]>>(lines: u64, mut next: impl FnMut() -> Result<B>) -> Result<Self> {
        let mut bits = Self::default();
        for lines in segment_sizes(lines) {
            let chunk = next()?;
            let mut segment = Segment::sparse(lines)?;
            segment.overwrite(chunk.as_ref())?;
            bits.segments.push(segment);
        }
        Ok(bits)
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.sparse == 0
    }

    /// Only if `is_dense`.
    #[inline]
    pub fn line(&self, line: u64) -> &Line {
        let (segment, place) = locate(line);
        &self.segments[segment].lines()[place]
    }

    #[inline]
    pub fn has(&self, line: u64, pattern: Pattern) -> bool {
        let (segment, place) = locate(line);
        let segment = &self.segments[segment];
        match segment.lines().get(place) {
            Some(line) => pattern.is_in(line),
            None => pattern.is_in(&segment.assemble(place as u16)),
        }
    }

    #[inline]
    pub fn set(&mut self, line: u64, pattern: Pattern) {
        let (segment, place) = locate(line);
        let segment = &mut self.segments[segment];
        match segment.lines_mut().get_mut(place) {
            Some(line) => pattern.set_in(line),
            None => segment.mark(place as u16, pattern),
        }
        if !self.is_dense() {
            self.patterns += 1;
            if self.patterns == PATTERNS_PER_SEGMENT {
                self.make_one_dense();
            }
        }
    }

    #[cold]
    fn make_one_dense(&mut self) {
        if let Some(segment) = self.segments.iter_mut().find(|segment| segment.is_sparse()) {
            segment.make_dense();
            (self.sparse, self.patterns) = (self.sparse - 1, 0);
        }
    }

    pub fn set_all(&mut self) {
        for segment in &mut self.segments {
            segment.make_dense();
            segment.allocation.fill(u8::MAX);
        }
        self.sparse = 0;
    }

    pub fn heap_bytes(&self) -> usize {
        let bytes =
            |it: &Segment| it.allocation.capacity() + it.marks.capacity() * size_of::<Mark>();
        self.segments.iter().map(bytes).sum::<usize>()
            + self.segments.capacity() * size_of::<Segment>()
    }

    pub fn chunk_count(&self) -> usize {
        self.segments.len()
    }

    pub fn chunks(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        self.segments.iter().map(Segment::chunk)
    }

    pub fn write_chunk(&mut self, index: usize, chunk: &[u8]) -> Result<()> {
        let was_sparse = self.segments[index].is_sparse();
        self.segments[index].overwrite(chunk).map(|()| self.sparse -= usize::from(was_sparse))
    }
}
