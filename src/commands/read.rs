//! `GET`, `GET_RO` and `FETCH`: find out what `model::read` asks for, and do what it decides.

use super::args::{Args, WAIT, Word, options};
use super::{crowding, gate, hotkeys, ratelimit, tags};
use crate::error::{Error, Result};
use crate::model::crowding::Valueless;
use crate::model::effect::Kind;
use crate::model::entry::Entry;
use crate::model::read::{Budget, Facts, Step, step};
use crate::model::stored::Stored;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::model::verdict::{Answer, Look, TakeStale, Verdict};
use crate::model::window::Rate;
use crate::server::{
    Access, Arg, ArgKind, Bytes, Call, Command, Found, FurtherKeys, Held, Keys, Reply, Role, Str,
    Syntax,
};
use crate::{config, stats};

options!(Opt: Lease, Ahead, Wait, NoStale, StaleOnError, Filter, Budget, Brief);

const LEASE: Arg = Arg::seconds().after("LEASE").optional();
const NOSTALE: Arg = Arg::flag("nostale", "NOSTALE");
const STALENESS: Arg =
    Arg::new("staleness", ArgKind::OneOf(&[NOSTALE, Arg::flag("staleonerror", "STALEONERROR")]))
        .optional();
const AHEAD: Arg = Arg::flag("ahead", "AHEAD").optional();
const FILTER: Arg = Arg::new("filter", ArgKind::Key(1));
const ITEM: Arg = Arg::text("item");
const LIMITER: &[Arg] =
    &[Arg::new("limiter", ArgKind::Key(2)), Arg::integer("limit"), Arg::seconds()];
const BUDGET: Arg = Arg::new("budget", ArgKind::Block(LIMITER)).after("BUDGET").optional();
pub const FURTHER_KEYS: FurtherKeys = &[("FILTER", Access::Read), ("BUDGET", Access::ReadWrite)];

const fn gate(parts: &'static [Arg]) -> Arg {
    Arg::new("gate", ArgKind::Block(parts)).after("FILTER").optional()
}

pub const MGET_SYNTAX: Syntax = Opt::syntax(&[
    Arg::integer("numkeys"),
    Arg::KEY.multiple(),
    LEASE,
    STALENESS,
    AHEAD,
    gate(&[FILTER, ITEM.multiple()]),
    BUDGET,
    Arg::flag("brief", "BRIEF").optional(),
]);

pub const GET: Command = Command {
    name: c"cguard.get",
    summary: "Reads a key, and decides who loads it if it must be loaded.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::Parsed(Access::ReadWrite, FURTHER_KEYS, |words, found| {
        find_keys(&GET.syntax, words, found)
    }),
    syntax: Opt::syntax(&[Arg::KEY, WAIT, LEASE, STALENESS, AHEAD, gate(&[FILTER, ITEM]), BUDGET]),
    run: |call| get(call, true, Options::default()),
};

pub const GET_RO: Command = Command {
    name: c"cguard.get_ro",
    summary: "Reads a key as CGUARD.GET does, but never takes a lease.",
    complexity: "O(1)",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    syntax: Opt::syntax(&[Arg::KEY, NOSTALE.optional()]),
    run: |call| get(call, false, Options::default()),
};

/// What a client library sends first. Each word of a command and each part of a reply costs the
/// server about a tenth of a plain `GET`, so this one needs neither for a hit.
pub const FETCH: Command = Command {
    name: c"cguard.fetch",
    summary: "Reads a key as CGUARD.GET does with AHEAD and a 1 s lease; a hit is its bare value.",
    keys: Keys::Parsed(Access::ReadWrite, FURTHER_KEYS, |words, found| {
        find_keys(&FETCH.syntax, words, found)
    }),
    syntax: Opt::syntax(&[Arg::KEY, LEASE, STALENESS, gate(&[FILTER, ITEM]), BUDGET]),
    run: |call| {
        get(
            call,
            true,
            Options { lease: Some(1000), ahead: true, brief: true, ..Options::default() },
        )
    },
    ..GET
};

#[derive(Default)]
pub struct Options {
    wait: Millis,
    lease: Option<Millis>,
    take_stale: TakeStale,
    ahead: bool,
    /// A hit without a token is sent as its value alone.
    brief: bool,
    /// Other keys are kept as their positions in the command. A filter's items follow it.
    pub filter: Option<usize>,
    pub budget: Option<(usize, Rate)>,
}

impl Options {
    /// `keys` is how many the command reads: `FILTER` takes an item for each.
    #[inline(always)]
    pub fn parse<'a, W: Word<'a>>(&mut self, args: &mut Args<'a, W>, keys: usize) -> Result<()> {
        if args.rest().is_empty() { Ok(()) } else { self.parse_some(args, keys) }
    }

