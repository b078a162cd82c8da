//! A read's whole decision: the entry, then the filter, the queue, room, the budget and the lease.
//!
//! `step` is given what the key holds and the facts that are known so far. It names the next fact
//! to find out, or the outcome. Facts are asked for in this order because each costs more than the
//! one before, and the last one spends.

use super::time::Millis;
use super::verdict::{Answer, Look, Verdict};

/// `None` is a fact that has yet to be asked for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Facts {
    /// False for `GET_RO`.
    pub may_lease: bool,
    /// Whether the filter rules the item out.
    pub filtered: Option<bool>,
    /// Whether nobody older waits for the key.
    pub has_turn: Option<bool>,
    /// Whether the server has memory for a new key.
    pub has_room: Option<bool>,
    pub budget: Option<Budget>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    /// This load is paid for, or there is no budget.
    Paid,
    /// There is room after this long.
    Spent(Millis),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    AskFilter,
    AskTurn,
    AskRoom,
    Spend,
    /// Grant the lease. A refresh is also served this answer.
    Grant(Option<Answer>),
    /// Wait if the caller will; else reply with `otherwise`.
    Wait {
        lease_left: Option<Millis>,
        otherwise: Answer,
    },
    Reply(Answer),
    /// Fail with the server's `OOM` error.
    Full,
}

#[inline]
pub fn step(look: Look, facts: &Facts) -> Step {
    let (served, obstacle, stale_fallback) = match look {
        Look::Serve(answer) => return Step::Reply(answer),
        Look::Refresh(answer) => (Some(answer), None, false),
        Look::Load { obstacle, stale_fallback } => (None, obstacle, stale_fallback),
        Look::Cold => (None, None, false),
    };
    // What the reader gets in place of a refusal.
    let fallback = served.or(stale_fallback.then_some(Answer::STALE));
    let refuse = |refusal: Answer| match fallback.unwrap_or(refusal) {
        otherwise if refusal.verdict == Verdict::Busy && served.is_none() => {
            Step::Wait { lease_left: Some(refusal.ms).filter(|&ms| ms > 0), otherwise }
        }
        answer => Step::Reply(answer),
    };
    match (facts, obstacle) {
        (Facts { filtered: None, .. }, _) if served.is_none() => Step::AskFilter,
        (Facts { filtered: Some(true), .. }, _) if served.is_none() => {
            Step::Reply(Answer::new(Verdict::Filtered, 0))
        }
        (_, Some(obstacle)) => refuse(obstacle),
        (Facts { may_lease: false, .. }, _) => refuse(Answer::new(Verdict::Miss, 0)),
        (Facts { has_turn: None, .. }, _) => Step::AskTurn,
        (Facts { has_turn: Some(false), .. }, _) => refuse(Answer::new(Verdict::Busy, 0)),
        (Facts { has_room: None, .. }, _) if look == Look::Cold => Step::AskRoom,
        // With something to serve, a full server is no reason to fail.
        (Facts { has_room: Some(false), .. }, _) => fallback.map_or(Step::Full, Step::Reply),
        (Facts { budget: None, .. }, _) => Step::Spend,
        (Facts { budget: Some(Budget::Spent(retry)), .. }, _) => {
            refuse(Answer::new(Verdict::Shed, *retry))
        }
        (Facts { budget: Some(Budget::Paid), .. }, _) => Step::Grant(served),
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    const HIT: Answer = Answer::new(Verdict::Hit, 40);
    const BUSY: Answer = Answer::new(Verdict::Busy, 7);
    const FAILED: Answer = Answer::new(Verdict::Failed, 3);
    const STALE: Answer = Answer::STALE;

    fn load(obstacle: Option<Answer>, stale_fallback: bool) -> Look {
        Look::Load { obstacle, stale_fallback }
    }

    /// The questions asked, by their initials, and the outcome. `against` names the one fact that
    /// stands in the reader's way.
    fn run(look: Look, against: &str) -> (String, Step) {
        let mut facts = Facts { may_lease: against != "read-only", ..Facts::default() };
        let mut asked = String::new();
        loop {
            let budget = if against == "budget" { Budget::Spent(9) } else { Budget::Paid };
            match step(look, &facts) {
                AskFilter => (facts.filtered, _) = (Some(against == "filter"), asked.push('F')),
                AskTurn => (facts.has_turn, _) = (Some(against != "queue"), asked.push('Q')),
                AskRoom => (facts.has_room, _) = (Some(against != "room"), asked.push('R')),
                Spend => (facts.budget, _) = (Some(budget), asked.push('B')),
                outcome => return (asked, outcome),
            }
        }
    }

    #[test]
    fn each_state_and_obstacle_has_its_outcome() {
        let reply = |verdict, ms| Reply(Answer::new(verdict, ms));
        let wait = |lease_left, otherwise| Wait { lease_left, otherwise };
        for (look, against, asked, outcome) in [
            (Look::Serve(HIT), "filter", "", Reply(HIT)),
            (Look::Cold, "", "FQRB", Grant(None)),
            (Look::Cold, "filter", "F", reply(Verdict::Filtered, 0)),
            (Look::Cold, "read-only", "F", reply(Verdict::Miss, 0)),
            (Look::Cold, "queue", "FQ", wait(None, Answer::new(Verdict::Busy, 0))),
            (Look::Cold, "room", "FQR", Full),
            (Look::Cold, "budget", "FQRB", reply(Verdict::Shed, 9)),
            (Look::Refresh(HIT), "", "QB", Grant(Some(HIT))),
            (Look::Refresh(STALE), "filter", "QB", Grant(Some(STALE))),
            (Look::Refresh(STALE), "read-only", "", Reply(STALE)),
            (Look::Refresh(STALE), "queue", "Q", Reply(STALE)),
            (Look::Refresh(HIT), "budget", "QB", Reply(HIT)),
            (load(None, false), "room", "FQB", Grant(None)),
            (load(None, true), "", "FQB", Grant(None)),
            (load(None, true), "queue", "FQ", wait(None, STALE)),
            (load(None, true), "budget", "FQB", Reply(STALE)),
            (load(Some(BUSY), false), "", "F", wait(Some(7), BUSY)),
            (load(Some(BUSY), true), "", "F", wait(Some(7), STALE)),
            (load(Some(BUSY), true), "filter", "F", reply(Verdict::Filtered, 0)),
            (load(Some(FAILED), false), "", "F", Reply(FAILED)),
            (load(Some(FAILED), true), "", "F", Reply(STALE)),
        ] {
            assert_eq!(run(look, against), (asked.into(), outcome), "{look:?} against {against}");
        }
    }

    #[test]
    fn no_room_for_a_limiter_fails_only_a_reader_with_nothing_to_serve() {
        let (filtered, has_turn, has_room) = (Some(false), Some(true), Some(false));
        let facts = Facts { may_lease: true, filtered, has_turn, has_room, budget: None };
        assert_eq!(step(Look::Refresh(STALE), &facts), Reply(STALE));
        assert_eq!(step(load(None, false), &facts), Full);
    }
}
