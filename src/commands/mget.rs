//! `MGET`: `GET`'s decision for each of several keys.

use super::args::Args;
use super::hotkeys;
use super::read::{FURTHER_KEYS, MGET_SYNTAX, Options, check_limiter, decide, serve};
use crate::error::Result;
use crate::model::entry::Entry;
use crate::model::filter::Filter;
use crate::model::read::Facts;
use crate::model::window::Window;
use crate::server::{Access, Call, Command, Keys, Role, Str};

pub const MGET: Command = Command {
    name: c"cguard.mget",
    summary: "Reads several keys as CGUARD.GET does, without waiting.",
    complexity: "O(N) in the number of keys",
    role: Role::Write,
    keys: Keys::Counted(Access::ReadWrite, FURTHER_KEYS, find_keys),
    syntax: MGET_SYNTAX,
    run: mget,
};

const MOST_KEYS: u64 = u32::MAX as u64;

fn find_keys(words: &[Str], found: &mut dyn FnMut(usize, Access)) {
    let mut args = Args::new(&MGET.syntax, words);
    if let Ok(names) = args.counted("numkeys", MOST_KEYS) {
        (2..2 + names.len()).for_each(|position| found(position, Access::ReadWrite));
        Options::find_keys(&mut args, names.len(), found);
    }
}

fn mget(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let names = args.counted("numkeys", MOST_KEYS)?;
    let mut options = Options::default();
    options.parse(&mut args, names.len())?;
    let (now, reply) = (call.now(), call.reply);

    call.server.check_one_slot(names)?;
    check_further_keys(call, names, &options)?;
    // Keys are served as they were found, up to the first that needs more than a look.
    let served = call.server.read_all::<Entry>(names)?.map(|keys| {
        reply.array(names.len());
        keys.take_while(|key| matches!(serve(key, reply, now, &options), Ok(None))).count()
    });
    call.server.be_quiet();
    if served.is_none() {
        check_placeholders(call, names, &options)?;
        reply.array(names.len());
    }
    names.iter().for_each(|&name| hotkeys::note_read(name));

    // The budget is spent once: what the first lease learns of it holds for the rest.
    let mut budget = options.facts(true).budget;
    for (index, &name) in names.iter().enumerate().skip(served.unwrap_or(0)) {
        let mut facts = Facts { budget, ..options.facts(true) };
        let unsettled = serve(&call.server.read(name).found(), reply, now, &options);
        let decided = unsettled.and_then(|look| {
            look.map_or(Ok(()), |look| decide(call, (name, index), look, &options, &mut facts))
        });
        decided.unwrap_or_else(|error| reply.error(&error));
        budget = facts.budget;
    }
    Ok(())
}

/// Whatever is wrong with the filter or the limiter fails the call before any lease is granted.
fn check_further_keys(call: &mut Call, names: &[Str], options: &Options) -> Result<()> {
    options.check_keys(call, names[0])?;
    if let Some(position) = options.filter {
        call.server.peek(call.args[position]).get::<Filter>()?;
    }
    if let Some((position, _)) = options.budget {
        check_limiter(call.args[position], names)?;
        call.server.peek(call.args[position]).get::<Window>()?;
    }
    Ok(())
}

/// Fails if a missing key needs a placeholder that this server cannot make.
fn check_placeholders(call: &mut Call, names: &[Str], options: &Options) -> Result<()> {
    let limiter = options.budget.map(|(position, _)| call.args[position]);
    call.server.check_all_here(&[names, limiter.as_slice()].concat())?;
    if let Err(full) = call.server.check_not_full() {
        for (index, &name) in names.iter().enumerate() {
            if !call.server.peek(name).exists() && !options.rules_out(call, index)? {
                return Err(full);
            }
        }
    }
    Ok(())
}
