//! The most read keys of the last seconds, from a sample of reads.
//!
//! Time is cut into slices. Each has its own sampling stride, chosen so that it sees a few
//! thousand reads: exact when traffic is light, and next to free when it is heavy. A closed slice
//! keeps only its top keys, and is dropped when old, which is how cooled keys are forgotten.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use heavykeeper::TopK;
use xxhash_rust::xxh3::xxh3_64;

pub const MAX_COUNT: usize = 100;
const REMEMBERED: Duration = Duration::from_secs(10);
const SLICE: Duration = Duration::from_secs(1);
const SAMPLES_PER_SECOND: f64 = 12_000.0;
/// A slice with this many samples closes early, so that a burst soon gets a longer stride.
const MAX_SAMPLES: u32 = 16_384;
const MAX_SLICES: usize = 24;
const LONGEST_NAME: usize = 256;

/// Inline, so that counting a read allocates nothing.
type Name = ArrayVec<u8, LONGEST_NAME>;

struct Slice {
    began: Instant,
    reads: Vec<(Vec<u8>, u64)>,
}

pub struct HotKeys {
    sketch: TopK<Name>,
    began: Instant,
    samples: u32,
    stride: u32,
    closed: VecDeque<Slice>,
}

fn sketch(seed: u64) -> TopK<Name> {
    TopK::with_seed(MAX_COUNT + 28, 2048, 2, 0.9, seed)
}

fn bounded(name: &[u8]) -> Name {
    Name::try_from(name).unwrap_or_else(|_| {
        let mut cut = Name::from_iter(name[..LONGEST_NAME - "...".len() - 16].iter().copied());
        write!(cut, "...{:016x}", xxh3_64(name)).expect("room was left for it");
        cut
    })
}

impl HotKeys {
    pub fn new(now: Instant, random: u64) -> Self {
        Self { sketch: sketch(random), began: now, samples: 0, stride: 1, closed: VecDeque::new() }
    }

    /// Counts a sampled read, and returns how many reads to skip before the next.
    pub fn sample(&mut self, name: &[u8], now: impl Fn() -> Instant, random: u64) -> u32 {
        if self.samples == 0 && self.stride == 1 {
            self.began = now();
        }
        self.sketch.add(&bounded(name), 1);
        self.samples += 1;
        if self.samples == MAX_SAMPLES {
            self.close_slice(now(), random);
        }
        self.skip(random)
    }

    /// At random, because a fixed stride would keep step with a client's loop.
    fn skip(&self, random: u64) -> u32 {
        (random % u64::from(2 * self.stride - 1)) as u32
    }

    /// Call a few times a second. After a slice closes, returns how many reads to skip.
    pub fn tick(&mut self, now: Instant, random: u64) -> Option<u32> {
        self.closed.retain(|slice| now - slice.began < REMEMBERED);
        (now - self.began >= SLICE).then(|| {
            self.close_slice(now, random);
            self.skip(random)
        })
    }

    fn close_slice(&mut self, now: Instant, random: u64) {
        let reads = f64::from(self.samples) * f64::from(self.stride);
        if self.samples > 0 {
            if self.closed.len() == MAX_SLICES {
                self.closed.pop_front();
            }
            self.closed.push_back(self.open_slice());
            self.sketch = sketch(random);
        }
        let rate = reads / (now - self.began).as_secs_f64().max(0.001);
        self.stride = (rate / SAMPLES_PER_SECOND).ceil().clamp(1.0, 4096.0) as u32;
        (self.began, self.samples) = (now, 0);
    }

    fn open_slice(&self) -> Slice {
        // Borrowed, or the result would take over the list's far larger allocation.
        let top = self.sketch.list();
        let reads = top
            .iter()
            .map(|node| (node.item.to_vec(), node.count * u64::from(self.stride)))
            .collect();
        Slice { began: self.began, reads }
    }

    /// Names and reads per second, hottest first. Quiet time before the traffic does not dilute a rate.
    pub fn top(&self, now: Instant, count: usize) -> Vec<(Vec<u8>, u64)> {
        let open = self.open_slice();
        let seconds = (now - self.closed.front().unwrap_or(&open).began).max(SLICE).as_secs_f64();
        let mut totals = HashMap::<&[u8], u64>::new();
        for (name, reads) in self.closed.iter().chain([&open]).flat_map(|slice| &slice.reads) {
            *totals.entry(name).or_default() += reads;
        }
        let mut top: Vec<_> = totals.into_iter().collect();
        top.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(b.0)));
        let rate = |reads| ((reads as f64 / seconds).round() as u64).max(1);
        top.into_iter().take(count).map(|(name, reads)| (name.to_vec(), rate(reads))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 1_000_000;

    #[test]
    fn it_finds_the_top_of_zipf_traffic_and_forgets_it() {
        let mut sum = 0.0;
        let mut cumulative = Vec::new();
        for rank in 1..=KEYS {
            sum += 1.0 / rank as f64;
            cumulative.push(sum);
        }
        for rate in [5_000, 1_000_000] {
            let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(3));
            let (mut hot, mut skip, mut now) = (HotKeys::new(start, 1), 0, start);
            for read in 0..5 * rate {
                now = start + Duration::from_secs(read) / rate as u32;
                if read % (rate / 10) == 0 {
                    skip = hot.tick(now, random.u64(..)).unwrap_or(skip);
                }
                skip = skip.checked_sub(1).unwrap_or_else(|| {
                    let point = random.f64() * sum;
                    let rank = cumulative.partition_point(|&sum| sum < point) + 1;
                    hot.sample(rank.to_string().as_bytes(), || now, random.u64(..))
                });
            }
            let top = hot.top(now, 10);
            let rank = |name: &[u8]| str::from_utf8(name).unwrap().parse::<f64>().unwrap();
            assert!(top.iter().filter(|(name, _)| rank(name) <= 10.0).count() >= 9, "{top:?}");
            for (name, estimate) in &top {
                let truth = rate as f64 / rank(name) / sum;
                assert!((*estimate as f64 / truth - 1.0).abs() < 0.25, "{top:?}");
            }
            for tick in 1..=110 {
                hot.tick(now + SLICE * tick / 10, 1);
            }
            assert_eq!(hot.top(now + SLICE * 11, 10), []);
        }
    }

    #[test]
    fn long_names_are_cut_but_kept_apart() {
        let (a, b) = ([b'x'; 1000], [b'x'; 1001]);
        assert_eq!(bounded(&a).len(), LONGEST_NAME);
        assert_ne!(bounded(&a), bounded(&b));
    }
}
