//! Which fills after a delete may hold an old row.
//!
//! A write does not say which nil it answers, so nils are counted against writes. Once every nil has
//! been answered, the loads from before the delete are over, and later loads keep their TTL. Capping
//! those too would expire a hot key, and stampede a slow one, every second for a whole lease.
//!
//! A write that answers no nil ends the count too soon, and an old fill can then pass for a new one.
//! The new one still follows and replaces it, unless it has `NX`.

#[derive(Debug, Clone, Copy, Default)]
pub struct Loaders {
    /// Nils that no write has answered yet. It stays at its maximum once it gets there.
    unanswered: u16,
    /// `unanswered` has been 0 since the last delete.
    settled: bool,
    /// A write without `NX` has come since the last delete.
    overwritten: bool,
}

impl Loaders {
    pub fn nil(&mut self) {
        self.unanswered = self.unanswered.saturating_add(1);
    }

    /// For a write, or an `NX` write that found the key taken.
    pub fn answer(&mut self, nx: bool) {
        if self.unanswered < u16::MAX {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        self.settled |= self.unanswered == 0;
        self.overwritten |= !nx;
    }

    pub fn deleted(&mut self) {
        (self.settled, self.overwritten) = (false, false);
    }

    /// False if a write that comes now can answer no nil.
    pub fn may_be_out(self) -> bool {
        self.unanswered > 0 || self.overwritten
    }

    /// Whether a write that comes now is from a load that began after the delete.
    pub fn vouch_for(self, nx: bool) -> bool {
        self.settled && self.unanswered > 0 && !(nx && self.overwritten)
    }
}
