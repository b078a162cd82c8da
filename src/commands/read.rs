//! `GET`, `GET_RO` and `MGET`: one decision, which a woken waiter runs again.

use super::args::{Args, WAIT, Word};
use super::{gate, hotkeys, ratelimit};
use crate::error::{Error, Result};
use crate::model::codec::Stored;
use crate::model::effect::Kind;
use crate::model::entry::{Answer, Entry, Look, TakeStale, Verdict};
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::model::window::Rate;
use crate::server::{
    Access, Arg, ArgKind, Call, Command, Found, Held, Key, Keys, Reply, Role, Str,
};
use crate::{config, stats};

const LEASE: Arg = Arg::seconds().after("LEASE").optional();
const NOSTALE: Arg = Arg::flag("nostale", "NOSTALE");
const STALENESS: Arg =
    Arg::new("staleness", ArgKind::OneOf(&[NOSTALE, Arg::flag("staleonerror", "STALEONERROR")]))
        .optional();
const AHEAD: Arg = Arg::flag("ahead", "AHEAD").optional();
const FILTER: &[Arg] = &[Arg::new("filter", ArgKind::Key(1)), Arg::text("item")];
const BUDGET: &[Arg] =
    &[Arg::new("limiter", ArgKind::Key(2)), Arg::integer("limit"), Arg::seconds()];

pub const GET: Command = Command {
    name: c"cguard.get",
    summary: "Reads a key, and decides who loads it if it must be loaded.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::Parsed(
        Access::ReadWrite,
        &[("FILTER", Access::Read), ("BUDGET", Access::ReadWrite)],
        find_keys,
    ),
    args: &[
        Arg::KEY,
        WAIT,
        LEASE,
        STALENESS,
        AHEAD,
        Arg::new("gate", ArgKind::Block(FILTER)).after("FILTER").optional(),
        Arg::new("budget", ArgKind::Block(BUDGET)).after("BUDGET").optional(),
    ],
    run: |call| get(call, Grants::Allowed),
};

pub const GET_RO: Command = Command {
    name: c"cguard.get_ro",
    summary: "Reads a key as CGUARD.GET does, but never takes a lease.",
    complexity: "O(1)",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    args: &[Arg::KEY, NOSTALE.optional()],
    run: |call| get(call, Grants::Never),
};

pub const MGET: Command = Command {
    name: c"cguard.mget",
    summary: "Reads several keys as CGUARD.GET does, without waiting.",
    complexity: "O(N) in the number of keys",
    role: Role::Write,
    keys: Keys::Counted(Access::ReadWrite, find_counted_keys),
    args: &[Arg::integer("numkeys"), Arg::KEY.multiple(), LEASE, STALENESS, AHEAD],
    run: mget,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grants {
    Allowed,
    Never,
}

/// Other keys are kept as their positions in the command.
#[derive(Default)]
pub struct Options {
    wait: Millis,
    lease: Option<Millis>,
    take_stale: TakeStale,
    ahead: bool,
    filter: Option<usize>,
    budget: Option<(usize, Rate)>,
}

impl Options {
    #[inline(always)]
    pub fn parse<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<Self> {
        if args.rest().is_empty() { Ok(Self::default()) } else { Self::parse_some(args) }
    }

    #[inline(never)]
    fn parse_some<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option()? {
            let position = args.position();
            match option {
                "WAIT" => options.wait = args.wait()?,
                "LEASE" => options.lease = Some(args.seconds(option)?),
                "NOSTALE" => options.take_stale = TakeStale::Never,
                "STALEONERROR" => options.take_stale = TakeStale::OnError,
                "AHEAD" => options.ahead = true,
                "FILTER" => {
                    args.next("FILTER's filter")?;
                    args.next("FILTER's item")?;
                    options.filter = Some(position);
                }
                _ => {
                    args.next("BUDGET's limiter")?;
                    options.budget = Some((position, ratelimit::parse_rate(args)?));
                }
            }
        }
        Ok(options)
    }

    fn further_keys(&self) -> impl Iterator<Item = (usize, Access)> {
        let filter = self.filter.map(|position| (position, Access::Read));
        filter.into_iter().chain(self.budget.map(|(position, _)| (position, Access::ReadWrite)))
    }
}

