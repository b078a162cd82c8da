//! `SETJ`, `SET` and `SETNULL`.

use std::ops::Range;

use super::args::{Args, TOKEN, Word, options};
use super::{crowding, read, tags};
use crate::error::{Error, Result};
use crate::model::crowding::Valueless;
use crate::model::effect::Kind;
use crate::model::entry::{Content, Entry, Fill};
use crate::model::jitter::Jitter;
use crate::model::number;
use crate::model::stored::Stored;
use crate::model::tags::{Load, Tags};
use crate::model::time::{LONGEST, Millis, NEVER};
use crate::model::token::Token;
use crate::model::verdict::{Answer, Verdict};
use crate::server::{
    Access, Arg, ArgKind, Bytes, Call, Command, Held, Keys, Packed, Role, Str, WriteKey, with_tags,
};
use crate::{config, stats};

options!(Opt: Ex, Px, AtMost, Jitter, Spread, Stale, Token, Tags);

const VALUE: Arg = Arg::text("value");
const EX: Arg = Arg::seconds().after("EX");
const PX: Arg = Arg::integer("ms").after("PX");
const TTL: Arg = Arg::new("ttl", ArgKind::OneOf(&[EX, PX]));
const ABSENCE_TTL: Arg =
    Arg::new("ttl", ArgKind::OneOf(&[EX, PX, Arg::seconds().after("ATMOST")])).optional();
const JITTER: Arg = Arg::new(
    "jitter",
    ArgKind::OneOf(&[
        Arg::new("percent", ArgKind::Decimal).after("JITTER"),
        Arg::seconds().after("SPREAD"),
    ]),
)
.optional();
const STALE: Arg =
    Arg::new("window", ArgKind::OneOf(&[Arg::seconds(), Arg::flag("forever", "FOREVER")]))
        .after("STALE")
        .optional();
const TAGS: Arg =
    Arg::new("tags", ArgKind::Block(&[tags::NUMTAGS, tags::TAG])).after("TAGS").optional();
const LEASED: Arg = TOKEN.after("TOKEN").optional();

pub const SETJ: Command = Command {
    name: c"cguard.setj",
    summary: "Sets a plain string with a jittered TTL.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[Arg::KEY, Arg::seconds(), VALUE, JITTER]),
    run: setj,
};

pub const SET: Command = Command {
    name: c"cguard.set",
    summary: "Stores a guarded value, if the token, when given, may still fill the key.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[Arg::KEY, VALUE, TTL, JITTER, STALE, LEASED, TAGS]),
    run: set,
};

pub const SETNULL: Command = Command {
    name: c"cguard.setnull",
    summary: "Stores that the origin has no such row.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    syntax: Opt::syntax(&[Arg::KEY, ABSENCE_TTL, JITTER, LEASED, TAGS]),
    run: setnull,
};

#[derive(Default)]
pub struct Options {
    ttl: Option<Millis>,
    jitter: Option<Jitter>,
    stale_window: Millis,
    token: Option<Token>,
    /// Their positions in the command.
    tags: Range<usize>,
}

impl Options {
    #[inline]
    pub fn parse<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option()? {
            match option {
                Opt::Ex => options.ttl = Some(args.seconds("EX")?),
                Opt::Px => options.ttl = Some(args.integer("PX", 1..=LONGEST as u64)? as Millis),
                Opt::AtMost => {
                    options.ttl = Some(args.seconds("ATMOST")?.min(config::ABSENCE_TTL.millis()))
                }
                Opt::Jitter => {
                    let percent = number::percent("JITTER", args.next("JITTER")?.bytes())?;
                    options.jitter = Some(Jitter::Percent(percent));
                }
                Opt::Spread => options.jitter = Some(Jitter::Spread(args.seconds("SPREAD")?)),
                Opt::Stale if args.next_is("FOREVER") => {
                    args.next("STALE")?;
                    options.stale_window = NEVER;
                }
                Opt::Stale => options.stale_window = args.seconds("STALE, unless FOREVER,")?,
                Opt::Tags => {
                    let count = tags::parse_names(args)?.len();
                    options.tags = args.position() - count..args.position();
                }
                Opt::Token => options.token = Some(args.token()?),
            }
        }
        Ok(options)
    }

    fn jittered(&self, ttl: Millis) -> Millis {
        let jitter = self.jitter.unwrap_or_else(|| Jitter::Percent(config::JITTER.decimal()));
        jitter.apply(ttl, fastrand::u64(..))
    }
}

/// The key's entry. A plain string has none, and may be overwritten.
pub fn entry<'k>(key: &'k WriteKey) -> Result<Option<&'k Entry>> {
    match key.held() {
        Held::Own(entry) => Ok(Some(entry.head)),
        Held::Nothing | Held::Text => Ok(None),
        Held::Other => Err(Error::wrong_type()),
    }
}

/// Ends a write that would leave a key without a value, when there is no room for one.
fn crowd_out(key: WriteKey) -> Result<()> {
    stats::CROWDED_OUT.add(1);
    if key.exists() { key.delete() } else { Ok(()) }
}

