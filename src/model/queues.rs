//! Who waits for which key, in what order, and when each needs attention.
//!
//! No operation takes time in proportion to the number of waiters that it does not return.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use indexmap::{Equivalent, IndexMap};

use super::token::Token;

/// A key in a database.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place<Name = Arc<[u8]>> {
    pub db: i32,
    pub name: Name,
}

impl Equivalent<Place> for Place<&[u8]> {
    fn equivalent(&self, owned: &Place) -> bool {
        self.db == owned.db && *self.name == *owned.name
    }
}

pub type WaiterId = usize;

struct Waiting<W> {
    place: Place,
    arrival: u64,
    deadline: Instant,
    waiter: W,
}

#[derive(Default)]
struct Queue {
    by_arrival: BTreeMap<u64, WaiterId>,
    /// Leases granted while someone here waited, each with the last arrival before it.
    grants: VecDeque<(Token, u64)>,
    next_look: Option<Instant>,
}

pub struct Queues<W> {
    queues: IndexMap<Place, Queue>,
    waiters: HashMap<WaiterId, Waiting<W>>,
    deadlines: BTreeSet<(Instant, WaiterId)>,
    looks: BTreeSet<(Instant, Place)>,
    arrivals: u64,
    poll_cursor: usize,
}

impl<W> Default for Queues<W> {
    fn default() -> Self {
        Self {
            queues: IndexMap::new(),
            waiters: HashMap::new(),
            deadlines: BTreeSet::new(),
            looks: BTreeSet::new(),
            arrivals: 0,
            poll_cursor: 0,
        }
    }
}

impl<W: Clone> Queues<W> {
    pub fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    pub fn key_count(&self) -> usize {
        self.queues.len()
    }

    pub fn all(&self) -> Vec<(Place, W)> {
        self.waiters.values().map(|it| (it.place.clone(), it.waiter.clone())).collect()
    }

    pub fn contains(&self, id: WaiterId) -> bool {
        self.waiters.contains_key(&id)
    }

    pub fn length(&self, place: &Place<&[u8]>) -> usize {
        self.queues.get(place).map_or(0, |queue| queue.by_arrival.len())
    }

    fn find(&self, place: &Place<&[u8]>) -> Option<Place> {
        self.queues.get_key_value(place).map(|(place, _)| place.clone())
    }