/// Options that do not parse name no key, and the command then fails before it opens any.
fn find_keys(words: &[Str], found: &mut dyn FnMut(usize, Access)) {
    let mut args = Args::new(GET.args, words);
    if args.next("key").is_ok() {
        found(1, Access::ReadWrite);
    }
    let options = Options::parse(&mut args).unwrap_or_default();
    options.further_keys().for_each(|(position, access)| found(position, access));
}

#[inline(always)]
fn get(call: &mut Call, grants: Grants) -> Result<()> {
    let mut args = Args::of(call);
    let name = args.next("key")?;
    let options = Options::parse(&mut args)?;
    if !call.is_waiter() {
        hotkeys::note_read(name);
    }
    read(call, name, &options, grants)
}

fn counted_keys<'a>(args: &mut Args<'a>) -> Result<&'a [Str<'a>]> {
    // The server cannot parse such a count, and then checks no key against the ACL.
    if args.rest().first().is_some_and(|count| matches!(count.bytes(), [b'0', _, ..])) {
        return Err(Error::new("numkeys must have no leading zero"));
    }
    let count = args.integer("numkeys", 1..=u32::MAX.into())? as usize;
    args.take(count).ok_or_else(|| Error::new("numkeys is more than the keys given"))
}

fn find_counted_keys(words: &[Str], found: &mut dyn FnMut(usize, Access)) {
    let count = counted_keys(&mut Args::new(MGET.args, words)).map_or(0, <[Str]>::len);
    (2..2 + count).for_each(|position| found(position, Access::ReadWrite));
}

fn mget(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let names = counted_keys(&mut args)?;
    let options = Options::parse(&mut args)?;

    let (now, reply, server) = (call.now(), call.reply, call.server);
    server.check_one_slot(names)?;
    let keys = call.db.read_all::<Entry>(names)?;
    if keys.is_none() {
        server.check_all_here(names)?;
        server.check_not_full()?;
    }
    names.iter().for_each(|&name| hotkeys::note_read(name));
    reply.array(names.len());
    // Keys are served as they were found, up to the first that needs a write.
    let served = keys
        .into_iter()
        .flatten()
        .take_while(|key| matches!(serve(key, reply, now, &options), Ok(None)))
        .count();
    call.db.be_quiet();
    for &name in &names[served..] {
        if let Err(error) = read(call, name, &options, Grants::Allowed) {
            reply.error(&error);
        }
    }
    Ok(())
}

#[inline(always)]
pub fn send(reply: Reply, answer: Answer, value: &[u8], token: Option<Token>) {
    stats::verdict(answer.verdict).add(1);
    reply.array(4);
    reply.bytes(answer.verdict.name().as_bytes());
    if answer.verdict.has_value() {
        reply.bytes(value)
    } else {
        reply.nil()
    }
    reply.count(token.map_or(0, Token::get));
    reply.integer(answer.ms);
}

/// Replies if the key alone settles it. Otherwise says what is to be done.
#[inline(always)]
fn serve(key: &Found<Entry>, reply: Reply, now: Millis, options: &Options) -> Result<Option<Look>> {
    let (look, value) = match key {
        Found::Own(entry) => (entry.head.look(now, options.take_stale, options.ahead), entry.bytes),
        Found::Text { bytes, expires_at } => {
            let fresh_for = expires_at.map_or(-1, |at| (at - now).max(0));
            (Look::Serve(Answer::new(Verdict::Hit, fresh_for)), *bytes)
        }
        Found::Nothing => return Ok(Some(Look::Cold)),
        Found::Other => return Err(Error::wrong_type()),
    };
    let Look::Serve(answer) = look else { return Ok(Some(look)) };
    send(reply, answer, value, None);
    Ok(None)
}

#[inline(always)]
fn read(call: &mut Call, name: Str, options: &Options, grants: Grants) -> Result<()> {
    let (reply, now) = (call.reply, call.now());
    let unsettled = serve(&call.db.read(name).found(), reply, now, options)?;
    unsettled.map_or(Ok(()), |look| load(call, name, look, options, grants))
}

