//! Fairness between waiters: who may take what has come free, and who waits.

use super::time::Millis;

/// Where a caller stands while its handler runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Newcomer,
    Waiter {
        oldest: bool,
        out_of_time: bool,
    },
    /// A waiter's handler did not reply, and expects a change after this long, if it knows.
    WaitsOn(Option<Millis>),
}

/// What a caller does when it cannot have what it came for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Joins,
    Stays,
    Leaves,
}

impl Turn {
    /// Nobody overtakes an older waiter. A waiter takes nothing during a write pause, which the
    /// server does not hold it back for.
    #[inline]
    pub fn may_take(self, waiters: impl FnOnce() -> usize, paused: impl FnOnce() -> bool) -> bool {
        match self {
            Self::Newcomer => waiters() == 0,
            Self::Waiter { oldest, .. } => oldest && !paused(),
            Self::WaitsOn(_) => false,
        }
    }

    pub fn patience(self, longest: Millis, may_block: impl FnOnce() -> bool) -> Patience {
        match self {
            Self::Newcomer if longest > 0 && may_block() => Patience::Joins,
            Self::Waiter { out_of_time: false, .. } => Patience::Stays,
            _ => Patience::Leaves,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn waiter(oldest: bool, out_of_time: bool) -> Turn {
        Turn::Waiter { oldest, out_of_time }
    }

    #[test]
    fn only_the_first_in_line_takes() {
        for (turn, waiters, paused, takes) in [
            (Turn::Newcomer, 0, false, true),
            (Turn::Newcomer, 1, false, false),
            (waiter(true, false), 2, false, true),
            (waiter(true, true), 2, false, true),
            (waiter(true, false), 2, true, false),
            (waiter(false, true), 2, false, false),
        ] {
            assert_eq!(turn.may_take(|| waiters, || paused), takes, "{turn:?}");
        }
    }

    #[test]
    fn a_caller_waits_only_while_it_can_and_wants_to() {
        for (turn, longest, may_block, patience) in [
            (Turn::Newcomer, 5, true, Patience::Joins),
            (Turn::Newcomer, 0, true, Patience::Leaves),
            (Turn::Newcomer, 5, false, Patience::Leaves),
            (waiter(true, false), 5, false, Patience::Stays),
            (waiter(true, true), 5, true, Patience::Leaves),
        ] {
            assert_eq!(turn.patience(longest, || may_block), patience, "{turn:?}");
        }
    }
}
