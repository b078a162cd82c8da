//! The internal commands. `_APPLY` replays an effect from a primary or the AOF.

use super::args::Args;
use super::filter::replay as filter;
use super::write;
use crate::error::{Error, Result};
use crate::model::codec::Reader;
use crate::model::effect::{Effect, Kind};
use crate::model::entry::Entry;
use crate::model::filter::Filter;
use crate::model::permits::{Permit, Permits};
use crate::model::stored::Stored;
use crate::model::window::{Spend, Window};
use crate::server::{self, Access, Arg, Call, Command, Keys, Packed, Role, Str, Syntax, WriteKey};

pub const APPLY: Command = Command {
    name: server::APPLY,
    summary: "Internal: carries an effect to replicas and the AOF.",
    complexity: "O(N) in the size of the effect",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY, Arg::text("effect"), Arg::text("bytes").optional()]),
    run: apply,
};

pub const PROBE: Command = Command {
    name: server::PROBE,
    summary: "Internal: does nothing, if the server would take a write.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::Every(Access::Write),
    syntax: Syntax::plain(&[Arg::KEY.multiple()]),
    run: |call| {
        server::is_probing().then_some(()).ok_or_else(Error::internal_command)?;
        call.reply.ok();
        Ok(())
    },
};

fn apply(call: &mut Call) -> Result<()> {
    call.server.check_replaying()?;
    let mut args = Args::of(call);
    let (name, payload) = (args.next("key")?, args.next("effect")?);
    let bytes = args.optional(|args| args.next("bytes"))?.map_or(&[][..], Str::bytes);
    args.end()?;
    let effect = Effect::open(payload.bytes()).inspect_err(|error| call.server.refuse_aof(error));
    let mut key = call.server.write(name);
    let replayed = effect.and_then(|(kind, expires_at, body)| {
        replay(&mut key, name, kind, body, bytes).map(|()| (kind.event(), expires_at))
    });
    match replayed {
        Ok((event, expires_at)) => key.commit_verbatim(event, expires_at),
        Err(error) => {
            // The effect may have been an invalidation. A miss is safe; what the key held is not.
            key.delete_verbatim();
            return Err(error);
        }
    }
    call.reply.ok();
    Ok(())
}

fn decode_entry(key: &WriteKey, body: Reader) -> Result<Entry> {
    let mut entry = body.last(Entry::decode)?;
    if entry.tags().is_some() {
        server::with_tags(|tables| entry.arrive(tables, key.context().db()));
    }
    Ok(entry)
}

fn replay(key: &mut WriteKey, name: Str, kind: Kind, body: Reader, bytes: &[u8]) -> Result<()> {
    match kind {
        Kind::EntrySnapshot | Kind::Set | Kind::SetNull => {
            let entry = decode_entry(key, body)?;
            let bytes = if entry.has_value() { bytes } else { &[] };
            key.put(Packed::new(entry, bytes)?)
        }
        Kind::Lease | Kind::Fail | Kind::Invalidate => {
            write::update(key, decode_entry(key, body)?)?
        }
        Kind::WindowSnapshot => key.put(Packed::new(body.last(Window::decode)?, &[])?),
        Kind::Spend => {
            let spend = body.last(Spend::decode)?;
            key.get_or_put(|| Ok(Window::default()))?.record(spend);
        }
        Kind::PermitsSnapshot => key.put(Packed::new(body.last(Permits::decode)?, &[])?),
        Kind::Permit => {
            let permit = body.last(Permit::decode)?;
            key.get_or_put(|| Ok(Permits::default()))?.record(permit);
        }
        Kind::FilterSnapshot => filter::snapshot(key, name, body)?,
        Kind::Reserve | Kind::Grow | Kind::Overflow | Kind::Rebuild | Kind::Commit => {
            filter::outline(key, name, body)?
        }
        Kind::FilterChunk => filter::chunk(key, body, bytes)?,
        Kind::Add => filter::items(key, body, Filter::add)?,
        Kind::Feed => filter::items(key, body, Filter::feed)?,
    }
    Ok(())
}