/// The filter, then the queue, then the budget, then the lease.
#[inline(never)]
fn load(call: &mut Call, name: Str, look: Look, options: &Options, grants: Grants) -> Result<()> {
    let (obstacle, fallback) = match look {
        Look::Serve(answer) | Look::Refresh(answer) => (None, Some(answer)),
        Look::Load { obstacle, stale_fallback } => {
            (obstacle, stale_fallback.then_some(Answer::STALE))
        }
        Look::Cold => (None, None),
    };
    for (position, access) in options.further_keys() {
        call.check_further_key(name, call.args[position], access)?;
    }
    let has_answer = matches!(look, Look::Refresh(_));
    if let Some(position) = options.filter.filter(|_| !has_answer)
        && gate::rules_out(call, call.args[position], call.args[position + 1])?
    {
        send(call.reply, Answer::new(Verdict::Filtered, 0), &[], None);
        return Ok(());
    }
    let refusal = match obstacle {
        Some(obstacle) => obstacle,
        None if grants == Grants::Never => Answer::new(Verdict::Miss, 0),
        None => match clear_for_lease(call, name, look, options) {
            Ok(None) => return grant(call, name, fallback.filter(|_| has_answer), options),
            Ok(Some(refusal)) => refusal,
            // With something to serve, a full server is no reason to fail.
            Err(error) if fallback.is_some() && error.is_oom() => Answer::new(Verdict::Shed, 0),
            Err(error) => return Err(error),
        },
    };
    let lease_left = Some(refusal.ms).filter(|&ms| ms > 0);
    if refusal.verdict == Verdict::Busy && !has_answer && call.wait(name, options.wait, lease_left)
    {
        return Ok(());
    }
    call.db.be_quiet();
    let key = fallback.map(|_| call.db.read(name));
    match (fallback, key.as_ref().map(Key::held::<Entry>)) {
        (Some(answer), Some(Held::Own(entry))) => send(call.reply, answer, entry.bytes, None),
        _ => send(call.reply, refusal, &[], None),
    }
    Ok(())
}

/// `None` if the caller may load, in which case its budget has been spent.
fn clear_for_lease(
    call: &mut Call,
    name: Str,
    look: Look,
    options: &Options,
) -> Result<Option<Answer>> {
    if !call.has_turn(name)? {
        return Ok(Some(Answer::new(Verdict::Busy, 0)));
    }
    if look == Look::Cold {
        call.server.check_not_full()?;
    }
    let Some((position, rate)) = options.budget else { return Ok(None) };
    let limiter = call.args[position];
    if limiter.bytes() == name.bytes() {
        return Err(Error::new("BUDGET's limiter must be another key than the one read"));
    }
    call.check_beside(name, limiter)?;
    let admission = ratelimit::admit(call, limiter, rate, 1)?;
    Ok((!admission.allowed).then_some(Answer::new(Verdict::Shed, admission.retry)))
}

/// `served` is the hit or stale answer that goes with a refresh.
fn grant(call: &mut Call, name: Str, served: Option<Answer>, options: &Options) -> Result<()> {
    let (now, token, reply) = (call.now(), call.new_token(), call.reply);
    let lease = options.lease.unwrap_or_else(|| config::LEASE.millis());
    let mut key = call.db.write(name);
    let cut_short = key.expires_at();
    let entry = key.get_or_put(|| Ok(Entry::default()))?;
    entry.grant(now, token, lease, config::LEASE_GRACE.millis());
    let effect = entry.leased(Kind::Lease, cut_short);
    let (answer, value) = match (served, key.held::<Entry>()) {
        (Some(answer), Held::Own(entry)) if entry.head.has_value() => (answer, entry.bytes),
        _ => (Answer::new(Verdict::Miss, lease), &[][..]),
    };
    send(reply, answer, value, Some(token));
    key.commit(&[effect], None);
    call.note_grant(name, token);
    stats::LEASES_GRANTED.add(1);
    stats::LEASES_AHEAD.add((answer.verdict == Verdict::Hit).into());
    stats::LEASES_INHERITED.add(call.is_waiter().into());
    Ok(())
}
