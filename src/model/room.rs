//! Whether `maxmemory` leaves room for a large allocation.

use crate::error::{Error, Result};

/// Below this size, an allocation needs only what any write needs: a server that is not full.
const SMALL: u64 = 64 << 10;

/// Which keys the server's `maxmemory-policy` may evict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    None,
    Volatile,
    AllKeys,
}

impl Eviction {
    pub fn of(policy: &str) -> Self {
        match policy.split('-').next() {
            Some("allkeys") => Self::AllKeys,
            Some("volatile") => Self::Volatile,
            _ => Self::None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Memory {
    pub limit: u64,
    pub used: u64,
    pub eviction: Eviction,
}

/// What one command may allocate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Room {
    /// The server takes no write that needs memory, and says this.
    Full(Error),
    Left {
        bytes: u64,
        limit: u64,
    },
}

impl Room {
    pub const UNLIMITED: Self = Self::Left { bytes: u64::MAX, limit: 0 };

    /// A cache that evicts is always full. It makes room, but must not be emptied for it, so it
    /// gives up an eighth of its limit at most. `evictable` is slow, and asked only if it matters.
    pub fn of(memory: Memory, evictable: impl FnOnce() -> u64) -> Self {
        let Memory { limit, used, eviction } = memory;
        let mut bytes = limit.saturating_sub(used);
        if eviction != Eviction::None && bytes < limit / 8 {
            let allowance = evictable().min(limit / 8);
            bytes = bytes.max(allowance.saturating_sub(used.saturating_sub(limit)));
        }
        Self::Left { bytes, limit }
    }

    pub fn take(&mut self, wanted: u64) -> Result<()> {
        match self {
            Self::Full(refusal) => Err(refusal.clone()),
            Self::Left { bytes, .. } if wanted < SMALL || wanted <= *bytes => {
                *bytes = bytes.saturating_sub(wanted);
                Ok(())
            }
            Self::Left { bytes, limit } => Err(Error::oom(format_args!(
                "this needs {wanted} bytes, and maxmemory ({limit}) leaves room for {bytes}"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_gives_up_an_eighth_at_most() {
        const MB: u64 = 1 << 20;
        for (used, eviction, evictable, room) in [
            (10, Eviction::None, 10, 70),
            (79, Eviction::None, 79, 1),
            (79, Eviction::AllKeys, 79, 10),
            (83, Eviction::AllKeys, 83, 7),
            (79, Eviction::Volatile, 4, 4),
        ] {
            let memory = Memory { limit: 80 * MB, used: used * MB, eviction };
            let mut left = Room::of(memory, || evictable * MB);
            assert!(left.take(room * MB + 1).is_err() && left.take(room * MB).is_ok());
            assert!(left.take(SMALL).is_err() && left.take(SMALL - 1).is_ok());
        }
    }
}
