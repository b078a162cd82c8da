//! The geometry of a layer, and how to choose one for a capacity and an error rate.
//!
//! An item sets a few bits in each of a few 64-byte lines, so a lookup costs one or two cache
//! misses rather than one for each bit. Lines fill unevenly, which the classic sizing formula
//! ignores: it would overshoot a 0.1% target by 1.6x. Here the load of a line is Poisson.

use std::cell::Cell;
use std::f64::consts::LN_2;

pub const LINE_BYTES: usize = 64;
const LINE_BITS: f64 = 512.0;
pub const MAX_PROBES: u8 = 8;
/// One 64-bit word yields seven 9-bit positions.
pub const MAX_BITS: u8 = 7;
/// Memory that is worth spending, over a classic filter's, to touch one line fewer.
const AFFORDABLE: f64 = 1.055;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub capacity: u64,
    pub lines: u64,
    /// Lines that an item touches.
    pub probes: u8,
    /// Bits that it sets in each.
    pub bits: u8,
}

impl Shape {
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        // Above this rate so many adds collide that the count of items no longer tells the fill.
        let Density { lines_per_item, probes, bits } = Density::remembered(error_rate.min(0.05));
        // A filter of a few lines can be unlucky as a whole, so it gets three deviations of slack.
        let items = capacity as f64 + 3.0 * (capacity as f64).sqrt();
        Self { capacity, lines: (items * lines_per_item).ceil() as u64, probes, bits }
    }

    pub fn bytes(&self) -> u64 {
        self.lines.saturating_mul(LINE_BYTES as u64)
    }

    pub fn error_rate(&self, items: u64) -> f64 {
        let load = items as f64 * f64::from(self.probes) / self.lines as f64;
        LineErrors::new(self.bits).at(load).powi(self.probes.into())
    }
}

/// The part of a shape that depends only on the error rate.
#[derive(Clone, Copy)]
struct Density {
    lines_per_item: f64,
    probes: u8,
    bits: u8,
}

impl Density {
    /// The search is most of a small filter's cost, and those who make many use one rate.
    fn remembered(error_rate: f64) -> Self {
        thread_local!(static LAST: Cell<Option<(f64, Density)>> = const { Cell::new(None) });
        let known = LAST.get().filter(|&(rate, _)| rate == error_rate);
        let (_, density) = known.unwrap_or_else(|| (error_rate, Self::search(error_rate)));
        LAST.set(Some((error_rate, density)));
        density
    }

    fn search(error_rate: f64) -> Self {
        let ideal_hashes = -error_rate.log2();
        let classic_lines_per_item = ideal_hashes / LN_2 / LINE_BITS;
        let mut best = Self { lines_per_item: f64::INFINITY, probes: 0, bits: 0 };
        for probes in 1..=MAX_PROBES {
            let ideal_bits = (ideal_hashes / f64::from(probes)) as u8;
            for bits in [ideal_bits, ideal_bits + 1].map(|bits| bits.clamp(2, MAX_BITS)) {
                let per_line = error_rate.powf(1.0 / f64::from(probes));
                let lines_per_item = f64::from(probes) / LineErrors::new(bits).max_load(per_line);
                if lines_per_item < best.lines_per_item {
                    best = Self { lines_per_item, probes, bits };
                }
            }
            if best.lines_per_item <= classic_lines_per_item * AFFORDABLE {
                break;
            }
        }
        best
    }
}

/// The chance that a line passes an absent item, by how many items have touched the line.
struct LineErrors([f64; 384]);

impl LineErrors {
    /// Fuller than any layer gets, and light enough that the table covers its tail.
    const MAX_LOAD: f64 = 256.0;

    fn new(bits: u8) -> Self {
        let survives = (1.0 - 1.0 / LINE_BITS).powi(bits.into());
        let mut clear = 1.0;
        Self(std::array::from_fn(|_| {
            let set = 1.0 - clear;
            // Positions may repeat, and the fill varies: each bit found set makes the next likelier.
            let passes = (0..bits).map(|found| set + f64::from(found) * 1.3 * clear / LINE_BITS);
            let chance = passes.product();
            clear *= survives;
            chance
        }))
    }

    fn at(&self, load: f64) -> f64 {
        let load = load.min(Self::MAX_LOAD);
        let (mut poisson, mut sum) = ((-load).exp(), 0.0);
        for (touches, chance) in self.0.iter().enumerate().take(2 * load as usize + 40) {
            sum += poisson * chance;
            poisson *= load / (touches + 1) as f64;
        }
        sum
    }

    fn max_load(&self, error_rate: f64) -> f64 {
        let (mut low, mut high) = (0.0, Self::MAX_LOAD);
        for _ in 0..16 {
            let middle = (low + high) / 2.0;
            if self.at(middle) <= error_rate { low = middle } else { high = middle }
        }
        low
    }
}
