//! What is known of a tag's invalidations, and what that means for a fill or an arriving entry.

use crate::model::time::{Micros, Millis};
use crate::model::token::Token;

/// How far two servers' clocks may differ.
const SKEW: u64 = 1_000_000;
/// How long an invalidation may take to reach every primary of a cluster.
const SPREAD: u64 = 10_000_000;

/// A place in one server's order of events: a token, and a number that the server drew at start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Stamp {
    pub at: u64,
    pub origin: u32,
}

impl Stamp {
    /// Another server's stamp is taken to be later unless it is earlier by `slack`.
    fn may_follow(self, other: Self, slack: u64) -> bool {
        self.at != 0 && self.at + if self.origin == other.origin { 0 } else { slack } > other.at
    }
}

/// The latest of some invalidations, and the end of the longest hold among them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Barrier {
    pub stamp: Stamp,
    pub hold_until: Millis,
}

impl Barrier {
    pub fn with(self, other: Self) -> Self {
        Self {
            stamp: self.stamp.max(other.stamp),
            hold_until: self.hold_until.max(other.hold_until),
        }
    }

    /// Loads that begin from then on have nothing to fear from it.
    pub fn passed_at(self) -> Micros {
        (self.stamp.at as Micros).max(self.hold_until * 1000)
    }
}

/// The load behind a fill. Its token orders it among invalidations, and the clock among holds.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub token: Token,
    pub began: Millis,
    pub ended: Millis,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct History {
    pub known: Barrier,
    pub last_hard: u64,
    /// Covers every invalidation, of any tag, that was forgotten before this history began.
    pub forgotten: Barrier,
}

impl History {
    /// The end of the hold, which may be past; or `None` if the load is too old.
    pub fn admit(&self, load: Load) -> Option<Millis> {
        let Barrier { stamp, hold_until } = self.known.with(self.forgotten);
        // The end of a hold is a second invalidation.
        let spans_the_end = load.began < hold_until && hold_until <= load.ended;
        (load.token.get() >= stamp.at && !spans_the_end).then_some(hold_until)
    }

    /// For a value from another server, whose row was read at `read`. A `SOFT` there may have
    /// overtaken a hard invalidation that had reached only this server.
    pub fn may_have_ended(&self, read: Stamp) -> bool {
        let hard = Stamp { at: self.last_hard, ..self.known.stamp };
        hard.origin != read.origin && hard.may_follow(read, SKEW)
    }

    /// For an entry from elsewhere, which shows the invalidations up to `since`. If it was put
    /// aside, at `left_at`, there was none in between.
    pub fn may_have_missed(&self, since: Stamp, left_at: Option<u64>) -> bool {
        self.known.stamp.may_follow(since, SKEW)
            || left_at
                .is_some_and(|at| self.forgotten.stamp.may_follow(Stamp { at, ..since }, SPREAD))
    }
}
