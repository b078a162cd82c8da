//! Keeps the server's one `Trust`, and logs when filters lose it.

use std::fmt::Display;
use std::sync::Mutex;

use super::types::filters_in_memory;
use crate::config::TRUST_LOADED_FILTERS;
use crate::model::trust::{Event, Lineage, Trust};
use crate::server::api::{Server, lock, warn};

static TRUST: Mutex<Trust> = Mutex::new(Trust::new());

pub(super) fn lineage(db: i32) -> Lineage {
    lock(&TRUST).lineage(db, TRUST_LOADED_FILTERS.get() != 0)
}

impl Server<'_> {
    #[inline]
    pub fn lineage(&self) -> Lineage {
        lineage(self.db())
    }
}

/// Whether this is a replica that is loading.
pub(super) fn is_syncing() -> bool {
    lineage(0).replica && lock(&TRUST).is_loading()
}

pub fn note(event: Event) {
    let cause = lock(&TRUST).note(event);
    if let Some(cause) = cause.filter(|_| filters_in_memory() > 0) {
        report_unconfirmed(format_args!("after {cause}, each filter"));
    }
}

/// A whole snapshot gets one line when it has loaded; a `RESTORE` gets its own.
pub(super) fn filter_was_read(key: impl Display) {
    if !lock(&TRUST).is_loading() {
        report_unconfirmed(format_args!("the restored filter {key}"));
    }
}

fn report_unconfirmed(which: impl Display) {
    if lineage(0).needs_confirming() {
        warn(format_args!(
            "{which} is unconfirmed: it may lack its last adds, \
             and does not gate until the next CGUARD.BF.COMMIT"
        ));
    }
}
