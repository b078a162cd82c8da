//! State for hot paths, where a mutex would cost more than the work.

use std::cell::RefCell;

/// A static that only the server's callbacks use. They run one at a time, so it needs no lock.
pub struct Exclusive<T>(RefCell<T>);

// SAFETY: only callbacks that hold the server's lock ever reach one.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `work` must not open a key or call a command: either can lead back here, which panics.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.borrow_mut())
    }
}
