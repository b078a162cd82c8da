//! `TAG.INVALIDATE`, and the tags of a fill.

use super::args::{Args, Word, options};
use crate::error::Result;
use crate::model::codec::{Reader, Writer};
use crate::model::tags::{Invalidation, MOST_TAGS, check_names};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::server::{Arg, Call, Command, Keys, Role, Syntax, is_probing, with_tags};
use crate::{config, stats};

options!(Opt: Soft, Hold);

pub const NUMTAGS: Arg = Arg::integer("numtags");
pub const TAG: Arg = Arg::text("tag").multiple();

pub const INVALIDATE: Command = Command {
    name: c"cguard.tag.invalidate",
    summary: "Invalidates every entry that carries one of the tags.",
    complexity: "O(N) in the number of tags, however many entries carry them",
    role: Role::Write,
    keys: Keys::Names,
    syntax: Opt::syntax(&[
        NUMTAGS,
        TAG,
        Arg::flag("soft", "SOFT").optional(),
        Arg::seconds().after("HOLD").optional(),
    ]),
    run: invalidate,
};

/// `_APPLY` has a key, by which a slot's migration would take the effect for that slot's.
/// The primary runs this one too: Valkey fails its migrations if a module replicates a command
/// without a key in any other way.
pub const APPLY: Command = Command {
    name: c"cguard._apply_tags",
    summary: "Internal: applies an invalidation of tags, here, on replicas and from the AOF.",
    keys: Keys::None,
    syntax: Syntax::plain(&[Arg::text("effect")]),
    run: apply,
    ..INVALIDATE
};

pub fn parse_names<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<&'a [W]> {
    let names = args.counted("numtags", MOST_TAGS as u64)?;
    check_names(names.iter().map(|name| name.bytes())).map(|()| names)
}

/// Invalidations are remembered for as long as a load may take. This is for a lease that ends
/// later than a default one would.
#[inline]
pub fn note_lease(token: Token, now: Millis, lease: Millis) {
    if now + lease - token.millis() > config::LEASE.millis() {
        let until = now + lease + config::LEASE_GRACE.millis();
        with_tags(|tables| tables.note_load(now, token.millis(), until));
    }
}

fn invalidate(call: &mut Call) -> Result<()> {
    if is_probing() {
        call.reply.ok();
        return Ok(());
    }
    let mut args = Args::of(call);
    let (names, token) = (parse_names(&mut args)?, call.new_token());
    let mut invalidation = with_tags(|tables| {
        tables.invalidation(token, names.iter().map(|name| name.bytes()).collect())
    });
    while let Some(option) = args.option()? {
        match option {
            Opt::Soft => invalidation.soft = true,
            Opt::Hold => invalidation.hold_until = call.now() + args.seconds("HOLD")?,
        }
    }
    call.check_names(names)?;
    let mut effect = Writer::new();
    invalidation.encode(&mut effect);
    call.server.run_own(APPLY.name, effect.bytes())?;
    stats::TAG_INVALIDATIONS.add(names.len() as u64);
    call.reply.ok();
    Ok(())
}

fn apply(call: &mut Call) -> Result<()> {
    if !is_probing() {
        call.server.check_replaying()?;
    }
    let invalidation =
        Reader::new(call.args[1].bytes()).and_then(|input| input.last(Invalidation::decode));
    let invalidation = invalidation.inspect_err(|error| call.server.refuse_aof(error))?;
    call.server.replicate_verbatim();
    let forgotten = call.server.invalidate_tags(&invalidation, config::TAG_MEMORY.get() as usize);
    stats::TAGS_FORGOTTEN.add(forgotten);
    call.reply.ok();
    Ok(())
}
