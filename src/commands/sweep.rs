//! The upkeep of tags: freeing those that nothing needs, and removing dead entries that have no TTL.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::model::entry::Entry;
use crate::model::time::{Millis, NEVER};
use crate::server::{Cursor, Key, Server, Str, lock, with_tags};
use crate::{config, stats};

/// The longest that either job holds the server.
const SLICE: Duration = Duration::from_millis(1);
/// While there are tags to free or dead entries turn up, the next slice comes this soon.
const PAUSE: Millis = 3;

/// The database that is being swept, and the place in it.
static SWEEP: Mutex<Option<(i32, Cursor)>> = Mutex::new(None);
static HURRYING: AtomicBool = AtomicBool::new(false);

pub fn tick(server: &mut Server) {
    let now = server.advance_tokens();
    if (tidy(now) | sweep(server, now)) && !HURRYING.swap(true, Relaxed) {
        server.later(PAUSE, |server| {
            HURRYING.store(false, Relaxed);
            tick(server);
        });
    }
}

/// Returns whether more is left.
fn tidy(now: Millis) -> bool {
    let (began, usual_load) =
        (Instant::now(), config::LEASE.millis() + config::LEASE_GRACE.millis());
    with_tags(|tables| {
        while (0..64).all(|_| tables.tidy(now, usual_load)) {
            if began.elapsed() > SLICE {
                return true;
            }
        }
        false
    })
}

/// Returns whether it removed anything.
fn sweep(server: &mut Server, now: Millis) -> bool {
    if server.lineage().replica || server.writes_are_paused() {
        return false;
    }
    let (began, swept) = (Instant::now(), stats::ENTRIES_SWEPT.get());
    let mut place = lock(&SWEEP).take().or_else(|| {
        with_tags(|tables| tables.sweep.begin(tables.clustered)).then(|| (0, Cursor::new()))
    });
    while let Some((db, cursor)) = place.as_mut().filter(|_| began.elapsed() < SLICE) {
        if !server.select(*db) {
            with_tags(|tables| tables.sweep.finish());
            return false;
        }
        let (names, more) = server.scan(cursor, |key| outlasted_end(key).is_some());
        names.iter().for_each(|name| end_key(server, name.borrow(), now));
        if !more {
            place = Some((*db + 1, Cursor::new()));
        }
    }
    *lock(&SWEEP) = place;
    stats::ENTRIES_SWEPT.get() > swept
}

/// When a tagged entry ends, if its key would outlast that.
fn outlasted_end(key: &Key) -> Option<Millis> {
    let entry = key.get::<Entry>().ok()?.filter(|entry| entry.tags().is_some())?;
    let end = entry.expires_at();
    if end == NEVER {
        with_tags(|tables| tables.sweep.note_endless());
    }
    Some(end).filter(|&end| end < key.expires_at().unwrap_or(NEVER))
}

fn end_key(server: &mut Server, name: Str, now: Millis) {
    let key = server.write(name);
    let Some(end) = outlasted_end(&key) else { return };
    let ended = if end <= now { key.delete() } else { key.set_expiry(end) };
    stats::ENTRIES_SWEPT.add(ended.is_ok().into());
}