    #[inline(never)]
    fn parse_some<'a, W: Word<'a>>(&mut self, args: &mut Args<'a, W>, keys: usize) -> Result<()> {
        while let Some(option) = args.option()? {
            let position = args.position();
            match option {
                Opt::Wait => self.wait = args.wait()?,
                Opt::Lease => self.lease = Some(args.seconds("LEASE")?),
                Opt::NoStale => self.take_stale = TakeStale::Never,
                Opt::StaleOnError => self.take_stale = TakeStale::OnError,
                Opt::Ahead => self.ahead = true,
                Opt::Brief => self.brief = true,
                Opt::Filter => {
                    args.next("FILTER's filter")?;
                    (0..keys).try_for_each(|_| args.next("FILTER's item").map(drop))?;
                    self.filter = Some(position);
                }
                Opt::Budget => {
                    args.next("BUDGET's limiter")?;
                    self.budget = Some((position, ratelimit::parse_rate(args)?));
                }
            }
        }
        Ok(())
    }

    /// Options that do not parse name no key, and the command then fails before it opens any.
    pub fn find_keys(args: &mut Args, keys: usize, found: &mut dyn FnMut(usize, Access)) {
        let mut options = Self::default();
        if options.parse(args, keys).is_err() {
            return;
        }
        options.filter.inspect(|&position| found(position, Access::Read));
        options.budget.inspect(|&(position, _)| found(position, Access::ReadWrite));
    }

    #[inline]
    pub fn check_keys(&self, call: &mut Call, first: Str) -> Result<()> {
        let filter = self.filter.map(|position| call.args[position]);
        let limiter = self.budget.map(|(position, _)| call.args[position]);
        call.check_further_keys(first, filter, limiter)
    }

    /// What is known before anything is asked.
    #[inline]
    pub fn facts(&self, may_lease: bool) -> Facts {
        let budget = self.budget.is_none().then_some(Budget::Paid);
        Facts { may_lease, budget, ..Facts::default() }
    }

    /// Whether the filter rules out the item of the command's `index`th key.
    #[inline]
    pub fn rules_out(&self, call: &mut Call, index: usize) -> Result<bool> {
        let Some(position) = self.filter else { return Ok(false) };
        gate::rules_out(call, call.args[position], call.args[position + 1 + index])
    }
}

fn find_keys(syntax: &'static Syntax, words: &[Str], found: &mut dyn FnMut(usize, Access)) {
    let mut args = Args::new(syntax, words);
    if args.next("key").is_ok() {
        found(1, Access::ReadWrite);
    }
    Options::find_keys(&mut args, 1, found);
}

#[inline(always)]
fn get(call: &mut Call, may_lease: bool, mut options: Options) -> Result<()> {
    let mut args = Args::of(call);
    let name = args.next("key")?;
    options.parse(&mut args, 1)?;
    if !call.is_waiter() {
        hotkeys::note_read(name);
    }
    let (reply, now) = (call.reply, call.now());
    let Some(look) = serve(&call.server.read(name).found(), reply, now, &options)? else {
        return Ok(());
    };
    options.check_keys(call, name)?;
    decide(call, (name, 0), look, &options, &mut options.facts(may_lease))
}

#[inline(always)]
pub fn send(reply: Reply, answer: Answer, value: Bytes, token: Option<Token>) {
    stats::verdict(answer.verdict).add(1);
    match value.shared {
        _ if !answer.verdict.has_value() => write(reply, answer, token, Reply::nil),
        None => write(reply, answer, token, |reply| reply.bytes(value.bytes)),
        Some(string) => send_shared(reply, answer, string, token),
    }
}

#[cold]
fn send_shared(reply: Reply, answer: Answer, string: Str, token: Option<Token>) {
    let string = string.hold();
    reply.directly(move |reply| write(reply, answer, token, |reply| reply.string(string.borrow())));
}

#[inline(always)]
fn write<'r>(
    reply: Reply<'r>,
    answer: Answer,
    token: Option<Token>,
    value: impl FnOnce(Reply<'r>),
) {
    reply.array(4);
    reply.bytes(answer.verdict.name().as_bytes());
    value(reply);
    reply.count(token.map_or(0, Token::get));
    reply.integer(answer.ms);
}

