use proptest::prelude::*;

use super::*;
use crate::model::seeded;
use crate::model::stored::Stored;

const PRIMARY: Lineage = Lineage { epoch: 1, replica: false, trust_loaded: false };

struct Capped(u64, fastrand::Rng);

impl Supply for Capped {
    fn permit(&mut self, held: u64, more: u64) -> Result<()> {
        if held + more <= self.0 { Ok(()) } else { Err(Error::new("over the cap")) }
    }

    fn random(&mut self) -> u64 {
        self.1.u64(..)
    }
}

fn supply(cap: u64) -> Capped {
    Capped(cap, fastrand::Rng::with_seed(1))
}

/// Whether the add was acknowledged.
fn add(filter: &mut Filter, item: &[u8], supply: &mut Capped) -> bool {
    let hash = filter.hash(item);
    let taken = !filter.lacks_room_for(hash) || filter.make_room(hash, supply).refusal.is_none();
    filter.add(hash);
    taken
}

fn sequential(n: u64) -> String {
    n.to_string()
}

fn prefixed(n: u64) -> String {
    format!("user:{n}")
}

fn uuid(n: u64) -> String {
    let hex = format!("{:032x}", fastrand::Rng::with_seed(n).u128(..));
    format!("{}-{}-4{}-{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[16..20], &hex[20..])
}

#[test]
fn the_error_rate_holds_at_capacity_and_through_growth() {
    let cases =
        [(1e-2, 0, 1), (1e-3, 0, 1), (1e-4, 0, 1), (1e-2, 2, 100), (1e-3, 2, 10), (1e-2, 1, 30)];
    for id in [sequential, prefixed, uuid] {
        for (error_rate, expansion, growth) in cases {
            let (capacity, supply) = (20_000 / growth, &mut supply(u64::MAX));
            let plan = Plan { error_rate, capacity, expansion };
            let mut filter = Filter::new(plan, Progress::Loading, PRIMARY, supply).unwrap();
            let passes = |filter: &Filter, n| filter.contains(filter.hash(id(n).as_bytes()));
            assert!((0..20_000).all(|n| add(&mut filter, id(n).as_bytes(), supply)));
            assert!((0..20_000).all(|n| passes(&filter, n)));
            let trials = (300.0 / error_rate) as u64;
            let wrong = (20_000..20_000 + trials).filter(|&n| passes(&filter, n)).count();
            let (measured, estimated) =
                (wrong as f64 / trials as f64, filter.live.estimated_error_rate());
            assert!(measured <= error_rate, "{plan:?}: {measured}");
            assert!(
                (0.6..1.4).contains(&(measured / estimated)),
                "{plan:?}: {measured} {estimated}"
            );
        }
    }
}

#[test]
fn a_batch_of_any_length_gets_the_answers_of_single_lookups() {
    // The second filter overflows, and what follows goes to its rebuild alone.
    for (error_rate, expansion) in [(0.05, 2), (1e-6, 0)] {
        let supply = &mut supply(u64::MAX);
        let plan = Plan { error_rate, capacity: 50, expansion };
        let mut filter = Filter::new(plan, Progress::Committed, PRIMARY, supply).unwrap();
        let next = Generation::new(Plan { expansion: 2, ..plan }, supply).unwrap();
        filter.begin_rebuild(Some(next), true, Token::after(0, 0), 0, PRIMARY);
        assert!((0..1000).step_by(2).all(|n| add(&mut filter, prefixed(n).as_bytes(), supply)));
        let hashes: Vec<_> = (0..1000).map(|n| filter.hash(prefixed(n).as_bytes())).collect();
        for some in (1..=BATCH).flat_map(|length| hashes.chunks(length)) {
            let strangers = filter.strangers(&some.try_into().unwrap(), |_| {});
            let expected = (0..some.len()).filter(|&index| !filter.contains(some[index]));
            assert!(strangers.indices().eq(expected));
        }
    }
}

#[test]
fn every_error_rate_has_a_shape_that_meets_it() {
    for exponent in 0..=44 {
        let error_rate = 0.9 * 10f64.powf(-f64::from(exponent) / 2.0);
        for capacity in [1, 100, 1 << 30] {
            let shape = shape::Shape::new(capacity, error_rate);
            assert!(shape.error_rate(capacity) <= error_rate, "{shape:?}");
            assert!(shape.bytes() <= 64 + 100 * capacity, "{shape:?}");
        }
    }
}

#[test]
fn a_layer_has_the_same_bits_while_it_is_sparse() {
    let (plan, supply) =
        (Plan { error_rate: 1e-3, capacity: 1_000_000, expansion: 0 }, &mut supply(u64::MAX));
    let mut sparse = Filter::new(plan, Progress::Loading, PRIMARY, supply).unwrap();
    let mut dense = sparse.try_clone().unwrap();
    let is_dense = |filter: &Filter| filter.live.layers[0].bits.is_dense();
    assert!(!is_dense(&sparse) && is_dense(&dense));
    let hashes: Vec<_> = (0..4000).map(|n| sparse.hash(prefixed(n).as_bytes())).collect();
    for (count, some) in (1..).zip(hashes.chunks(400)) {
        some.iter().for_each(|&hash| assert_eq!(sparse.add(hash).new, dense.add(hash).new));
        assert!(sparse.chunks().eq(dense.chunks()));
        for (index, &hash) in hashes.iter().enumerate() {
            assert_eq!(sparse.contains(hash), index < count * 400);
        }
        for batch in hashes.chunks(BATCH).map(|batch| batch.try_into().unwrap()) {
            let [left, right] = [&sparse, &dense].map(|it| it.strangers(&batch, |_| {}));
            assert!(left.indices().eq(right.indices()));
        }
    }
    assert!(is_dense(&sparse));
}

#[derive(Debug, Clone)]
enum Step {
    /// So many rows are created.
    Add(u32),
    Evict,
    Snapshot,
    Restart,
    Promote,
    /// A list of the rows is read, for later.
    Read,
    /// With a capacity and an expansion, from one of those lists or from current ids.
    Rebuild(u64, u32, Option<prop::sample::Index>),
    /// The rebuilder gives this many of its ids.
    Feed(usize),
    Abandon,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => Just(Step::Add(1)),
        1 => (1..700u32).prop_map(Step::Add),
        1 => Just(Step::Evict),
        1 => Just(Step::Snapshot),
        1 => Just(Step::Restart),
        1 => Just(Step::Promote),
        2 => Just(Step::Read),
        5 => (1..600u64, 0..3u32, any::<Option<prop::sample::Index>>())
            .prop_map(|(capacity, expansion, list)| Step::Rebuild(capacity, expansion, list)),
        10 => (1..2000usize).prop_map(Step::Feed),
        1 => Just(Step::Abandon),
    ]
}