    pub fn push(
        &mut self,
        place: &Place<&[u8]>,
        id: WaiterId,
        deadline: Instant,
        waiter: W,
    ) -> Place {
        let place =
            self.find(place).unwrap_or_else(|| Place { db: place.db, name: place.name.into() });
        self.arrivals += 1;
        self.queues.entry(place.clone()).or_default().by_arrival.insert(self.arrivals, id);
        self.deadlines.insert((deadline, id));
        let waiting = Waiting { place: place.clone(), arrival: self.arrivals, deadline, waiter };
        self.waiters.insert(id, waiting);
        place
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<W> {
        let Waiting { place, arrival, deadline, waiter } = self.waiters.remove(&id)?;
        self.deadlines.remove(&(deadline, id));
        let queue = self.queues.get_mut(&place)?;
        queue.by_arrival.remove(&arrival);
        match queue.by_arrival.first_key_value() {
            Some((&oldest, _)) => {
                while queue.grants.front().is_some_and(|&(_, last)| last < oldest) {
                    queue.grants.pop_front();
                }
            }
            None => {
                self.look_at(&place, None);
                self.queues.swap_remove(&place);
            }
        }
        Some(waiter)
    }

    /// The oldest waiter, and its deadline.
    pub fn front(&self, place: &Place) -> Option<(W, Instant)> {
        let (_, id) = self.queues.get(place)?.by_arrival.first_key_value()?;
        self.waiters.get(id).map(|waiting| (waiting.waiter.clone(), waiting.deadline))
    }

    pub fn note_grant(&mut self, place: &Place<&[u8]>, token: Token) {
        if let Some(queue) = self.queues.get_mut(place) {
            queue.grants.push_back((token, self.arrivals));
        }
    }

    /// Those who were already waiting when `token` was granted for this key.
    pub fn older_than(&self, place: &Place<&[u8]>, token: Token) -> Vec<W> {
        let Some(queue) = self.queues.get(place) else { return Vec::new() };
        let Ok(grant) = queue.grants.binary_search_by_key(&token, |&(token, _)| token) else {
            return Vec::new();
        };
        let ids = queue.by_arrival.range(..=queue.grants[grant].1);
        ids.filter_map(|(_, id)| Some(self.waiters.get(id)?.waiter.clone())).collect()
    }

    /// Replaces the time at which `take_due` returns this key.
    pub fn look_at(&mut self, place: &Place, at: Option<Instant>) {
        let Some(queue) = self.queues.get_mut(place) else { return };
        if let Some(previous) = std::mem::replace(&mut queue.next_look, at) {
            self.looks.remove(&(previous, place.clone()));
        }
        self.looks.extend(at.map(|at| (at, place.clone())));
    }

    pub fn look_no_later_than(&mut self, place: &Place, at: Instant) {
        if self.queues.get(place).is_some_and(|queue| queue.next_look.is_none_or(|next| at < next))
        {
            self.look_at(place, Some(at));
        }
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Place> {
        let (_, place) = self.looks.first().filter(|(at, _)| *at <= now)?.clone();
        self.look_at(&place, None);
        Some(place)
    }

    /// The next `most` keys, going round all of them in turn.
    pub fn take_polls(&mut self, most: usize) -> Vec<Place> {
        let count = self.queues.len();
        let places = (0..most.min(count)).filter_map(|_| {
            self.poll_cursor = (self.poll_cursor + 1) % count;
            Some(self.queues.get_index(self.poll_cursor)?.0.clone())
        });
        places.collect()
    }

    /// A waiter whose time is up. It stays until it is removed.
    pub fn overdue(&self, now: Instant) -> Option<(Place, W)> {
        let (_, id) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.waiters.get(id).map(|waiting| (waiting.place.clone(), waiting.waiter.clone()))
    }

    /// The earliest deadline or look. `None` when nobody waits.
    pub fn next_event(&self) -> Option<Instant> {
        let (deadline, _) = self.deadlines.first()?;
        Some(self.looks.first().map_or(*deadline, |(look, _)| *look.min(deadline)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const KEY: Place<&[u8]> = Place { db: 0, name: b"key" };

    #[test]
    fn a_grant_covers_only_those_who_came_before_it() {
        let (mut queues, now, token) = (Queues::default(), Instant::now(), Token::after(0, 5));
        queues.push(&KEY, 9, now, 'a');
        queues.push(&KEY, 3, now, 'b');
        queues.note_grant(&KEY, token);
        queues.push(&KEY, 1, now, 'c');
        assert_eq!(queues.older_than(&KEY, token), ['a', 'b']);
        assert_eq!(queues.older_than(&KEY, Token::after(0, 6)), []);
        assert_eq!(queues.older_than(&Place { db: 1, ..KEY }, token), []);
    }

    #[test]
    fn the_last_waiter_leaves_nothing_behind() {
        let (mut queues, now) = (Queues::default(), Instant::now());
        let place = queues.push(&KEY, 1, now + Duration::from_secs(2), ());
        queues.look_at(&place, Some(now));
        assert_eq!(queues.next_event(), Some(now));
        assert_eq!((queues.remove(1), queues.remove(1)), (Some(()), None));
        assert!(queues.queues.is_empty() && queues.looks.is_empty() && queues.deadlines.is_empty());
    }

    #[test]
    fn polls_reach_every_key() {
        let mut queues = Queues::default();
        for db in 0..7 {
            queues.push(&Place { db, ..KEY }, db as usize, Instant::now(), ());
        }
        let polled: BTreeSet<_> = (0..3).flat_map(|_| queues.take_polls(3)).collect();
        assert_eq!(polled.len(), 7);
    }
}
