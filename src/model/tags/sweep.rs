//! When the keyspace must be searched for dead entries that have no TTL.
//!
//! Such an entry is endless while it lives. A sweep finds every entry that keeps its place, so
//! another is needed only when an endless entry may have died, or has moved.

#[derive(Default)]
pub struct Sweep {
    /// Whether a tagged entry may be endless. Each sweep finds that out anew.
    has_endless: bool,
    wanted: bool,
    running: bool,
    /// The address of the last entry to leave its key. Unless it is freed, it has moved.
    leaving: Option<usize>,
}

impl Sweep {
    pub fn note_endless(&mut self) {
        self.has_endless = true;
    }

    /// Endless entries that a running sweep has not met are still ahead of it.
    pub(super) fn note_invalidation(&mut self) {
        self.wanted |= self.has_endless;
    }

    pub(super) fn note_swap(&mut self) {
        self.wanted |= self.running;
    }

    pub fn note_dead_arrival(&mut self) {
        self.wanted = true;
    }

    /// For an entry that may have no TTL.
    pub fn note_leaving(&mut self, address: usize) {
        self.wanted |= self.leaving.replace(address).is_some();
    }

    pub fn note_freed(&mut self, address: usize) {
        self.leaving.take_if(|leaving| *leaving == address);
    }

    pub fn is_due(&self) -> bool {
        self.wanted || self.running || self.leaving.is_some()
    }

    /// Whether a sweep is due, which then counts as begun. In a cluster it cannot rule endless
    /// entries out: a scan does not show the keys of a slot that is being imported.
    pub fn begin(&mut self, clustered: bool) -> bool {
        if self.is_due() {
            let has_endless = self.has_endless && clustered;
            *self = Self { running: true, has_endless, ..Self::default() };
        }
        self.running
    }

    pub fn finish(&mut self) {
        self.running = false;
    }
}