/// Whether they all fitted.
fn feed(filter: &mut Filter, hashes: impl IntoIterator<Item = Hash>, supply: &mut Capped) -> bool {
    hashes.into_iter().all(|hash| {
        let full = filter.target().unwrap().lacks_room_for(hash);
        let fits = !full || filter.grow_target(supply).is_ok();
        filter.feed(hash);
        fits
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_gate_never_turns_away_a_row(steps in prop::collection::vec(step(), 1..150)) {
        let (supply, mut lineage) = (&mut supply(6000), PRIMARY);
        let small = Plan { error_rate: 0.01, capacity: 4, expansion: 2 };
        let (mut key, mut snapshot): (Option<Filter>, Option<Filter>) = (None, None);
        // Rows are numbered from 0, so a list of them is a range.
        let (mut rows, mut lists, mut rebuilder, mut evicted) = (0u32, vec![0], None, false);
        let copy = |filter: &Option<Filter>| filter.as_ref().map(|it| it.try_clone().unwrap());
        let hash = |filter: &Filter, id: u32| filter.hash(&id.to_le_bytes());
        for (now, step) in (1..).zip(steps) {
            let create = move |plan, supply: &mut Capped| {
                let mut filter = Filter::new(plan, Progress::Partial, lineage, supply).unwrap();
                if evicted {
                    filter.note_lost_adds();
                }
                filter
            };
            match step {
                Step::Add(count) => {
                    let filter = key.get_or_insert_with(|| create(small, supply));
                    (rows..rows + count).for_each(|id| _ = add(filter, &id.to_le_bytes(), supply));
                    rows += count;
                }
                Step::Evict => (key, evicted) = (None, true),
                Step::Snapshot => snapshot = copy(&key),
                Step::Restart if snapshot.is_some() => key = copy(&snapshot),
                Step::Restart | Step::Promote => lineage.epoch += 1,
                Step::Read => lists.push(rows),
                Step::Rebuild(capacity, expansion, list) => {
                    let (plan, token) = (Plan { capacity, expansion, ..small }, Token::after(0, now));
                    let next = key.is_some().then(|| Generation::new(plan, supply).unwrap());
                    let filter = key.get_or_insert_with(|| create(plan, supply));
                    let carried = filter.begin_rebuild(next, list.is_none(), token, now, lineage);
                    feed(filter, carried, supply);
                    rebuilder = Some((token, 0..list.map_or(rows, |list| *list.get(&lists))));
                }
                Step::Feed(count) => {
                    if let Some((filter, (token, ids))) = key.as_mut().zip(rebuilder.as_mut()) {
                        let hashes: Vec<_> = ids.take(count).map(|id| hash(filter, id)).collect();
                        let admitted = filter.admit_feed(*token, lineage).and_then(|it| it.merges);
                        let fed = admitted.is_ok() && feed(filter, hashes, supply);
                        if ids.start == ids.end {
                            prop_assert_eq!(filter.commit_rebuild(*token, lineage).is_ok(), fed);
                            prop_assert!(!fed || filter.state(lineage) == State::Gating);
                        }
                    }
                }
                Step::Abandon => {
                    if let Some((filter, (token, _))) = key.as_mut().zip(rebuilder.take()) {
                        filter.abandon_rebuild(token);
                    }
                }
            }
            if let Some(filter) = key.as_ref().filter(|it| it.state(lineage) == State::Gating) {
                prop_assert!((0..rows).all(|id| filter.contains(hash(filter, id))));
            }
        }
    }
}

#[test]
fn an_outline_without_its_bits_is_partial() {
    let (plan, supply) = (Plan { error_rate: 0.01, capacity: 4, expansion: 2 }, &mut supply(1000));
    let mut filter = Filter::new(plan, Progress::Committed, PRIMARY, supply).unwrap();
    add(&mut filter, b"a", supply);
    let outline = filter.to_bytes();
    for (old, progress) in [(None, Progress::Partial), (Some(&mut filter), Progress::Committed)] {
        let mut replica = Filter::from_bytes(&outline).unwrap();
        replica.adopt(old).unwrap();
        assert_eq!(replica.standing.progress(), progress);
        assert!(replica.contains(replica.hash(b"a")));
    }
}
