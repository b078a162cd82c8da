//! Asking a filter as a gate: `BF.CHECK`, and the `FILTER` of a read.

use std::sync::Mutex;

use super::filter::lookup::{ITEM, MEXISTS, reply_contains};
use crate::error::{Quoted, Result};
use crate::model::filter::{Filter, State};
use crate::model::trust::Lineage;
use crate::server::{Arg, Call, Command, Key, Str, Syntax, lock};
use crate::stats;

pub const CHECK: Command = Command {
    name: c"cguard.bf.check",
    summary: "Tells whether a filter's gate lets each item through.",
    syntax: Syntax::plain(&[Arg::KEY, ITEM.multiple()]),
    run: check,
    ..MEXISTS
};

/// The latest filter that was asked but not gating, and why.
static BYPASSED: Mutex<(Vec<u8>, &str)> = Mutex::new((Vec::new(), ""));

pub fn last_bypassed() -> String {
    let (name, why) = &*lock(&BYPASSED);
    format!("{} ({why})", Quoted(name))
}

/// The key's filter if it gates. Otherwise `items` are counted as let through.
#[inline]
fn gating<'k>(
    lineage: Lineage,
    key: &'k Key,
    name: Str,
    items: usize,
) -> Result<Option<&'k Filter>> {
    let filter = key.get::<Filter>()?;
    let state = filter.map(|filter| filter.state(lineage));
    if state == Some(State::Gating) {
        return Ok(filter);
    }
    stats::GATE_BYPASSES.add(items as u64);
    let (last_name, why) = &mut *lock(&BYPASSED);
    last_name.clear();
    last_name.extend(name.bytes().iter().take(Quoted::LONGEST + 1));
    *why = state.map_or("missing", State::name);
    Ok(None)
}

#[inline]
pub fn rules_out(call: &mut Call, name: Str, item: Str) -> Result<bool> {
    // A waiter was counted when it arrived.
    let counted = usize::from(!call.is_waiter());
    let lineage = call.server.lineage();
    let key = call.server.read(name);
    let filter = gating(lineage, &key, name, counted)?;
    Ok(filter.is_some_and(|filter| !filter.contains(filter.hash(item.bytes()))))
}

fn check(call: &mut Call) -> Result<()> {
    let (name, items) = (call.args[1], &call.args[2..]);
    let lineage = call.server.lineage();
    let key = call.server.read(name);
    let filter = gating(lineage, &key, name, items.len())?;
    call.reply.array(items.len());
    match filter {
        Some(filter) => reply_contains(call.reply, filter, items),
        None => items.iter().for_each(|_| call.reply.integer(1)),
    }
    Ok(())
}
