//! Spreads TTLs, so that keys written together do not expire together.

use super::time::Millis;

#[derive(Debug, Clone, Copy)]
pub enum Jitter {
    /// Up to this many percent either way.
    Percent(f64),
    /// Up to this many percent shorter.
    Shorter(f64),
    /// Up to this much longer.
    Spread(Millis),
}

impl Jitter {
    pub fn apply(self, ttl: Millis, random: u64) -> Millis {
        let reach = |percent| (ttl as f64 * percent / 100.0) as Millis;
        let (shortest, longest) = match self {
            Self::Percent(percent) => ((ttl - reach(percent)).max(1), ttl + reach(percent)),
            Self::Shorter(percent) => ((ttl - reach(percent)).max(1), ttl),
            Self::Spread(extra) => (ttl, ttl + extra),
        };
        let choices = (longest - shortest + 1) as u128;
        shortest + ((u128::from(random) * choices) >> 64) as Millis
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(jitter: Jitter, ttl: Millis) -> [Millis; 3] {
        [0, 1 << 63, u64::MAX].map(|random| jitter.apply(ttl, random))
    }

    #[test]
    fn jitter_covers_exactly_its_range() {
        assert_eq!(reach(Jitter::Percent(10.0), 1000), [900, 1000, 1100]);
        assert_eq!(reach(Jitter::Percent(0.0), 1000), [1000; 3]);
        assert_eq!(reach(Jitter::Spread(600), 1000), [1000, 1300, 1600]);
    }

    #[test]
    fn a_ttl_never_shrinks_to_nothing() {
        assert_eq!(reach(Jitter::Percent(100.0), 5)[0], 1);
    }
}
