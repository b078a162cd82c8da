//! What a tagged entry points to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;

pub type Name = Arc<[u8]>;
/// The table and name of a generation whose last entry has gone.
pub type Released = (usize, Name);

/// A table, as its generations know it.
#[derive(Debug)]
pub struct Home {
    pub table: usize,
    /// Entries are also freed on other threads, so a table hears of it here.
    pub released: Sender<Released>,
}

/// A tag, from one of its invalidations to the next.
#[derive(Debug)]
pub struct Generation {
    /// The stamp of the invalidation that ended it, or 0.
    ended: AtomicU64,
    pub name: Name,
    /// `None` for a name that was just decoded.
    home: Option<Arc<Home>>,
}

impl Generation {
    pub fn new(name: Name, home: Option<Arc<Home>>) -> Arc<Self> {
        Arc::new(Self { ended: AtomicU64::new(0), name, home })
    }

    pub fn table(&self) -> Option<usize> {
        self.home.as_ref().map(|home| home.table)
    }

    #[inline]
    pub fn ended(&self) -> Option<u64> {
        Some(self.ended.load(Relaxed)).filter(|&stamp| stamp != 0)
    }

    pub fn end(&self, stamp: u64) {
        self.ended.store(stamp, Relaxed);
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            // The name goes with the message, so that the table can tell who else still has it.
            let _ = home.released.send((home.table, std::mem::take(&mut self.name)));
        }
    }
}
