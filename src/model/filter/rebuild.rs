//! A rebuild: a second generation that is filled while the first one gates, and then replaces it.
//!
//! Its ids come by `feed`. Unless they are read after it opens, they may lack rows whose adds were
//! acknowledged, so it must carry those adds over, keep the live generation, or be refused.

use std::cell::Cell;

use super::generation::{Generation, Plan, Supply};
use super::hash::Hash;
use super::{Filter, Rebuild};
use crate::error::{Error, Result};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::model::trust::Lineage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RebuildState {
    None,
    Running,
    Expired,
    Void,
}

impl RebuildState {
    pub fn name(self) -> &'static str {
        ["none", "running", "expired", "void"][self as usize]
    }
}

/// What `admit_feed` decided.
#[derive(Debug)]
pub struct Admission {
    /// The outline changed.
    pub first: bool,
    /// Whether the ids are merged into the live generation, so that none leaves; or why they are refused.
    pub merges: Result<bool>,
}

impl Filter {
    pub fn rebuild_state(&self, now: Millis, lineage: Lineage) -> RebuildState {
        match &self.rebuild {
            None => RebuildState::None,
            Some(it) if it.failed || it.began_in.get() != lineage.epoch => RebuildState::Void,
            Some(it) if now < it.lease_until => RebuildState::Running,
            Some(_) => RebuildState::Expired,
        }
    }

    /// The generation that a rebuild fills.
    #[inline]
    pub fn target(&self) -> Option<&Generation> {
        let rebuild = self.rebuild.as_ref().filter(|rebuild| !rebuild.failed)?;
        Some(rebuild.next.as_ref().unwrap_or(&self.live))
    }

    #[inline]
    fn target_mut(&mut self) -> Option<&mut Generation> {
        let rebuild = self.rebuild.as_mut().filter(|rebuild| !rebuild.failed)?;
        Some(rebuild.next.as_mut().unwrap_or(&mut self.live))
    }

    /// One layer that holds today's items with some to spare, and is no smaller than was reserved.
    pub fn rebuild_plan(&self) -> Plan {
        let (plan, items) = (self.live.plan(), self.live.items());
        Plan { capacity: plan.capacity.max(items + items / 4), ..plan }
    }

    pub fn rebuild_bytes(&self) -> u64 {
        self.next().map_or(0, Generation::bytes)
    }

    /// Replaces any earlier rebuild, and returns the adds that must be fed to this one. Without
    /// `next`, the live generation must be new. `current` ids will be read after this call.
    pub fn begin_rebuild(
        &mut self,
        next: Option<Generation>,
        current: bool,
        token: Token,
        lease_until: Millis,
        lineage: Lineage,
    ) -> Vec<Hash> {
        if !self.standing.is_confirmed(lineage) {
            self.adds.doubt();
        }
        self.rebuild = Some(Rebuild {
            token,
            lease_until,
            next,
            failed: false,
            covers_adds: current || self.adds.has_all(),
            fed: false,
            began_in: Cell::new(lineage.epoch),
        });
        if current { Vec::new() } else { self.adds.hashes().to_vec() }
    }

    /// Decides, at a rebuild's first feed, where its ids go. A refusal voids the rebuild.
    pub fn admit_feed(&mut self, token: Token, lineage: Lineage) -> Result<Admission> {
        let obstacle = self.obstacle_to_merging(lineage);
        let rebuild = self.sound_rebuild(token, lineage)?;
        let first = !std::mem::replace(&mut rebuild.fed, true);
        let mut merges = Ok(!rebuild.covers_adds);
        if first && !rebuild.covers_adds {
            rebuild.next = None;
            if let Some(why) = obstacle {
                rebuild.failed = true;
                merges = Err(Error::new(format_args!(
                    "the ids may be older than adds that the filter {why}; \
                     they must be read after the rebuild has opened (CURRENT)"
                )));
            }
        }
        Ok(Admission { first, merges })
    }

    fn obstacle_to_merging(&self, lineage: Lineage) -> Option<&'static str> {
        let plan = self.live.plan();
        if !self.standing.is_confirmed(lineage) || self.adds.were_lost() {
            Some("may have lost in a restart, failover, move or eviction")
        } else if plan.expansion == 0 || self.has_overflowed() {
            Some("no longer remembers, and it cannot grow to take both")
        } else if self.next().is_some_and(|next| next.plan().error_rate < plan.error_rate) {
            Some("no longer remembers, and keeping them would keep its higher error rate")
        } else {
            None
        }
    }

    /// Whether feeding these items could take a new layer.
    pub fn feed_may_grow<'i>(
        &self,
        items: impl ExactSizeIterator<Item = &'i [u8]> + Clone,
    ) -> bool {
        match self.rebuild.as_ref().filter(|rebuild| rebuild.covers_adds).and(self.target()) {
            Some(target) => target.may_grow(items.map(|item| self.hash(item))),
            None => self.may_grow(items),
        }
    }

    /// Gives the rebuild's generation a layer. If it cannot, the rebuild is void, and nothing else.
    #[cold]
    pub fn grow_target(&mut self, supply: &mut impl Supply) -> Result<()> {
        let grown = self.target_mut().map_or(Ok(()), |target| target.grow(supply));
        if let Some(rebuild) = self.rebuild.as_mut().filter(|_| grown.is_err()) {
            (rebuild.next, rebuild.failed) = (None, true);
        }
        grown
    }

    /// Returns whether any bit changed. It decides nothing, so replicas run it too.
    #[inline]
    pub fn feed(&mut self, hash: Hash) -> bool {
        self.target_mut().is_some_and(|target| target.insert(hash))
    }

    fn sound_rebuild(&mut self, token: Token, lineage: Lineage) -> Result<&mut Rebuild> {
        let why = match &mut self.rebuild {
            Some(rebuild) if rebuild.token == token => {
                if rebuild.failed {
                    "the ids were refused, or the new generation needs a larger capacity or cap"
                } else if rebuild.began_in.get() != lineage.epoch {
                    "a restart, restore, move or promotion may have lost adds"
                } else {
                    return Ok(rebuild);
                }
            }
            _ => "the rebuild was committed, abandoned or replaced, or the key was lost",
        };
        Err(Error::new(format_args!("the token is void: {why}; start a new rebuild")))
    }

    pub fn extend_rebuild(&mut self, token: Token, until: Millis, lineage: Lineage) -> bool {
        self.sound_rebuild(token, lineage).map(|rebuild| rebuild.lease_until = until).is_ok()
    }

    /// `None` if the token is not the rebuild's. Otherwise its generation, if it had its own.
    pub fn abandon_rebuild(&mut self, token: Token) -> Option<Option<Generation>> {
        self.rebuild.take_if(|rebuild| rebuild.token == token).map(|rebuild| rebuild.next)
    }

    /// Returns the generation that was replaced.
    pub fn commit_rebuild(&mut self, token: Token, lineage: Lineage) -> Result<Option<Generation>> {
        let rebuild = self.sound_rebuild(token, lineage)?;
        let (next, fed) = (rebuild.next.take(), rebuild.fed);
        let old = next.map(|next| std::mem::replace(&mut self.live, next));
        self.rebuild = None;
        match fed {
            true => self.adds.retain(|&hash| self.live.contains(hash)),
            false => self.adds.restart(),
        }
        self.confirm(lineage);
        Ok(old)
    }
}