/// Replies if the key alone settles it. Otherwise says what is to be done.
#[inline(always)]
pub fn serve(
    key: &Found<Entry>,
    reply: Reply,
    now: Millis,
    options: &Options,
) -> Result<Option<Look>> {
    let (look, value) = match key {
        Found::Own(entry) => (entry.head.look(now, options.take_stale, options.ahead), entry.value),
        Found::Text { bytes, expires_at } => {
            let fresh_for = expires_at.map_or(-1, |at| (at - now).max(0));
            (Look::Serve(Answer::new(Verdict::Hit, fresh_for)), Bytes { bytes, shared: None })
        }
        Found::Nothing => return Ok(Some(Look::Cold)),
        Found::Other => return Err(Error::wrong_type()),
    };
    let Look::Serve(answer) = look else { return Ok(Some(look)) };
    if options.brief && answer.verdict == Verdict::Hit {
        stats::verdict(Verdict::Hit).add(1);
        value.shared.map_or_else(|| reply.bytes(value.bytes), |string| reply.string(string));
    } else {
        send(reply, answer, value, None);
    }
    Ok(None)
}

/// For a key that `serve` did not settle, and its index among the command's keys.
#[inline(never)]
pub fn decide(
    call: &mut Call,
    (name, index): (Str, usize),
    look: Look,
    options: &Options,
    facts: &mut Facts,
) -> Result<()> {
    let mut full = Ok(());
    let answer = loop {
        let asked = match step(look, facts) {
            Step::AskFilter => options.rules_out(call, index).map(|out| facts.filtered = Some(out)),
            Step::AskTurn => call.has_turn(name).map(|turn| facts.has_turn = Some(turn)),
            Step::AskRoom => call.server.check_not_full().map(|()| facts.has_room = Some(true)),
            Step::Spend => spend(call, name, options).map(|budget| facts.budget = Some(budget)),
            Step::Grant(served) => return grant(call, name, look, served, options),
            Step::Wait { lease_left, .. } if call.wait(name, options.wait, lease_left) => {
                return Ok(());
            }
            Step::Wait { otherwise: answer, .. } | Step::Reply(answer) => break answer,
            Step::Full => return full,
        };
        match asked {
            Err(error) if error.is_oom() => {
                (facts.has_turn, facts.has_room, full) = (Some(true), Some(false), Err(error));
            }
            asked => asked?,
        }
    };
    if !answer.verdict.has_value() {
        send(call.reply, answer, Bytes::default(), None);
        return Ok(());
    }
    match call.server.peek(name).held::<Entry>() {
        Held::Own(entry) if entry.head.has_value() => send(call.reply, answer, entry.value, None),
        // Another module took the value away while a further key was opened.
        Held::Own(_) | Held::Nothing | Held::Text | Held::Other => {
            send(call.reply, Answer::new(Verdict::Busy, 0), Bytes::default(), None)
        }
    }
    Ok(())
}

fn spend(call: &mut Call, name: Str, options: &Options) -> Result<Budget> {
    let Some((position, rate)) = options.budget else { return Ok(Budget::Paid) };
    let limiter = call.args[position];
    check_limiter(limiter, &[name])?;
    call.check_beside(name, limiter)?;
    let admission = ratelimit::admit(call, limiter, rate, 1)?;
    Ok(if admission.allowed { Budget::Paid } else { Budget::Spent(admission.retry) })
}

pub fn check_limiter(limiter: Str, names: &[Str]) -> Result<()> {
    match names.iter().any(|name| name.bytes() == limiter.bytes()) {
        true => Err(Error::new("BUDGET's limiter must be another key than the one read")),
        false => Ok(()),
    }
}

/// `served` is the hit or stale answer that goes with a refresh.
fn grant(
    call: &mut Call,
    name: Str,
    look: Look,
    served: Option<Answer>,
    options: &Options,
) -> Result<()> {
    let (now, token, reply) = (call.now(), call.new_token(), call.reply);
    let lease = options.lease.unwrap_or_else(|| config::LEASE.millis());
    stats::LEASES_GRANTED.add(1);
    if look == Look::Cold && !crowding::admits(call, name, Valueless::Placeholder) {
        // The caller loads as it would without cguard, and its fill will be refused.
        stats::CROWDED_OUT.add(1);
        send(reply, Answer::new(Verdict::Miss, lease), Bytes::default(), Some(token));
        return Ok(());
    }
    let mut key = call.server.write(name);
    let cut_short = key.expires_at();
    let entry = key.get_or_put(|| Ok(Entry::default()))?;
    entry.grant(now, token, lease, config::LEASE_GRACE.millis());
    let effect = entry.leased(Kind::Lease, cut_short);
    let (answer, value) = match (served, key.held::<Entry>()) {
        (Some(answer), Held::Own(entry)) if entry.head.has_value() => (answer, entry.value),
        _ => (Answer::new(Verdict::Miss, lease), Bytes::default()),
    };
    send(reply, answer, value, Some(token));
    key.commit(&[effect], None);
    call.note_grant(name, token);
    tags::note_lease(token, now, lease);
    stats::LEASES_AHEAD.add((answer.verdict == Verdict::Hit).into());
    stats::LEASES_INHERITED.add(call.is_waiter().into());
    Ok(())
}
