//! When a filter's commit still counts.
//!
//! A commit is remembered only in memory, with the epoch of its database. Whatever may have lost
//! acknowledged adds begins a new epoch, so a filter cannot gate by accident.

/// What the server knows about the keyspace that a filter is in.
#[derive(Debug, Clone, Copy)]
pub struct Lineage {
    /// Never 0. It changes whenever acknowledged writes may have been lost.
    pub epoch: u64,
    pub replica: bool,
    pub trust_loaded: bool,
}

impl Lineage {
    /// Whether a filter that was read from anywhere waits for a commit here.
    pub fn needs_confirming(self) -> bool {
        !self.replica && !self.trust_loaded
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Demoted,
    Promoted,
    Loading,
    Loaded,
    LoadFailed,
    Swapped(i32, i32),
}

/// Databases that share a slot only distrust more than they must.
const SLOTS: usize = 64;

pub struct Trust {
    epochs: [u64; SLOTS],
    last_epoch: u64,
    replica: bool,
    loading: bool,
}

impl Trust {
    pub const fn new() -> Self {
        Self { epochs: [1; SLOTS], last_epoch: 1, replica: false, loading: false }
    }

    #[inline]
    pub fn lineage(&self, db: i32, trust_loaded: bool) -> Lineage {
        Lineage { epoch: self.epochs[db as usize % SLOTS], replica: self.replica, trust_loaded }
    }

    pub fn is_loading(&self) -> bool {
        self.loading
    }

    /// Returns the event in words, if it has left filters unconfirmed.
    pub fn note(&mut self, event: Event) -> Option<&'static str> {
        self.last_epoch += 1;
        match event {
            Event::Demoted | Event::Promoted => {
                self.replica = matches!(event, Event::Demoted);
                self.epochs.fill(self.last_epoch);
                (!self.replica).then_some("a promotion")
            }
            Event::Loading | Event::Loaded | Event::LoadFailed => {
                self.loading = matches!(event, Event::Loading);
                matches!(event, Event::Loaded).then_some("loading")
            }
            Event::Swapped(first, second) => {
                [first, second]
                    .iter()
                    .for_each(|&db| self.epochs[db as usize % SLOTS] = self.last_epoch);
                Some("SWAPDB, in those databases")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_ends_two_epochs_and_a_change_of_role_ends_all() {
        let mut trust = Trust::new();
        let mut changed_by = |event| {
            let epochs = |trust: &Trust| [0, 1, 2].map(|db| trust.lineage(db, false).epoch);
            let before = epochs(&trust);
            trust.note(event);
            [0, 1, 2].map(|db| epochs(&trust)[db] != before[db])
        };
        assert_eq!(changed_by(Event::Swapped(0, 2)), [true, false, true]);
        assert_eq!(changed_by(Event::Loaded), [false; 3]);
        assert_eq!(changed_by(Event::Demoted), [true; 3]);
        assert_eq!(changed_by(Event::Promoted), [true; 3]);
    }
}
