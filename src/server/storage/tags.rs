//! Keeps the server's one `Tables` of tags, and brings entries up to date with it.
//!
//! Only the main thread locks the tables, so a snapshot's child finds them unlocked.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use super::closed::{Closed, of_module};
use super::packed::Packed;
use super::shared::is_main_thread;
use super::trust::is_syncing;
use crate::model::entry::Entry;
use crate::model::stored::{Stored, Type};
use crate::model::tags::{Invalidation, Tables};
use crate::model::time::Millis;
use crate::model::token::{Token, Tokens};
use crate::server::api::{OwnedStr, Server, lock, must, wall_clock};

pub static TOKENS: Tokens = Tokens::new();
static TABLES: LazyLock<Mutex<Tables>> =
    LazyLock::new(|| Mutex::new(Tables::new(RandomState::new().hash_one(()))));
/// Of any tag. A hit reads it, so it is outside the lock.
static LAST_INVALIDATION: AtomicI64 = AtomicI64::new(0);
/// The latest stamp of any invalidation. Unlike the clock, it dates a move rightly on a replica
/// that is behind: every invalidation that is still to come has a later one.
static LAST_STAMP: AtomicU64 = AtomicU64::new(1);

#[inline]
pub fn with_tags<T>(work: impl FnOnce(&mut Tables) -> T) -> T {
    work(&mut lock(&TABLES))
}

/// For `INFO`, which also runs in a crash report.
pub fn try_with_tags<T>(work: impl FnOnce(&Tables) -> T) -> Option<T> {
    TABLES.try_lock().ok().map(|tables| work(&tables))
}

impl Server<'_> {
    /// Brings the latest token up to the clock, since it dates what is saved. Returns the time.
    pub fn advance_tokens(&self) -> Millis {
        let now = wall_clock();
        TOKENS.next(now);
        now / 1000
    }

    /// Applies it, tells tracking clients and subscribers, and returns what `Tables::invalidate` does.
    pub fn invalidate_tags(&mut self, invalidation: &Invalidation, most_bytes: usize) -> u64 {
        TOKENS.pass(invalidation.token());
        LAST_STAMP.fetch_max(invalidation.token().get(), Relaxed);
        // Not by its stamp: a new primary's clock may be behind the fills that were made here.
        LAST_INVALIDATION.store(TOKENS.latest().millis(), Relaxed);
        let forgotten = with_tags(|tables| tables.invalidate(self.db(), invalidation, most_bytes));
        for name in &invalidation.names {
            self.signal(&[b"__cguard__:tag:", *name].concat(), Some(c"cguard.tag.invalidate"));
        }
        forgotten
    }

    /// Tells of a change that is no key's, as if it were a write to a key of this name.
    pub(in crate::server) fn signal(&mut self, name: &[u8], event: Option<&CStr>) {
        let name = OwnedStr::new(name);
        Closed { context: self.context, name: name.borrow(), written: &mut None }
            .announce(event.map(of_module));
    }

    /// Passes the command at hand on to replicas and the AOF.
    pub fn replicate_verbatim(&mut self) {
        // SAFETY: the context is valid.
        must(unsafe { api!(RedisModule_ReplicateVerbatim(self.ctx())) });
    }
}

/// # Safety
/// `block` must be a live value of type `T`. If it has not caught up, nothing may borrow it.
#[inline(always)]
pub(super) unsafe fn catch_up<T: Stored>(block: *mut c_void, db: impl FnOnce() -> i32) {
    let last_invalidation = || -> Millis { LAST_INVALIDATION.load(Relaxed) };
    // SAFETY: a block begins with its `T`.
    unsafe {
        if T::TYPE == Type::Entry && (*block.cast::<Entry>()).is_behind(last_invalidation) {
            update::<T>(block, db(), Entry::catch_up);
        }
    }
}

