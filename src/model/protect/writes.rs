//! What a rule does to a write: jitter, the end of a load, and the cap on a late fill.

use super::loads::Version;
use super::{Protector, RuleId, Ttl, Visit, Write, rest};
use crate::model::time::Millis;

/// The longest life of a fill that may hold a row from before a delete.
const LATE_FILL_TTL: Millis = 1000;

/// How a write gets to the server. This is decided before the server has checked the caller, and
/// with no sight of the key, so deciding it changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// As the native command, with this TTL if one is given.
    Native(Option<Ttl>),
    /// Through the module's own command, which can look at the key.
    Substitute,
}

/// How the module's own command carries out a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Plan {
    /// In place of the one that was given.
    pub ttl: Option<Ttl>,
    /// An `NX` write succeeds even if the key exists.
    pub overrides_nx: bool,
    late: bool,
}

impl Protector {
    /// Whether a write or delete of a key of this name, in any database, needs to be seen.
    #[inline]
    pub fn knows(&self, name: &[u8]) -> bool {
        self.loads.knows(self.hash(name))
    }

    #[inline]
    pub fn route(&self, rule: RuleId, name: &[u8], write: Write, random: u64) -> Route {
        let name = self.hash(name);
        if self.loads.knows(name) {
            return Route::Substitute;
        }
        if !self.protects(rule) {
            return Route::Native(None);
        }
        let ttl = write.ttl.map(|ttl| ttl.jittered(self.rules.all()[rule].jitter, random));
        let needs_rest = |ttl: Ttl| {
            ttl.millis < 2 * self.progress[rule].load_times.longest_lead()
                && ttl.millis < 2 * self.lead(rule, name)
        };
        match write.nx || ttl.is_some_and(needs_rest) {
            true => Route::Substitute,
            false => Route::Native(ttl.filter(|_| ttl != write.ttl)),
        }
    }

    /// Takes in what the key holds before a write, and says whether an early refresh is open.
    pub fn notice(&mut self, visit: Visit, expires_at: Option<Millis>) -> bool {
        let record = self.record(visit, self.hash(visit.name), expires_at);
        record.load.is_some_and(|load| load.replaces.is_some())
    }

    /// `expires_at` is that of the key's value, if it has one. The `value` itself matters only to
    /// an `NX` write during an early refresh.
    pub fn plan(
        &mut self,
        visit: Visit,
        write: Write,
        expires_at: Option<Millis>,
        value: &[u8],
        random: u64,
    ) -> Plan {
        let record = self.record(visit, self.hash(visit.name), expires_at);
        if !self.protects(visit.rule) {
            return Plan::default();
        }
        let replaces = record.load.and_then(|load| load.replaces);
        let unchanged = |old: Version| old.digest == self.digest(value);
        let overrides_nx = write.nx && (expires_at.is_none() || replaces.is_some_and(unchanged));
        let after_delete = visit.now < record.late_until;
        if write.nx && record.load.is_none() && !(after_delete && record.loaders.may_be_out()) {
            // A lock or a marker.
            return Plan { overrides_nx, ..Plan::default() };
        }
        let mut ttl =
            write.ttl.map(|ttl| ttl.jittered(self.rules.all()[visit.rule].jitter, random));
        let late = after_delete && ttl.is_some() && !record.loaders.vouch_for(write.nx);
        if let Some(ttl) = ttl.as_mut().filter(|_| late) {
            ttl.millis = ttl.millis.min(LATE_FILL_TTL);
        }
        Plan { ttl: ttl.filter(|_| ttl != write.ttl), overrides_nx, late }
    }

    /// Ends the key's open load, after a write that followed `plan`.
    pub fn written(&mut self, visit: Visit, write: Write, plan: Plan) {
        let (name, now) = (self.hash(visit.name), visit.now);
        let mut record = self.loads.get(name, visit.db, now, visit.lease);
        record.loaders.answer(write.nx);
        let ttl = plan.ttl.or(write.ttl).map(|ttl| ttl.millis);
        let progress = &mut self.progress[visit.rule];
        progress.counters.late_fills += u64::from(plan.late);
        let filled = record.load.take().inspect(|load| {
            progress.counters.fills += 1;
            let took = (now - load.first_nil).clamp(0, visit.lease);
            let needed_for = ttl.unwrap_or(0) + visit.lease;
            self.load_times.learn(name, &mut progress.load_times, took, now, needed_for);
        });
        let lead = self.lead(visit.rule, name);
        record.rests_until = match ttl {
            Some(ttl) => rest(now, ttl, lead),
            // The TTL may be kept, or be set by the next command.
            None if filled.is_some_and(|load| load.replaces.is_some()) => now + lead,
            None => 0,
        };
        self.store(visit, name, record);
    }

    /// After an `NX` write that found the key taken.
    pub fn refused(&mut self, visit: Visit) {
        let name = self.hash(visit.name);
        let mut record = self.loads.get(name, visit.db, visit.now, visit.lease);
        record.loaders.answer(true);
        self.store(visit, name, record);
    }

    /// After a delete, which must have followed `notice`.
    pub fn deleted(&mut self, visit: Visit) {
        let name = self.hash(visit.name);
        let mut record = self.record(visit, name, None);
        record.rests_until = 0;
        record.loaders.deleted();
        if let Some(load) = &mut record.load {
            load.overtaken = true;
            record.late_until = visit.now + visit.lease;
        }
        self.store(visit, name, record);
    }
}
