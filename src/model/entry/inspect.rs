//! An entry as `INSPECT` shows it.

use super::{Content, Entry};
use crate::model::time::{Millis, NEVER};

/// Each duration is what is left at the time of asking.
#[derive(Debug, PartialEq, Eq)]
pub struct Inspection {
    pub state: &'static str,
    pub age: Option<Millis>,
    pub fresh: Millis,
    /// The stale window after the freshness; -1 if it is endless.
    pub stale: Millis,
    pub load: Option<Millis>,
    pub lease: Millis,
    pub failures: u32,
    pub backoff: Millis,
    pub hold: Millis,
}

impl Entry {
    pub fn inspect(&self, now: Millis) -> Inspection {
        let left = |until: Millis| (until - now).max(0);
        let load = self.load(now).cloned().unwrap_or_default();
        let (lease_until, backoff_until, failures) = load.progress();
        Inspection {
            state: match self.filling.content() {
                Content::Value if now < self.fresh_until => "fresh",
                Content::Value if now < self.stale_until => "stale",
                Content::Absence if now < self.fresh_until => "absent",
                _ => "empty",
            },
            age: self.filling.at().map(|at| (now - at).max(0)),
            fresh: left(self.fresh_until),
            stale: if self.stale_until == NEVER {
                -1
            } else {
                left(self.stale_until) - left(self.fresh_until)
            },
            load: self.filling.took(),
            lease: left(lease_until),
            failures,
            backoff: left(backoff_until),
            hold: load.hold_until().map_or(0, left),
        }
    }
}