fn setj(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, ttl, value) = (args.next("key")?, args.seconds("seconds")?, args.next("value")?);
    let expires_at = call.now() + Options::parse(&mut args)?.jittered(ttl);
    let key = call.server.write(name);
    entry(&key)?;
    key.set_text(value, expires_at)?;
    call.reply.ok();
    Ok(())
}

fn set(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, value) = (args.next("key")?, args.next("value")?);
    let options = Options::parse(&mut args)?;
    let ttl = options.ttl.ok_or_else(|| Error::new("a TTL is required: EX seconds or PX ms"))?;
    store(call, name, Some(value), ttl, &options)
}

fn setnull(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let name = args.next("key")?;
    let options = Options::parse(&mut args)?;
    store(call, name, None, options.ttl.unwrap_or_else(|| config::ABSENCE_TTL.millis()), &options)
}

fn store(
    call: &mut Call,
    name: Str,
    value: Option<Str>,
    ttl: Millis,
    options: &Options,
) -> Result<()> {
    let (content, kind, verdict) = match value {
        Some(_) => (Content::Value, Kind::Set, Verdict::Hit),
        None => (Content::Absence, Kind::SetNull, Verdict::Negative),
    };
    let (now, bytes) = (call.now(), value.map(Bytes::from).unwrap_or_default());
    let welcome = value.is_some() || crowding::admits(call, name, Valueless::Remnant);
    // Taken even beside a token, so that no later invalidation is dated before this fill.
    let tagged = (!options.tags.is_empty()).then(|| (call.server.db(), call.new_token()));
    let mut key = call.server.write(name);
    let none = Entry::default();
    let old = entry(&key)?.unwrap_or(&none);
    let took = options.token.and_then(|token| old.accepts(now, token));
    let tags = tagged.map(|(db, own_token)| {
        let token = options.token.unwrap_or(own_token);
        let load = Load { token, began: now - took.unwrap_or(0), ended: now };
        let names = call.args[options.tags.clone()].iter().map(|name| name.bytes());
        with_tags(|tables| {
            if options.stale_window == NEVER {
                tables.sweep.note_endless();
            }
            Tags::join(tables, db, names, load)
        })
    });
    let refused = |&token: &Token| {
        took.is_none()
            || tags.as_ref().is_some_and(|tags| tags.is_none() || !old.has_watched(token))
    };
    if let Some(token) = options.token.filter(refused) {
        // Refused for its tags, it may still hold the lease, which others are waiting for.
        change_lease(key, Kind::Lease, |entry| entry.give_up(now, token), |_| false)?;
        // The row is too old to cache, but no older than the calls that were waiting for it.
        let answer = Answer::new(verdict, 0);
        call.answer_older(name, token, &read::GET, |reply| read::send(reply, answer, bytes, None));
        stats::FILLS_REFUSED.add(1);
        call.reply.integer(0);
        return Ok(());
    }
    let fill =
        Fill { content, ttl: options.jittered(ttl), stale_window: options.stale_window, took };
    let new = match tags {
        None => Some(old.filled(now, fill)),
        Some(tags) => {
            tags.map(|(tags, hold_until)| old.filled(now, fill).tagged(tags, hold_until, now))
        }
    };
    match new.filter(|new| welcome || !new.is_remnant(now)) {
        Some(new) => {
            let effect = new.effect(kind);
            key.put(Packed::new(new, bytes.bytes)?);
            key.commit(&[effect], value);
        }
        None => crowd_out(key)?,
    }
    if let Some(took) = took {
        stats::FILLS.add(1);
        stats::record_load(took);
    }
    call.reply.integer(1);
    Ok(())
}

/// Replaces the key's entry with one that has the same value, or none.
pub fn update(key: &mut WriteKey, mut new: Entry) -> Result<()> {
    match key.get_mut::<Entry>() {
        Ok(Some(old)) if old.has_value() == new.has_value() => *old = new,
        _ => {
            // Only on a replica that has evicted the key can the value be missing.
            new.forget_value();
            key.put(Packed::new(new, &[])?);
        }
    }
    Ok(())
}

/// Runs `change` on the key's entry, if it has one, and commits it if that returns true.
pub fn change_lease(
    mut key: WriteKey,
    kind: Kind,
    change: impl FnOnce(&mut Entry) -> bool,
    is_crowded_out: impl FnOnce(&Entry) -> bool,
) -> Result<bool> {
    let cut_short = key.expires_at();
    if entry(&key)?.is_none() {
        return Ok(false);
    }
    let Some(entry) = key.get_mut::<Entry>()? else { return Ok(false) };
    if !change(entry) {
        return Ok(false);
    }
    if is_crowded_out(entry) {
        crowd_out(key)?;
    } else {
        let effect = entry.leased(kind, cut_short);
        key.commit(&[effect], None);
    }
    Ok(true)
}
