//! `SETJ`, `SET`, `SETNULL`, `FAIL` and `INVALIDATE`.

use super::args::{Args, TOKEN, Word};
use super::read;
use crate::error::{Error, Result};
use crate::model::codec::Stored;
use crate::model::effect::Kind;
use crate::model::entry::{Answer, Content, Entry, Fill, Verdict};
use crate::model::jitter::Jitter;
use crate::model::number;
use crate::model::time::{LONGEST, Millis, NEVER};
use crate::model::token::Token;
use crate::server::{Access, Arg, ArgKind, Call, Command, Held, Keys, Packed, Role, Str, WriteKey};
use crate::{config, stats};

const VALUE: Arg = Arg::text("value");
const TTL: Arg =
    Arg::new("ttl", ArgKind::OneOf(&[Arg::seconds().after("EX"), Arg::integer("ms").after("PX")]));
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
const LEASED: Arg = TOKEN.after("TOKEN").optional();

pub const SETJ: Command = Command {
    name: c"cguard.setj",
    summary: "Sets a plain string with a jittered TTL.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    args: &[Arg::KEY, Arg::seconds(), VALUE, JITTER],
    run: setj,
};

pub const SET: Command = Command {
    name: c"cguard.set",
    summary: "Stores a guarded value, if the token, when given, may still fill the key.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    args: &[Arg::KEY, VALUE, TTL, JITTER, STALE, LEASED],
    run: set,
};

pub const SETNULL: Command = Command {
    name: c"cguard.setnull",
    summary: "Stores that the origin has no such row.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::Write),
    args: &[Arg::KEY, TTL.optional(), JITTER, LEASED],
    run: setnull,
};

pub const FAIL: Command = Command {
    name: c"cguard.fail",
    summary: "Ends a lease whose load failed, and holds back the next one.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    args: &[Arg::KEY, TOKEN, Arg::seconds().after("BACKOFF").optional()],
    run: fail,
};

pub const INVALIDATE: Command = Command {
    name: c"cguard.invalidate",
    summary: "Removes a value, or makes it stale, and revokes its leases.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::Write),
    args: &[
        Arg::KEY,
        Arg::flag("soft", "SOFT").optional(),
        Arg::seconds().after("HOLD").optional(),
    ],
    run: invalidate,
};

#[derive(Default)]
pub struct Options {
    ttl: Option<Millis>,
    jitter: Option<Jitter>,
    stale_window: Millis,
    token: Option<Token>,
}

impl Options {
    #[inline]
    pub fn parse<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option()? {
            match option {
                "EX" => options.ttl = Some(args.seconds(option)?),
                "PX" => options.ttl = Some(args.integer(option, 1..=LONGEST as u64)? as Millis),
                "JITTER" => {
                    let percent = number::percent(option, args.next(option)?.bytes())?;
                    options.jitter = Some(Jitter::Percent(percent));
                }
                "SPREAD" => options.jitter = Some(Jitter::Spread(args.seconds(option)?)),
                "STALE" if args.next_is("FOREVER") => {
                    args.next(option)?;
                    options.stale_window = NEVER;
                }
                "STALE" => options.stale_window = args.seconds("STALE, unless FOREVER,")?,
                _ => options.token = Some(args.token()?),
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
fn entry<'k>(key: &'k WriteKey) -> Result<Option<&'k Entry>> {
    match key.held() {
        Held::Own(entry) => Ok(Some(entry.head)),
        Held::Nothing | Held::Text => Ok(None),
        Held::Other => Err(Error::wrong_type()),
    }
}

fn setj(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, ttl, value) = (args.next("key")?, args.seconds("seconds")?, args.next("value")?);
    let expires_at = call.now() + Options::parse(&mut args)?.jittered(ttl);
    let key = call.db.write(name);
    entry(&key)?;
    key.set_text(value, expires_at);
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
    let (now, bytes, none) = (call.now(), value.map_or(&[][..], Str::bytes), Entry::default());
    let mut key = call.db.write(name);
    let old = entry(&key)?.unwrap_or(&none);
    let took = options.token.and_then(|token| old.accepts(now, token));
    if let (Some(token), None) = (options.token, took) {
        drop(key);
        // The row is too old to cache, but no older than the calls that were waiting for it.
        let answer = Answer::new(verdict, 0);
        call.answer_older(name, token, &read::GET, |reply| read::send(reply, answer, bytes, None));
        stats::FILLS_REFUSED.add(1);
        call.reply.integer(0);
        return Ok(());
    }
    let fill =
        Fill { content, ttl: options.jittered(ttl), stale_window: options.stale_window, took };
    let new = old.filled(now, fill);
    let effect = new.effect(kind);
    key.put(Packed::new(new, bytes)?);
    key.commit(&[effect], value);
    if let Some(took) = took {
        stats::FILLS.add(1);
        stats::record_load(took);
    }
    call.reply.integer(1);
    Ok(())
}

/// Runs `change` on the key's entry, if it has one, and commits it if that returns true.
pub fn change_lease(
    mut key: WriteKey,
    kind: Kind,
    change: impl FnOnce(&mut Entry) -> bool,
) -> Result<bool> {
    if entry(&key)?.is_none() {
        return Ok(false);
    }
    let cut_short = key.expires_at();
    let effect =
        key.get_mut()?.and_then(|entry| change(entry).then(|| entry.leased(kind, cut_short)));
    Ok(effect.map(|effect| key.commit(&[effect], None)).is_some())
}

fn fail(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, token, now) = (args.next("key")?, args.token()?, call.now());
    let mut backoff = config::BACKOFF.millis();
    while let Some(option) = args.option()? {
        backoff = args.seconds(option)?;
    }
    let ended =
        change_lease(call.db.write(name), Kind::Fail, |entry| entry.fail(now, token, backoff))?;
    stats::LOADS_FAILED.add(ended.into());
    call.reply.integer(ended);
    Ok(())
}

fn invalidate(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, now, server) = (args.next("key")?, call.now(), call.server);
    let (mut soft, mut hold) = (false, None);
    while let Some(option) = args.option()? {
        match option {
            "SOFT" => soft = true,
            _ => hold = Some(args.seconds(option)?),
        }
    }
    let mut key = call.db.write(name);
    let existed = key.exists();
    let mut old = entry(&key)?.cloned().unwrap_or_default();
    if soft {
        old.end_by(key.expires_at().unwrap_or(NEVER));
    }
    match old.invalidated(now, soft, hold) {
        Some(new) => {
            if !existed {
                server.check_not_full()?;
            }
            let effect = new.effect(Kind::Invalidate);
            update(&mut key, new)?;
            key.commit(&[effect], None);
        }
        None if existed => key.delete(),
        None => {}
    }
    stats::INVALIDATIONS.add(1);
    call.reply.integer(existed);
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