/// The block's entry, if it is one and has tags.
///
/// # Safety
/// `block` must be a live value of type `T`, which nothing else borrows for `'a`.
unsafe fn tagged<'a, T: Stored>(block: *mut c_void) -> Option<&'a mut Entry> {
    // SAFETY: a block begins with its `T`.
    (T::TYPE == Type::Entry)
        .then(|| unsafe { &mut *block.cast::<Entry>() })
        .filter(|it| it.tags().is_some())
}

/// Makes a value one of `db`, and frees its bytes if it has died.
///
/// # Safety
/// As for `tagged`.
#[cold]
unsafe fn update<T: Stored>(block: *mut c_void, db: i32, how: fn(&mut Entry, &mut Tables, i32)) {
    // SAFETY: passed on from the caller.
    unsafe {
        let Some(entry) = tagged::<T>(block) else { return };
        with_tags(|tables| how(entry, tables, db));
        if !entry.has_value() {
            Packed::<T>::drop_value(block);
        }
    }
}

/// For a value that is new in `db`.
///
/// # Safety
/// As for `tagged`.
pub(super) unsafe fn arrive<T: Stored>(block: *mut c_void, db: i32) {
    // SAFETY: passed on from the caller.
    unsafe { update::<T>(block, db, Entry::arrive) }
}

/// For a value that was read from a file, a payload or a primary.
///
/// # Safety
/// As for `tagged`.
pub(super) unsafe fn arrive_by_loading<T: Stored>(block: *mut c_void, db: i32) {
    // SAFETY: passed on from the caller.
    unsafe {
        let Some(left_at) = left_at::<T>(block) else { return arrive::<T>(block, db) };
        arrive::<T>(block, db);
        // In a diskless sync, Redis 7.0 and 7.2 call every database 0. The first look finds out.
        if db == 0 && is_syncing() {
            tagged::<T>(block).into_iter().for_each(|entry| entry.leave(Some(left_at)));
        }
    }
}

/// # Safety
/// As for `tagged`.
unsafe fn left_at<T: Stored>(block: *mut c_void) -> Option<Token> {
    // SAFETY: passed on from the caller.
    unsafe { tagged::<T>(block) }?.tags()?.left_at()
}

/// For a value that leaves its key in `db`.
///
/// # Safety
/// As for `tagged`.
pub(super) unsafe fn leave<T: Stored>(block: *mut c_void, db: i32) {
    // SAFETY: passed on from the caller.
    unsafe {
        if left_at::<T>(block).is_some() {
            update::<T>(block, db, Entry::catch_up);
        }
        let Some(entry) = tagged::<T>(block) else { return };
        entry.leave(Token::new(LAST_STAMP.load(Relaxed)));
        if entry.may_be_endless() {
            with_tags(|tables| tables.sweep.note_leaving(block.addr()));
        }
    }
}

/// Frees a value, and at once the tags that only it carried. A server that evicts goes on until
/// it sees the memory come back.
///
/// # Safety
/// As for `Packed::from_raw`.
pub(super) unsafe fn free<T: Stored>(block: *mut c_void) {
    // SAFETY: passed on from the caller.
    let tags =
        unsafe { tagged::<T>(block) }.and_then(|it| it.tags()).map_or(0, |it| it.names().len());
    // SAFETY: as above.
    drop(unsafe { Packed::<T>::from_raw(block) });
    if tags > 0 && is_main_thread() {
        with_tags(|tables| {
            tables.sweep.note_freed(block.addr());
            (0..tags).all(|_| tables.take_released())
        });
    }
}

/// Runs `work` on what `head` is saved or copied as. A digest is not `dated`: it must not depend on when it is taken.
pub(super) fn as_saved<T: Stored, R>(head: &T, dated: bool, work: impl FnOnce(&T) -> R) -> R {
    let entry = (head as &dyn Any).downcast_ref::<Entry>().filter(|entry| entry.tags().is_some());
    let at = dated.then(|| TOKENS.latest());
    let saved = entry.map(|entry| with_tags(|tables| entry.to_save(tables, at)));
    work(saved.as_ref().and_then(|saved| (saved as &dyn Any).downcast_ref()).unwrap_or(head))
}
