//! Whether a filter is known to be complete.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use crate::model::trust::Lineage;

/// The part of `State` that is stored. Stored as its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Loading,
    Committed,
    Partial,
    Overflowed,
}

impl Progress {
    pub const ALL: [Self; 4] = [Self::Loading, Self::Committed, Self::Partial, Self::Overflowed];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Gating,
    Loading,
    Partial,
    Overflowed,
    Unconfirmed,
    Replica,
}

impl State {
    pub fn name(self) -> &'static str {
        ["gating", "loading", "partial", "overflowed", "unconfirmed", "replica"][self as usize]
    }
}

/// A filter shares this with the census, which reads it without opening the key.
#[derive(Debug)]
pub struct Standing {
    progress: AtomicU8,
    /// The epoch in which it is known to have missed no add, or 0. Not stored, so a filter read
    /// from anywhere is unconfirmed.
    confirmed_in: AtomicU64,
}

impl Standing {
    pub fn new(progress: Progress) -> Self {
        Self { progress: AtomicU8::new(progress as u8), confirmed_in: AtomicU64::new(0) }
    }

    #[inline]
    pub fn progress(&self) -> Progress {
        Progress::ALL[usize::from(self.progress.load(Relaxed))]
    }

    pub fn set_progress(&self, progress: Progress) {
        self.progress.store(progress as u8, Relaxed);
    }

    pub fn confirm(&self, lineage: Lineage) {
        self.confirmed_in.store(lineage.epoch, Relaxed);
    }

    pub fn doubt(&self) {
        self.confirmed_in.store(0, Relaxed);
    }

    #[inline]
    pub fn is_confirmed(&self, lineage: Lineage) -> bool {
        lineage.trust_loaded || self.confirmed_in.load(Relaxed) == lineage.epoch
    }

    #[inline]
    pub fn state(&self, lineage: Lineage) -> State {
        match self.progress() {
            Progress::Loading => State::Loading,
            Progress::Partial => State::Partial,
            Progress::Overflowed => State::Overflowed,
            Progress::Committed if lineage.replica => State::Replica,
            Progress::Committed if self.is_confirmed(lineage) => State::Gating,
            Progress::Committed => State::Unconfirmed,
        }
    }
}
