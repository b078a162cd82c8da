//! Tags: invalidating any number of entries in constant time.
//!
//! Entries that were filled between two invalidations of a tag share one `Generation` of it. An
//! invalidation ends that generation and touches no entry. An entry learns of it when its key is
//! next opened or saved, and then becomes what `INVALIDATE` would have made it at that time.
//!
//! A set of keys for each tag would be simpler, but it outlives its entries, can be evicted, and
//! takes as long to invalidate as it is large. Here the tables are derived, and never saved: an
//! entry saves the names of its tags, and a dead one saves itself as dead.

mod generation;
mod history;
mod invalidation;
mod links;
mod sweep;
mod tables;
#[cfg(test)]
mod tests;

pub use history::Load;
pub use invalidation::{Invalidation, MOST_TAGS, check_names};
pub use links::{Fate, Tags};
pub use tables::Tables;
