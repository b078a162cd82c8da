//! A sliding-window rate limiter in bounded memory.
//!
//! Admissions that come within a 24th of the window share a bucket, which counts until its *last*
//! admission leaves the window. So nothing is forgotten early and the limit is never exceeded;
//! nothing is remembered more than a 24th too long, so an overload gets 24/25 of the limit.
//! Weighting the previous fixed window, or GCRA, would be smaller but can admit up to twice the limit.

use std::collections::VecDeque;

use super::codec::{Reader, Writer};
use super::effect::Kind;
use super::stored::{Stored, Type};
use super::time::{LONGEST, Micros, Millis, NEVER};
use crate::error::Result;

const SLICES: Micros = 24;
const MAX_BUCKETS: usize = SLICES as usize + 2;
const LATEST: Micros = NEVER * 500;

/// Packed, to keep a full limiter in the allocator's 320-byte class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Bucket {
    last: Micros,
    count: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub limit: u32,
    pub span: Millis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    pub allowed: bool,
    pub remaining: u32,
    /// -1 if no wait would help.
    pub retry: Millis,
}

/// One recorded admission: all that a replica needs to do the same.
#[derive(Debug, Clone, Copy)]
pub struct Spend {
    pub at: Micros,
    pub span: Millis,
    pub cost: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Window {
    buckets: VecDeque<Bucket>,
    total: u64,
    newest_opened: Micros,
    span: Millis,
}

impl Window {
    pub fn judge(&self, now: Micros, rate: Rate, cost: u32) -> Admission {
        let horizon = now.max(self.newest()) - rate.span * 1000;
        let mut buckets = self.buckets.iter().peekable();
        let mut used = self.total;
        while let Some(bucket) = buckets.next_if(|bucket| bucket.last <= horizon) {
            used -= u64::from(bucket.count);
        }
        let remaining = u64::from(rate.limit).saturating_sub(used) as u32;
        if cost <= remaining {
            return Admission { allowed: true, remaining: remaining - cost, retry: 0 };
        }
        let makes_room = buckets.find(|bucket| {
            used -= u64::from(bucket.count);
            used + u64::from(cost) <= rate.limit.into()
        });
        let retry = makes_room.map_or(-1, |bucket| (bucket.last - horizon + 999) / 1000);
        Admission { allowed: false, remaining, retry }
    }

    /// The last window's length, and what was admitted in it up to now.
    pub fn usage(&self, now: Micros) -> (Millis, u32) {
        let whole = Rate { limit: u32::MAX, span: self.span };
        (self.span, u32::MAX - self.judge(now, whole, 0).remaining)
    }

    /// Whether the clock has stepped back. Even a refusal must then be recorded, at no cost, or
    /// the window would stand still until the clock caught up.
    pub fn is_ahead_of(&self, now: Micros) -> bool {
        now < self.newest()
    }

    pub fn record(&mut self, Spend { at, span, cost }: Spend) {
        self.rewind_to(at);
        if cost == 0 {
            return;
        }
        self.span = span;
        while self.buckets.front().is_some_and(|oldest| oldest.last <= at - span * 1000) {
            self.total -= u64::from(self.buckets.pop_front().map_or(0, |oldest| oldest.count));
        }
        let joins = at - self.newest_opened < self.slice();
        if !joins || self.buckets.is_empty() {
            self.open_bucket(at);
        }
        if let Some(newest) = self.buckets.back_mut() {
            let cost = cost.min(u32::MAX - newest.count);
            *newest = Bucket { last: at, count: newest.count + cost };
            self.total += u64::from(cost);
        }
    }

    /// Changes only when a bucket opens, which spares most admissions a new TTL.
    pub fn expires_at(&self) -> Millis {
        (self.newest_opened + self.slice()) / 1000 + self.span + 1
    }

    fn slice(&self) -> Micros {
        self.span * 1000 / SLICES
    }

    fn newest(&self) -> Micros {
        self.buckets.back().map_or(0, |bucket| bucket.last)
    }

    fn rewind_to(&mut self, now: Micros) {
        let step = self.newest() - now;
        if step > 0 {
            self.newest_opened = (self.newest_opened - step).max(0);
            self.buckets.iter_mut().for_each(|bucket| bucket.last = (bucket.last - step).max(0));
        }
    }

    fn open_bucket(&mut self, at: Micros) {
        // Only a lengthened window fills every bucket. Counting the oldest for longer is safe.
        if self.buckets.len() == MAX_BUCKETS
            && let Some(oldest) = self.buckets.pop_front()
        {
            let kept = oldest.count.min(u32::MAX - self.buckets[0].count);
            self.buckets[0].count += kept;
            self.total -= u64::from(oldest.count - kept);
        }
        let len = self.buckets.len();
        if len == self.buckets.capacity() {
            self.buckets.reserve_exact((len * 2).clamp(2, MAX_BUCKETS) - len);
        }
        self.buckets.push_back(Bucket { last: at, count: 0 });
        self.newest_opened = at;
    }
}

impl Spend {
    pub fn encode(&self, out: &mut Writer) {
        out.i64(self.at);
        out.i64(self.span);
        out.u32(self.cost);
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self {
            at: input.i64("admission time", 0..=LATEST)?,
            span: input.i64("window", 1..=LONGEST)?,
            cost: input.u32("cost", 0..=u32::MAX)?,
        })
    }
}

