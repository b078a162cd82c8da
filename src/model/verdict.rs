//! What a read can be told.

use super::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Hit,
    Stale,
    Negative,
    Filtered,
    Miss,
    Busy,
    Failed,
    Shed,
}

impl Verdict {
    pub const ALL: [Self; 8] = [
        Self::Hit,
        Self::Stale,
        Self::Negative,
        Self::Filtered,
        Self::Miss,
        Self::Busy,
        Self::Failed,
        Self::Shed,
    ];

    pub fn name(self) -> &'static str {
        ["hit", "stale", "negative", "filtered", "miss", "busy", "failed", "shed"][self as usize]
    }

    pub fn has_value(self) -> bool {
        matches!(self, Self::Hit | Self::Stale)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    pub verdict: Verdict,
    pub ms: Millis,
}

impl Answer {
    pub const STALE: Self = Self::new(Verdict::Stale, 0);

    pub const fn new(verdict: Verdict, ms: Millis) -> Self {
        Self { verdict, ms }
    }
}

/// When a reader takes a stale value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum TakeStale {
    #[default]
    AtOnce,
    OnError,
    Never,
}

/// What a reader does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// Reply with this, and write nothing.
    Serve(Answer),
    /// Reply with this, and with a lease if one is to be had.
    Refresh(Answer),
    /// Nothing to serve: load, unless `obstacle` (`busy` or `failed`) is in the way.
    Load { obstacle: Option<Answer>, stale_fallback: bool },
    /// There is no key: load, if there is room for a placeholder.
    Cold,
}
