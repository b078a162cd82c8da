//! An entry's tags.

use std::sync::Arc;

use smallvec::SmallVec;

use super::generation::Generation;
use super::history::{Barrier, Load, Stamp};
use super::invalidation::{decode_names, encode_names};
use super::tables::{TAG_BYTES, Tables};
use crate::error::Result;
use crate::model::codec::{Reader, Writer};
use crate::model::time::Millis;
use crate::model::token::Token;

#[derive(Debug, Clone)]
pub struct Tags {
    links: SmallVec<[Arc<Generation>; 3]>,
    /// The entry shows every invalidation up to this token: at first, its load's.
    since: u64,
    origin: u32,
    /// When it left its key, to be saved or moved. 0 while it is in place.
    left_at: u64,
    /// The position of the tag that ended its freshness, for `INSPECT`. Not stored.
    ended_by: Option<u16>,
}

/// What invalidations have done to an entry that has yet to show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fate {
    pub first_at: Millis,
    pub last_at: Millis,
    /// Whether all of them were.
    pub soft: bool,
    pub hold_until: Millis,
}

impl Tags {
    /// The tags for the fill of `load`, and the end of their holds, which may be
    /// past. `None` if one of them has been invalidated since, or may have been.
    #[inline]
    pub fn join<'n>(
        tables: &mut Tables,
        db: i32,
        names: impl Iterator<Item = &'n [u8]>,
        load: Load,
    ) -> Option<(Self, Millis)> {
        let (table, Stamp { at: since, origin }) = (tables.table_of(db), tables.stamp(load.token));
        let (mut links, mut hold_until) = (SmallVec::with_capacity(names.size_hint().0), 0);
        for name in names {
            let (generation, history) = tables.join(table, name);
            hold_until = history.admit(load)?.max(hold_until);
            links.push(generation);
        }
        Some((Self { links, since, origin, left_at: 0, ended_by: None }, hold_until))
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.left_at != 0 || self.links.iter().any(|link| link.ended().is_some())
    }

    pub fn left_at(&self) -> Option<Token> {
        Token::new(self.left_at)
    }

    fn has_left(&self) -> bool {
        self.left_at != 0
    }

    /// `None` puts it back in place.
    pub fn leave(&mut self, at: Option<Token>) {
        self.left_at = at.map_or(0, Token::get);
    }

    /// Finds out what has happened to the entry, which is now in `db`. Where that is not known, an
    /// entry that has left its key may be in any. `read_at` is when its value's load began.
    pub fn catch_up(
        &mut self,
        tables: &mut Tables,
        db: Option<i32>,
        read_at: Option<Millis>,
    ) -> Option<Fate> {
        let since = Stamp { at: self.since, origin: self.origin };
        let places = match db.map(|db| tables.table_of(db)) {
            Some(table) => table..table + 1,
            None if self.has_left() => tables.all(),
            None => 0..0,
        };
        let read = read_at.map(|at| Stamp { at: at.max(0) as u64 * 1000, ..since });
        let left_at = Some(self.left_at).filter(|&at| at != 0);
        let (mut first, mut all, mut soft) = (None, Barrier { stamp: since, hold_until: 0 }, true);
        for (position, link) in (0..).zip(&self.links) {
            let mut hit = |at: u64, barrier, was_soft| {
                first = Some(
                    first.map_or((at, position), |earlier: (u64, u16)| earlier.min((at, position))),
                );
                (all, soft) = (all.with(barrier), soft && was_soft);
            };
            let may_be_in_place = link.table().is_some_and(|table| places.contains(&table));
            if let Some((table, ended)) = link.table().zip(link.ended())
                && (may_be_in_place || left_at.is_none_or(|at| ended <= at))
            {
                let history = tables.history(table, &link.name);
                hit(ended, history.known, history.last_hard < ended);
            }
            for table in places.clone().filter(|&table| link.table() != Some(table)) {
                let history = tables.history(table, &link.name);
                // One stream of effects is in order, also across a restart or a failover.
                let missed = match left_at.is_none() && !tables.clustered {
                    true => history.known.stamp.at > since.at,
                    false => {
                        history.may_have_missed(since, left_at)
                            || read.is_some_and(|read| history.may_have_ended(read))
                    }
                };
                if missed {
                    hit(history.known.stamp.at, history.known, false);
                }
            }
        }
        let (first_at, position) = first?;
        (self.since, self.origin) = (all.stamp.at, all.stamp.origin);
        self.ended_by.get_or_insert(position);
        let [first_at, last_at] = [first_at, self.since].map(|at| (at / 1000) as Millis);
        Some(Fate { first_at, last_at, soft, hold_until: all.hold_until })
    }

    /// After `catch_up`, joins the present generation of each tag.
    pub fn rejoin(&mut self, tables: &mut Tables, db: i32) {
        let here = tables.table_of(db);
        for link in &mut self.links {
            if link.table() != Some(here) || link.ended().is_some() {
                *link = tables.join(here, &link.name).0;
            }
        }
        self.left_at = 0;
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.links.iter().map(|link| &*link.name)
    }

    pub fn ended_by(&self) -> Option<&[u8]> {
        self.names().nth(self.ended_by?.into())
    }

    /// With an equal share of what each tag takes.
    pub fn heap_bytes(&self) -> usize {
        let share =
            |link: &Arc<Generation>| (TAG_BYTES + link.name.len()) / Arc::strong_count(link);
        let spilled = if self.links.spilled() { size_of_val(&*self.links) } else { 0 };
        spilled + self.links.iter().map(share).sum::<usize>()
    }

    pub fn encode(&self, out: &mut Writer) {
        encode_names(self.names(), out);
        Stamp { at: self.since, origin: self.origin }.encode(out);
        out.u64(self.left_at);
    }

    /// The result must `catch_up` and `rejoin` before it is used.
    pub fn decode(input: &mut Reader) -> Result<Self> {
        let names = decode_names(input)?.into_iter();
        let links = names.map(|name| Generation::new(name.into(), None)).collect();
        let Stamp { at: since, origin } = Stamp::decode(input)?;
        let left_at = input.u64("time of saving", 0..=Token::MAX)?;
        Ok(Self { links, since, origin, left_at, ended_by: None })
    }
}
