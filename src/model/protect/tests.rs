use proptest::prelude::*;

use super::*;
use crate::model::seeded;

const LEASE: Millis = 10_000;
const START: Millis = 1 << 40;

/// A server with one database, whose values are all the same.
struct World {
    protector: Protector,
    expiries: std::collections::HashMap<String, Millis>,
    now: Millis,
}

impl World {
    fn new(rules: &str, capacity: usize) -> Self {
        let rules = Rules::parse(rules.as_bytes()).unwrap();
        let protector = Protector::with_capacity(rules, 7, capacity, capacity);
        Self { protector, expiries: Default::default(), now: START }
    }

    fn visit<'a>(&self, key: &'a str) -> (Visit<'a>, Option<Millis>) {
        let (name, now) = (key.as_bytes(), self.now);
        let rule = self.protector.rules().find(name).unwrap();
        let expires_at = self.expiries.get(key).copied().filter(|&at| now <= at);
        (Visit { rule, db: 0, name, now, lease: LEASE }, expires_at)
    }

    fn get(&mut self, key: &str) -> bool {
        let (visit, Some(at)) = self.visit(key) else {
            self.protector.miss(self.visit(key).0);
            return false;
        };
        self.protector.plain_hit(visit.rule, at - self.now)
            || !self.protector.refreshes_early(visit, b"v", at, || true)
    }

    /// The TTL that was stored, with no jitter.
    fn set(&mut self, key: &str, ttl: Millis) -> Millis {
        let ((visit, expires_at), text) = (self.visit(key), ttl.to_string());
        let write = Write::parse(Native::Psetex, 4, |_| text.as_bytes(), || self.now);
        let route = self.protector.route(visit.rule, visit.name, write, !0);
        let mut plan = Default::default();
        if route == Route::Substitute {
            plan = self.protector.plan(visit, write, expires_at, b"v", !0);
            self.protector.written(visit, write, plan);
        }
        let ttl = plan.ttl.map_or(ttl, |ttl| ttl.millis);
        self.expiries.insert(key.into(), self.now + ttl);
        ttl
    }

    fn del(&mut self, key: &str) {
        let (visit, expires_at) = self.visit(key);
        self.protector.notice(visit, expires_at);
        self.protector.deleted(visit);
        self.expiries.remove(key);
    }

    fn load(&mut self, key: &str, took: Millis, ttl: Millis) {
        assert!(!self.get(key));
        self.now += took;
        self.set(key, ttl);
    }

    /// How long before its expiry a key that is read without pause gets its first nil.
    fn lead(&mut self, key: &str) -> Millis {
        while self.get(key) {
            self.now += 1;
        }
        self.expiries[key] - self.now
    }

    fn counters(&self) -> Counters {
        self.protector.progress[0].counters
    }
}

#[test]
fn a_key_is_refreshed_three_of_its_own_load_times_ahead() {
    let mut world = World::new("*", 64);
    world.load("slow", 2000, 60_000);
    (0..50).for_each(|n| world.load(&format!("quick{n}"), 1, 90_000));
    assert_eq!(world.lead("slow"), 6000);
    assert_eq!(world.lead("quick49"), 250);
}

#[test]
fn a_key_that_was_never_loaded_is_taken_to_be_typical() {
    let mut world = World::new("*", 64);
    world.load("a", 400, 60_000);
    world.set("warm", 60_000);
    assert_eq!(world.lead("warm"), 1200);
}

#[test]
fn a_second_reader_is_picked_when_the_first_does_not_write() {
    let mut world = World::new("*", 64);
    world.set("k", 1000);
    assert_eq!([world.lead("k"), world.lead("k"), world.lead("k")], [250, 124, -1]);
}

#[test]
fn a_short_lived_key_is_left_alone_for_half_its_life() {
    let mut world = World::new("*", 64);
    world.set("k", 200);
    assert_eq!(world.lead("k"), 100);
    // A write that the rule does not see, such as PEXPIRE.
    world.expiries.insert("k".into(), world.now + 80);
    assert_eq!(world.lead("k"), 40);
}

#[test]
fn fills_are_capped_for_a_lease_after_a_delete_overtakes_a_load() {
    let mut world = World::new("*", 64);
    world.del("k");
    world.get("k");
    assert_eq!(world.set("k", 60_000), 60_000);
    world.del("k");
    world.get("k");
    world.del("k");
    world.now += LEASE - 1;
    assert_eq!([world.set("k", 60_000), world.set("k", 700)], [1000, 700]);
    world.now += 1;
    assert_eq!(world.set("k", 60_000), 60_000);
}

#[test]
fn nobody_joins_a_load_that_is_overdue_or_overtaken() {
    let mut world = World::new("* WAIT 2", 64);
    let waits = |world: &mut World| {
        [false, true].map(|already| world.protector.wait(world.visit("k").0, already).is_some())
    };
    assert_eq!(waits(&mut world), [false, false]);
    world.get("k");
    assert_eq!(waits(&mut world), [true, true]);
    world.now += 2001;
    assert_eq!(waits(&mut world), [false, true]);
    world.get("k");
    world.del("k");
    assert_eq!(waits(&mut world), [false, true]);
}

#[test]
fn a_flood_of_misses_displaces_neither_refreshes_nor_shared_loads() {
    let mut world = World::new("*", 8);
    let flood = |world: &mut World| (0..100).for_each(|n| _ = world.get(&format!("id{n}")));
    world.set("hot", 1000);
    world.get("shared");
    world.get("shared");
    flood(&mut world);
    assert_eq!(world.lead("hot"), 250);
    flood(&mut world);
    assert!(world.get("hot"));
    world.set("shared", 1000);
    assert_eq!(world.counters().fills, 1);
    assert!(world.counters().untracked_loads > 180);
}

#[test]
fn with_no_room_there_is_no_early_nil() {
    let mut world = World::new("*", 8);
    (0..16).for_each(|n| _ = world.get(&format!("id{}", n / 2)));
    world.set("hot", 1000);
    assert_eq!(world.lead("hot"), -1);
}

#[test]
fn a_clock_that_steps_back_leaves_no_record_behind() {
    let mut world = World::new("*", 8);
    world.get("k");
    world.del("k");
    world.now -= 3_600_000;
    assert_eq!(world.set("k", 60_000), 60_000);
}

proptest! {
    #![proptest_config(seeded(100))]

    /// A reader comes every millisecond, and loads whenever it gets nil.
    #[test]
    fn a_hot_key_is_loaded_once_per_expiry_and_never_missed(took in 1..600i64, spare in 10..3000i64) {
        let (mut world, ttl) = (World::new("*", 8), 2 * took + spare);
        world.load("k", took, ttl);
        let (mut loads, mut under_way) = (0, None);
        for _ in 0..10 * ttl {
            world.now += 1;
            if under_way.take_if(|ends| *ends <= world.now).is_some() {
                world.set("k", ttl);
            }
            if !world.get("k") {
                prop_assert_eq!(under_way.replace(world.now + took), None);
                loads += 1;
            }
        }
        prop_assert_eq!(world.counters().misses, 1);
        prop_assert!((10..=20).contains(&loads), "{loads} loads");
    }
}
