use proptest::prelude::*;

use super::*;
use crate::model::entry::{Content, Entry, Fill};
use crate::model::seeded;
use crate::model::stored::Stored;
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;
use crate::model::verdict::TakeStale;

const NAMES: [&[u8]; 3] = [b"a", b"b", b"c"];
const ROOMY: usize = 1 << 20;

fn token(now: Millis) -> Token {
    Token::after(0, now * 1000)
}

fn fill(
    tables: &mut Tables,
    names: &[&[u8]],
    began: Millis,
    now: Millis,
    stale_window: Millis,
) -> Option<Entry> {
    let (tags, hold_until) = Tags::join(
        tables,
        0,
        names.iter().copied(),
        Load { token: token(began), began, ended: now },
    )?;
    let fill = Fill { content: Content::Value, ttl: 80, stale_window, took: None };
    Some(Entry::default().filled(now, fill).tagged(tags, hold_until, now))
}

fn invalidate(tables: &mut Tables, name: &[u8], now: Millis, most_bytes: usize) -> u64 {
    tables.invalidate(0, &tables.invalidation(token(now), vec![name]), most_bytes)
}

fn tidy(tables: &mut Tables, now: Millis) {
    while tables.tidy(now, 100) {}
}

#[test]
fn a_fill_is_refused_if_its_tag_was_or_may_have_been_invalidated_since() {
    let tables = &mut Tables::new(1);
    invalidate(tables, b"a", 50, ROOMY);
    let admitted =
        |tables: &mut Tables, name, began| fill(tables, &[name], began, 200, 0).is_some();
    assert_eq!([admitted(tables, b"a", 40), admitted(tables, b"a", 60)], [false, true]);
    assert!(admitted(tables, b"b", 40));
    tidy(tables, 200);
    assert_eq!([admitted(tables, b"b", 40), admitted(tables, b"b", 60)], [false, true]);
}

#[test]
fn an_invalidation_is_remembered_for_the_longest_load() {
    let tables = &mut Tables::new(1);
    tables.note_load(10, 10, 500);
    invalidate(tables, b"a", 50, ROOMY);
    tidy(tables, 500);
    assert!(fill(tables, &[b"b"], 10, 500, 0).is_some());
    tidy(tables, 501);
    assert_eq!((tables.count(), tables.bytes, tables.recent_bytes), (0, 0, 0));
}

#[test]
fn an_invalidation_is_remembered_for_a_shorter_load_that_ends_later() {
    let tables = &mut Tables::new(1);
    tables.note_load(10, 10, 500);
    tables.note_load(400, 400, 700);
    invalidate(tables, b"a", 450, ROOMY);
    tidy(tables, 700);
    assert!(fill(tables, &[b"b"], 400, 700, 0).is_some());
}

#[test]
fn past_its_cap_the_table_forgets_the_oldest_and_stays_safe() {
    let tables = &mut Tables::new(1);
    let forgotten: u64 = (1..=100).map(|n| invalidate(tables, &[n as u8], n, 3300)).sum();
    assert_eq!((forgotten, tables.count()), (90, 10));
    assert!(
        fill(tables, &[&[2]], 1, 101, 0).is_none() && fill(tables, &[&[2]], 90, 101, 0).is_some()
    );
}

#[test]
fn an_entry_from_another_server_must_be_newer_by_the_clocks_skew() {
    let (source, target) = (&mut Tables::new(1), &mut Tables::new(2));
    invalidate(target, b"a", 5000, ROOMY);
    let survives = [4000, 5900, 6100].map(|began| {
        let saved =
            fill(source, &[b"a"], began, 6200, 0).unwrap().to_save(source, Some(token(6200)));
        let mut arrived = Entry::from_bytes(&saved.to_bytes()).unwrap();
        arrived.catch_up(target, 0);
        arrived.has_value()
    });
    assert_eq!(survives, [false, false, true]);
}

#[test]
fn a_soft_invalidation_at_the_source_hides_no_hard_one_at_the_target() {
    let (source, target) = (&mut Tables::new(1), &mut Tables::new(2));
    let entry = fill(source, &[b"a", b"b"], 1000, 1000, NEVER).unwrap();
    invalidate(target, b"a", 2000, ROOMY);
    let mut soft = source.invalidation(token(5000), vec![b"b"]);
    soft.soft = true;
    source.invalidate(0, &soft, ROOMY);
    let mut arrived =
        Entry::from_bytes(&entry.to_save(source, Some(token(5000))).to_bytes()).unwrap();
    assert!(arrived.has_value());
    arrived.catch_up(target, 0);
    assert!(!arrived.has_value());
}

#[derive(Debug, Clone)]
enum Step {
    Fill(usize, Vec<&'static [u8]>, Millis),
    Invalidate(&'static [u8], bool, Option<Millis>),
    Open(usize),
    Reload(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let (key, window) = (|| 0..3usize, prop_oneof![Just(0), 1..100i64, Just(NEVER)]);
    prop_oneof![
        (key(), prop::sample::subsequence(&NAMES, 1..=3), window)
            .prop_map(|(key, names, window)| Step::Fill(key, names, window)),
        (prop::sample::select(&NAMES), any::<bool>(), prop::option::weighted(0.2, 1..60i64))
            .prop_map(|(name, soft, hold)| Step::Invalidate(name, soft, hold)),
        key().prop_map(Step::Open),
        key().prop_map(Step::Reload),
    ]
}

proptest! {
    #![proptest_config(seeded(2000))]

    /// Beside each tagged entry is a twin that gets each invalidation at once, as a key's.
    #[test]
    fn a_tag_does_to_each_entry_what_invalidate_does(steps in prop::collection::vec((1..30i64, step()), 1..40)) {
        let (tables, mut now) = (&mut Tables::new(1), 1000);
        let mut keys: [(Entry, Entry, Vec<&[u8]>); 3] = Default::default();
        for (passed, step) in steps {
            now += passed;
            match step {
                Step::Fill(key, names, window) => {
                    let entry = fill(tables, &names, now, now, window).unwrap();
                    keys[key] = (entry.clone(), entry, names);
                }
                Step::Invalidate(name, soft, hold) => {
                    let mut invalidation = tables.invalidation(token(now), vec![name]);
                    (invalidation.soft, invalidation.hold_until) = (soft, hold.map_or(0, |hold| now + hold));
                    tables.invalidate(0, &invalidation, ROOMY);
                    for (_, twin, _) in keys.iter_mut().filter(|(.., names)| names.contains(&name)) {
                        *twin = twin.invalidated(now, soft, hold).unwrap_or_default();
                    }
                }
                Step::Open(key) => keys[key].0.catch_up(tables, 0),
                Step::Reload(key) => {
                    let saved = keys[key].0.to_save(tables, Some(token(now))).to_bytes();
                    keys[key].0 = Entry::from_bytes(&saved).unwrap();
                    keys[key].0.catch_up(tables, 0);
                }
            }
            tidy(tables, now);
            for (entry, twin, _) in &keys {
                let look = |entry: &Entry| entry.look(now, TakeStale::AtOnce, false);
                let entry = entry.to_save(tables, None);
                prop_assert_eq!(look(&entry), look(twin));
                prop_assert_eq!(entry.inspect(now).stale, twin.inspect(now).stale);
            }
        }
        drop(keys);
        tidy(tables, now + 1000);
        prop_assert_eq!((tables.count(), tables.bytes, tables.recent_bytes), (0, 0, 0));
    }
}
