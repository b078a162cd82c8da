//! Keeps the server's one `Census` of filters.

use std::any::Any;
use std::sync::Mutex;

use super::trust::lineage;
use crate::error::Quoted;
use crate::model::filter::{Census, Filter};
use crate::server::api::{Str, lock};

static CENSUS: Mutex<Census> = Mutex::new(Census::new());

/// For a filter that is new to its key, or has just been confirmed there.
pub fn enrol(filter: &Filter, db: i32, name: Str) {
    lock(&CENSUS).enrol(filter.standing(), db, name.bytes());
}

/// For a value that was loaded or copied. A filter is then unconfirmed, whatever its database.
pub(super) fn value_arrived(value: &dyn Any, name: Option<Str>) {
    if let Some((filter, name)) = value.downcast_ref().zip(name) {
        enrol(filter, 0, name);
    }
}

/// The API does not say why a key goes, so a filter that leaves a full server counts as evicted.
pub(super) fn value_left(value: &dyn Any, name: Option<Str>) {
    // SAFETY: it takes no context, and only reads the server's counters.
    let is_full = || unsafe { api!(RedisModule_GetUsedMemoryRatio()) } >= 0.99;
    if let Some(name) = name.filter(|_| value.is::<Filter>() && is_full()) {
        lock(&CENSUS).note_eviction(name.bytes());
    }
}

pub fn was_evicted(name: Str) -> bool {
    lock(&CENSUS).was_evicted(name.bytes())
}

pub fn forget_freed() {
    lock(&CENSUS).forget_freed();
}

/// How many filters have stopped gating, and the first few of them in words.
pub fn not_gating(named: usize) -> (usize, Vec<String>) {
    let census = lock(&CENSUS);
    let mut all = census.not_gating(lineage);
    let first = all.by_ref().take(named);
    let names =
        Vec::from_iter(first.map(|(name, state)| format!("{} ({})", Quoted(name), state.name())));
    (names.len() + all.count(), names)
}
