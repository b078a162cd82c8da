//! Tokens for leases, locks and rebuilds.
//!
//! A token is the time of its grant in microseconds, raised where needed to exceed the one before.
//! A counter would have to be saved with every snapshot, which would make even an empty snapshot
//! unloadable without the module.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::time::{Micros, Millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(u64);

impl Token {
    /// The largest integer that Lua and JavaScript hold exactly.
    pub const MAX: u64 = (1 << 53) - 1;

    pub fn new(number: u64) -> Option<Self> {
        (1..=Self::MAX).contains(&number).then_some(Self(number))
    }

    pub fn after(previous: u64, now: Micros) -> Self {
        Self((previous + 1).max(now as u64).min(Self::MAX))
    }

    pub fn get(self) -> u64 {
        self.0
    }

    /// Roughly when it was granted.
    pub fn millis(self) -> Millis {
        (self.0 / 1000) as Millis
    }

    /// Roughly how long after `earlier` this one was granted.
    pub fn since(self, earlier: Self) -> Millis {
        (self.0.saturating_sub(earlier.0) / 1000) as Millis
    }
}

/// Where tokens come from. Only the thread that runs commands takes one.
pub struct Tokens(AtomicU64);

impl Tokens {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn next(&self, now: Micros) -> Token {
        let token = Token::after(self.0.load(Relaxed), now);
        self.0.store(token.get(), Relaxed);
        token
    }

    pub fn latest(&self) -> Token {
        Token(self.0.load(Relaxed).max(1))
    }

    /// Makes every later token exceed another server's.
    pub fn pass(&self, token: Token) {
        self.0.fetch_max(token.0, Relaxed);
    }
}

/// What a token's holder does with it.
#[derive(Clone, Copy)]
pub enum Change {
    Release,
    /// For this long from now, or for the default length.
    Extend(Option<Millis>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_follow_the_clock_but_never_back() {
        assert_eq!(Token::after(0, 500).get(), 500);
        assert_eq!(Token::after(500, 500).get(), 501);
        assert_eq!(Token::after(501, 20).get(), 502);
    }
}
