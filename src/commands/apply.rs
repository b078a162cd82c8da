//! The internal commands. `_APPLY` replays an effect from a primary or the AOF.

use super::args::Args;
use super::filter::replay as filter;
use super::write;
use crate::error::{Error, Result};
use crate::model::codec::Reader;
use crate::model::effect::{Effect, Kind};
use crate::model::entry::Entry;
use crate::model::filter::Filter;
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
        refuse_clients(server::is_probing())?;
        call.reply.ok();
        Ok(())
    },
};

fn refuse_clients(internal: bool) -> Result<()> {
    internal
        .then_some(())
        .ok_or_else(|| Error::new("this command is internal to cguard, and refuses clients"))
}

fn apply(call: &mut Call) -> Result<()> {
    refuse_clients(call.server.is_replaying())?;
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

fn replay(key: &mut WriteKey, name: Str, kind: Kind, body: Reader, bytes: &[u8]) -> Result<()> {
    match kind {
        Kind::EntrySnapshot | Kind::Set | Kind::SetNull => {
            key.put(Packed::new(body.last(Entry::decode)?, bytes)?)
        }
        Kind::Lease | Kind::Fail | Kind::Invalidate => {
            write::update(key, body.last(Entry::decode)?)?
        }
        Kind::WindowSnapshot => key.put(Packed::new(body.last(Window::decode)?, &[])?),
        Kind::Spend => {
            let spend = body.last(Spend::decode)?;
            key.get_or_put(|| Ok(Window::default()))?.record(spend);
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
