//! The check on the rules of `cguard.protect`.

use super::check::{Check, Status};
use crate::error::Quoted;
use crate::model::protect::{Mode, Progress, Rule};
use crate::model::time::Millis;

/// `CGUARD.PROTECTED` has the rest.
const NAMED: usize = 5;

#[derive(Debug, Default)]
pub struct Protection {
    pub now: Millis,
    pub rules: Vec<(Rule, Progress)>,
    /// A line for each user who lacks a grant.
    pub complaints: Vec<String>,
}

impl Protection {
    pub(super) fn check(&self) -> Check {
        let mut rules: Vec<_> =
            self.rules.iter().filter(|(rule, _)| rule.mode != Mode::Off).collect();
        if rules.is_empty() {
            return Check::unmeasured("no rule is set");
        }
        rules.sort_by_key(|(_, progress)| std::cmp::Reverse(progress.counters.misses));
        let name = |rule: &Rule| Quoted(&[&*rule.prefix, b"*"].concat()).to_string();
        let pauses = rules.iter().filter_map(|(rule, progress)| {
            let seconds = (progress.wait_pause.left(self.now) + 999) / 1000;
            (seconds > 0).then(|| {
                format!("{} has stopped waiting for {seconds} s, as a wait ran out", name(rule))
            })
        });
        let findings: Vec<_> = self.complaints.iter().cloned().chain(pauses).collect();
        let counts = rules.iter().map(|(rule, Progress { counters, .. })| {
            format!(
                "{}: {} misses, {} duplicate loads, {} early refreshes",
                name(rule),
                counters.misses,
                counters.duplicate_loads,
                counters.early_refreshes
            )
        });
        let summary: Vec<_> =
            findings.iter().take(NAMED).cloned().chain(counts.take(NAMED)).collect();
        let advice = match self.complaints.is_empty() {
            true => {
                "Lengthen WAIT if loads are slower. Remove it if clients share connections, or cache nothing for missing rows."
            }
            false => {
                "Give the grant with ACL SETUSER, in each selector that has the native command."
            }
        };
        Check::new(
            Status::warn_if(!findings.is_empty()),
            findings.len() as f64,
            summary.join("; "),
            advice,
        )
    }
}
