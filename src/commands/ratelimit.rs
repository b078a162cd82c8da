//! `RATELIMIT`, and the spending that `BUDGET` shares with it.

use super::args::{Args, Word, options};
use crate::error::Result;
use crate::model::effect::{Effect, Kind};
use crate::model::window::{Admission, Rate, Spend, Window};
use crate::server::{Access, Arg, Call, Command, Keys, Role, Str};
use crate::stats;

options!(Opt: Cost);

pub const RATELIMIT: Command = Command {
    name: c"cguard.ratelimit",
    summary: "Admits a request if a sliding window has room for it.",
    complexity: "O(1)",
    role: Role::Write,
    keys: Keys::First(Access::ReadWrite),
    syntax: Opt::syntax(&[
        Arg::KEY,
        Arg::integer("limit"),
        Arg::seconds(),
        Arg::integer("n").after("COST").optional(),
    ]),
    run: ratelimit,
};

#[inline]
fn amount<'a, W: Word<'a>>(args: &mut Args<'a, W>, name: &str) -> Result<u32> {
    args.integer(name, 1..=u32::MAX.into()).map(|amount| amount as u32)
}

#[inline]
pub fn parse_rate<'a, W: Word<'a>>(args: &mut Args<'a, W>) -> Result<Rate> {
    Ok(Rate { limit: amount(args, "limit")?, span: args.seconds("the window's seconds")? })
}

fn ratelimit(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, rate, mut cost) = (args.next("key")?, parse_rate(&mut args)?, 1);
    while let Some(Opt::Cost) = args.option()? {
        cost = amount(&mut args, "COST")?;
    }
    let Admission { allowed, remaining, retry } = admit(call, name, rate, cost)?;
    (if allowed { &stats::RATELIMIT_ALLOWED } else { &stats::RATELIMIT_REFUSED }).add(1);
    call.reply.array(3);
    call.reply.integer(allowed);
    call.reply.integer(remaining);
    call.reply.integer(retry);
    Ok(())
}

#[inline]
pub fn admit(call: &mut Call, name: Str, rate: Rate, cost: u32) -> Result<Admission> {
    let (at, idle) = (call.micros, Window::default());
    let mut key = call.server.write_or_create(name)?;
    let window = key.get::<Window>()?.unwrap_or(&idle);
    let admission = window.judge(at, rate, cost);
    if admission.allowed || window.is_ahead_of(at) {
        let spend = Spend { at, span: rate.span, cost: if admission.allowed { cost } else { 0 } };
        let window = key.get_or_put(|| Ok(idle))?;
        let previous_expiry = window.expires_at();
        window.record(spend);
        let expires_at = Some(window.expires_at()).filter(|&at| at != previous_expiry);
        key.commit(&[Effect::new(Kind::Spend, expires_at, |out| spend.encode(out))], None);
    }
    Ok(admission)
}
