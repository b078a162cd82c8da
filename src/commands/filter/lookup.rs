//! Looking items up, whether or not the filter gates.

use crate::error::Result;
use crate::model::filter::{BATCH, Batch, Filter};
use crate::server::{Access, Arg, Call, Command, Keys, Reply, Role, Str, Syntax, prefetch};

pub const ITEM: Arg = Arg::text("item");
pub const PER_ITEM: &str = "O(N) in the number of items";

pub const EXISTS: Command = Command {
    name: c"cguard.bf.exists",
    summary: "Tells whether a filter may hold an item.",
    complexity: "O(1)",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    syntax: Syntax::plain(&[Arg::KEY, ITEM]),
    run: |call| exists(call, |_, _| {}),
};

pub const MEXISTS: Command = Command {
    name: c"cguard.bf.mexists",
    summary: "Tells whether a filter may hold each item.",
    complexity: PER_ITEM,
    syntax: Syntax::plain(&[Arg::KEY, ITEM.multiple()]),
    run: |call| exists(call, |reply, len| reply.array(len)),
    ..EXISTS
};

#[inline]
pub fn hash_into(batch: &mut Batch, filter: &Filter, items: &[Str]) {
    batch.clear();
    items.iter().for_each(|item| batch.push(filter.hash(item.bytes())));
}

/// Replies 1 or 0 for each item.
#[inline]
pub fn reply_contains(reply: Reply, filter: &Filter, items: &[Str]) {
    let mut batch = Batch::new();
    for items in items.chunks(BATCH) {
        hash_into(&mut batch, filter, items);
        let strangers = filter.strangers(&batch, prefetch);
        (0..items.len()).for_each(|index| reply.integer(!strangers.has(index)));
    }
}

/// `begin` starts a reply of so many answers.
#[inline]
fn exists(call: &mut Call, begin: impl FnOnce(Reply, usize)) -> Result<()> {
    let (key, items) = (call.server.read(call.args[1]), &call.args[2..]);
    let filter = key.get::<Filter>()?;
    begin(call.reply, items.len());
    match filter {
        Some(filter) => reply_contains(call.reply, filter, items),
        None => items.iter().for_each(|_| call.reply.integer(0)),
    }
    Ok(())
}
