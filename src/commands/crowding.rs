//! Asks `model::crowding` whether a key without a value may stay.

use std::sync::Mutex;

use crate::config;
use crate::model::crowding::{Crowding, Valueless};
use crate::server::{self, Call, Str, lock};

static CROWDING: Mutex<Crowding> = Mutex::new(Crowding::new());

/// A key that others wait for has come up more than once.
#[inline]
pub fn admits(call: &mut Call, name: Str, what: Valueless) -> bool {
    let Some(memory) = call.server.memory() else { return true };
    let (count, percent) = (server::valueless_entries(), config::ABSENCE_SHARE.decimal());
    lock(&CROWDING).admits(name.bytes(), what, count, memory, percent) || call.waiters_for(name) > 0
}
