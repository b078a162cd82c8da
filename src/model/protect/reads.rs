//! What a rule does to a read: early refresh, and waiting for another reader's load.

use super::loads::{Record, Version};
use super::{Protector, RuleId, Visit};
use crate::model::time::Millis;

/// How far behind the clock of `plain_hit` may be.
const CLOCK_LAG: Millis = 50;

impl Protector {
    /// Counts a hit on a value that is too far from its expiry for a refresh. Most reads end here.
    #[inline]
    pub fn plain_hit(&mut self, rule: RuleId, expires_in: Millis) -> bool {
        let progress = &mut self.progress[rule];
        let plain = expires_in > progress.load_times.longest_lead() + CLOCK_LAG;
        progress.counters.hits += u64::from(plain);
        plain
    }

    /// Counts a read of a value, and says whether this reader gets nil instead, so that it reloads.
    pub fn refreshes_early(
        &mut self,
        visit: Visit,
        value: &[u8],
        expires_at: Millis,
        may_be_picked: impl FnOnce() -> bool,
    ) -> bool {
        let picked = self.protects(visit.rule)
            && self.due(visit, expires_at).filter(|_| may_be_picked()).is_some_and(|mut record| {
                record.nil(visit.now).replaces =
                    Some(Version { expires_at, digest: self.digest(value) });
                self.store(visit, self.hash(visit.name), record)
            });
        let counters = self.counters(visit);
        *if picked { &mut counters.early_refreshes } else { &mut counters.hits } += 1;
        picked
    }

    /// The key's record, if it is time to pick a reader.
    fn due(&mut self, visit: Visit, expires_at: Millis) -> Option<Record> {
        let (name, now) = (self.hash(visit.name), visit.now);
        let lead = self.lead(visit.rule, name);
        if expires_at - now > lead {
            return None;
        }
        let record = self.record(visit, name, Some(expires_at));
        // A reader gets half the lead to write, which leaves the other half to a second one.
        let under_way = record.load.is_some_and(|load| now <= load.last_nil + lead / 2);
        (!under_way && now >= record.rests_until).then_some(record)
    }

    /// Whether `EXISTS` finds a key that has a value. It must agree with its caller's `GET`: after
    /// an early nil it says no, and after it has said yes no reader is picked for a while.
    pub fn exists(
        &mut self,
        visit: Visit,
        expires_at: Millis,
        may_deny: impl FnOnce() -> bool,
    ) -> bool {
        if expires_at - visit.now > 2 * self.progress[visit.rule].load_times.longest_lead() {
            return true;
        }
        let name = self.hash(visit.name);
        let mut record = self.record(visit, name, Some(expires_at));
        if record.load.is_some() && may_deny() {
            return false;
        }
        let lead = self.lead(visit.rule, name);
        if expires_at - visit.now <= 2 * lead {
            record.rests_until = record.rests_until.max(visit.now + lead);
            self.store(visit, name, record);
        }
        true
    }

    /// Counts a nil for a key that has no value, and opens its load.
    pub fn miss(&mut self, visit: Visit) {
        let name = self.hash(visit.name);
        let mut record = self.record(visit, name, None);
        let shared = record.nil(visit.now).shared;
        self.store(visit, name, record);
        let counters = self.counters(visit);
        counters.misses += 1;
        counters.duplicate_loads += u64::from(shared);
    }

    /// How long a reader of a key that has no value should wait for another's load, if at all.
    pub fn wait(&mut self, visit: Visit, waits_already: bool) -> Option<Millis> {
        let longest = self.rules.all()[visit.rule].wait;
        let paused = self.progress[visit.rule].wait_pause.left(visit.now) > 0;
        if longest == 0 || paused || !self.protects(visit.rule) {
            return None;
        }
        let name = self.hash(visit.name);
        let load = self.record(visit, name, None).load?;
        // A load that is overdue has probably found no row. One that a delete overtook may bring a
        // row that is older than this reader could have seen by itself.
        let overdue = visit.now > load.last_nil + longest.max(self.lead(visit.rule, name));
        (waits_already || !(overdue || load.overtaken)).then_some(longest)
    }

    pub fn wait_began(&mut self, visit: Visit) {
        let name = self.hash(visit.name);
        let mut record = self.record(visit, name, None);
        record.load.iter_mut().for_each(|load| load.shared = true);
        self.store(visit, name, record);
        self.counters(visit).waits += 1;
    }

    pub fn wait_ran_out(&mut self, visit: Visit) {
        self.counters(visit).wait_timeouts += 1;
        self.progress[visit.rule].wait_pause.begin(visit.now);
    }
}