impl Stored for Window {
    const TYPE: Type = Type::Window;
    const SNAPSHOT: Kind = Kind::WindowSnapshot;

    fn encode(&self, out: &mut Writer) {
        out.i64(self.span);
        out.i64(self.newest_opened);
        out.u8(self.buckets.len() as u8);
        for bucket in &self.buckets {
            out.i64(bucket.last);
            out.u32(bucket.count);
        }
    }

    fn decode(input: &mut Reader) -> Result<Self> {
        let span = input.i64("window", 0..=LONGEST)?;
        let newest_opened = input.i64("bucket start", 0..=LATEST)?;
        let len = input.u8("bucket count", 0..=MAX_BUCKETS as u8)?;
        let buckets = VecDeque::with_capacity(len.into());
        let mut window = Self { buckets, total: 0, newest_opened, span };
        for _ in 0..len {
            let last = input.i64("bucket time", window.newest()..=LATEST)?;
            let count = input.u32("bucket size", 1..=u32::MAX)?;
            window.buckets.push_back(Bucket { last, count });
            window.total += u64::from(count);
        }
        Ok(window)
    }

    fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn heap_bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<Bucket>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    const START: Micros = 1_800_000_000_000_000;

    fn offer(window: &mut Window, at: Micros, rate: Rate, cost: u32) -> Admission {
        let admission = window.judge(at, rate, cost);
        if admission.allowed || window.is_ahead_of(at) {
            window.record(Spend { at, span: rate.span, cost: cost * u32::from(admission.allowed) });
        }
        admission
    }

    fn admitted_since(log: &[(Micros, u32)], horizon: Micros) -> u32 {
        log.iter().rev().take_while(|(at, _)| *at > horizon).map(|(_, cost)| cost).sum()
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn it_matches_an_exact_log_to_within_a_slice(
            limit in 1..200u32,
            span in 1..500i64,
            offers in prop::collection::vec((prop_oneof![0..50i64, 0..30_000i64], 1..5u32), 1..600),
        ) {
            let (rate, mut window, mut log, mut now) = (Rate { limit, span }, Window::default(), vec![], START);
            for (gap, cost) in offers {
                now += gap;
                let admission = offer(&mut window, now, rate, cost);
                let horizon = now - span * 1000;
                if admission.allowed {
                    log.push((now, cost));
                    prop_assert!(admitted_since(&log, horizon) + admission.remaining <= limit);
                    prop_assert!(window.expires_at() * 1000 >= now + span * 1000);
                } else if cost <= limit {
                    prop_assert!(admitted_since(&log, horizon - window.slice()) + cost > limit);
                    prop_assert!(window.judge(now + admission.retry * 1000, rate, cost).allowed);
                    prop_assert!(!window.judge(now + (admission.retry - 1) * 1000, rate, cost).allowed);
                } else {
                    prop_assert_eq!(admission.retry, -1);
                }
                prop_assert!(window.heap_bytes() <= 320);
            }
            prop_assert_eq!(Window::from_bytes(&window.to_bytes()), Ok(window));
        }

        #[test]
        fn a_steady_overload_gets_95_percent(limit in 1..300u32, span in 100..100_000i64, overload in 1.05..8.0f64) {
            const SPANS: i64 = 50;
            // A limit of a few needs offers finer than the 5% that is being measured.
            let per_span = (f64::from(limit) * overload).max(40.0);
            let gap = (span as f64 * 1000.0 / per_span) as usize;
            let mut window = Window::default();
            let admitted = (START..START + SPANS * span * 1000)
                .step_by(gap)
                .filter(|&at| offer(&mut window, at, Rate { limit, span }, 1).allowed)
                .count();
            prop_assert!(admitted as f64 >= 0.95 * f64::from(limit) * SPANS as f64, "{admitted}");
        }
    }

    #[test]
    fn a_step_back_of_the_clock_counts_as_no_time() {
        let (rate, mut window) = (Rate { limit: 1, span: 1000 }, Window::default());
        assert!(offer(&mut window, START, rate, 1).allowed);
        let earlier = START - 3_600_000_000;
        assert_eq!(offer(&mut window, earlier, rate, 1).retry, 1000);
        assert!(!offer(&mut window, earlier + 999_999, rate, 1).allowed);
        assert!(offer(&mut window, earlier + 1_000_000, rate, 1).allowed);
    }

    #[test]
    fn a_lengthened_window_forgets_nothing_and_stays_bounded() {
        let mut window = Window::default();
        let mut now = START;
        for (span, gap) in [(24, 1000), (2400, 100_000)] {
            for _ in 0..20 {
                now += gap;
                assert!(offer(&mut window, now, Rate { limit: 40, span }, 1).allowed);
            }
        }
        assert!(!window.judge(now, Rate { limit: 40, span: 2400 }, 1).allowed);
        assert_eq!(window.buckets.len(), MAX_BUCKETS);
    }
}
