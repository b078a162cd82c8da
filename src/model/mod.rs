//! The rules, with no server and no `unsafe`. Time, randomness and settings are arguments.

pub mod codec;
pub mod crowding;
pub mod effect;
pub mod entry;
pub mod filter;
pub mod health;
pub mod hotkeys;
pub mod jitter;
pub mod number;
pub mod permits;
pub mod protect;
pub mod queues;
pub mod read;
pub mod room;
pub mod stored;
pub mod tags;
pub mod time;
pub mod token;
pub mod trust;
pub mod turn;
pub mod verdict;
pub mod window;

/// Property tests run the same cases everywhere, and leave no files behind.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
