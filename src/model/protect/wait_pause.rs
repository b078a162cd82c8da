//! When a rule stops waiting.
//!
//! A wait holds its connection. If the loader needs that connection, the write cannot come, and the
//! wait runs out. So the first wait that runs out pauses the rule's waiting, and each time that this
//! happens again soon after a pause, the pause doubles.

use crate::model::time::Millis;

const FIRST: Millis = 60_000;
const LONGEST: Millis = 3_600_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct WaitPause {
    since: Millis,
    length: Millis,
}

impl WaitPause {
    /// 0 while readers may wait.
    pub fn left(self, now: Millis) -> Millis {
        (self.since + self.length - now).clamp(0, self.length)
    }

    pub fn begin(&mut self, now: Millis) {
        let again = now < self.since + self.length + LONGEST;
        let length = if again { (2 * self.length).clamp(FIRST, LONGEST) } else { FIRST };
        *self = Self { since: now, length };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_while_the_harm_returns_and_starts_afresh_after_a_quiet_hour() {
        let (mut pause, mut now) = (WaitPause::default(), 1 << 40);
        assert_eq!(pause.left(now), 0);
        for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
            pause.begin(now);
            assert_eq!(pause.left(now), minutes * 60_000);
            now += minutes * 60_000;
            assert_eq!(pause.left(now), 0);
        }
        pause.begin(now + LONGEST);
        assert_eq!(pause.left(now + LONGEST), FIRST);
    }
}
