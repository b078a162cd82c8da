//! How an entry follows the invalidations of its tags.

use super::{Content, Entry};
use crate::model::stored::Stored;
use crate::model::tags::{Fate, Tables, Tags};
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;

impl Entry {
    #[inline]
    pub fn tags(&self) -> Option<&Tags> {
        self.extra.as_ref()?.tags.as_ref()
    }

    fn tags_mut(&mut self) -> Option<&mut Tags> {
        self.extra.as_mut()?.tags.as_mut()
    }

    /// For an entry that has just been filled. `hold_until` is the end of the tags' holds.
    pub fn tagged(mut self, tags: Tags, hold_until: Millis, now: Millis) -> Self {
        if now < hold_until {
            self.hold(hold_until.max(self.hold_until(now).unwrap_or(0)));
        }
        self.extra.get_or_insert_default().tags = Some(tags);
        self
    }

    /// Whether the server has heard of every invalidation since it granted `token`. It has not if
    /// the lease came from a file, a primary or another node.
    pub fn has_watched(&self, token: Token) -> bool {
        self.any_load().is_some_and(|load| load.was_granted_here(token))
    }

    /// `last_invalidation` is that of any tag. An entry that was filled here since need not look at
    /// its tags, which spares a hit their cache misses.
    #[inline]
    pub fn is_behind(&self, last_invalidation: impl FnOnce() -> Millis) -> bool {
        self.extra.is_some()
            && self.filling.made_here_at().is_none_or(|at| at <= last_invalidation())
            && self.tags().is_some_and(Tags::is_behind)
    }

    /// Applies what has happened to its tags, and makes it an entry of `db`.
    pub fn catch_up(&mut self, tables: &mut Tables, db: i32) {
        self.apply_invalidations(tables, Some(db));
        if let Some(tags) = self.tags_mut() {
            tags.rejoin(tables, db);
            if self.stale_until == NEVER {
                tables.sweep.note_endless();
            }
        }
    }

    /// As `catch_up`, for an entry that was decoded or copied.
    pub fn arrive(&mut self, tables: &mut Tables, db: i32) {
        self.catch_up(tables, db);
        if self.filling.content() == Content::Nothing {
            tables.sweep.note_dead_arrival();
        }
    }

    /// Whether its key may have no TTL. An entry that a tag has emptied does not know.
    pub fn may_be_endless(&self) -> bool {
        self.stale_until == NEVER || self.filling.content() == Content::Nothing
    }

    /// What a tagged entry is saved as. It joins no tag, so a snapshot's child may ask too.
    /// It takes no database: `MIGRATE` names the destination's to the module, unchecked.
    pub fn to_save(&self, tables: &mut Tables, at: Option<Token>) -> Self {
        let mut copy = self.clone();
        copy.apply_invalidations(tables, None);
        copy.leave(at);
        copy
    }

    /// It is leaving its key, and may turn up in another database.
    pub fn leave(&mut self, at: Option<Token>) {
        self.filling = self.filling.made_here(false);
        self.tags_mut().into_iter().for_each(|tags| tags.leave(at));
    }

    fn apply_invalidations(&mut self, tables: &mut Tables, db: Option<i32>) {
        let read_at = self
            .filling
            .at()
            .filter(|_| self.has_value())
            .map(|at| at - self.filling.took().unwrap_or(0));
        let Some(fate) = self.tags_mut().and_then(|tags| tags.catch_up(tables, db, read_at)) else {
            return;
        };
        let Fate { first_at, last_at, soft, hold_until } = fate;
        // The first opened the stale window, and those in between changed nothing that the last does not.
        for (at, hold) in
            [(first_at, None), (last_at, Some(hold_until - last_at).filter(|&ms| ms > 0))]
        {
            let (filling, tags) =
                (self.filling, self.extra.as_mut().and_then(|extra| extra.tags.take()));
            *self = self.invalidated(at, soft, hold).unwrap_or_default();
            if self.filling.content() == Content::Nothing {
                self.filling = filling.emptied();
            }
            self.extra.get_or_insert_default().tags = tags;
        }
    }
}
