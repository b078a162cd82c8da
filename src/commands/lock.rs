//! `LOCK`.

use super::args::{Args, WAIT, options};
use crate::error::{Error, Result};
use crate::model::entry::Entry;
use crate::model::time::Millis;
use crate::server::{Access, Arg, Call, Command, Held, Keys, Role};
use crate::{config, stats};

options!(pub Opt: Wait);

pub const LOCK: Command = Command {
    name: c"cguard.lock",
    summary: "Takes a lock, and returns its fencing token.",
    complexity: "O(1)",
    role: Role::Store,
    keys: Keys::First(Access::ReadWrite),
    syntax: Opt::syntax(&[Arg::KEY, Arg::seconds().optional(), WAIT]),
    run: lock,
};

/// `[seconds] [WAIT seconds]`: how long a lock or permit lasts, and how long to wait for it.
#[inline]
pub fn parse_times(args: &mut Args) -> Result<(Millis, Millis)> {
    let given =
        if args.next_is("WAIT") { None } else { args.optional(|args| args.seconds("seconds"))? };
    let mut wait = 0;
    while let Some(Opt::Wait) = args.option()? {
        wait = args.wait()?;
    }
    Ok((given.unwrap_or_else(|| config::LOCK_TTL.millis()), wait))
}

fn lock(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, (ttl, wait), now) = (args.next("key")?, parse_times(&mut args)?, call.now());
    let (is_waiter, token) = (call.is_waiter(), call.new_token());
    // A waiter's turn costs an inner command, which is too much for each poll of a held lock.
    let still_held = is_waiter && call.server.write(name).exists();
    let has_turn = if still_held { Ok(false) } else { call.has_turn(name) };
    // The server has checked a newcomer's room itself.
    let key = if is_waiter { call.server.write_or_create(name)? } else { call.server.write(name) };
    let free_in = match key.held::<Entry>() {
        Held::Nothing if has_turn? => {
            let expires_at = now + ttl;
            key.create_text(itoa::Buffer::new().format(token.get()).as_bytes(), expires_at)?;
            stats::LOCKS_GRANTED.add(1);
            call.reply.count(token.get());
            return Ok(());
        }
        Held::Nothing => None,
        // Redis keeps a key through its last millisecond.
        Held::Text => key.expires_at().map(|at| (at - now).max(0) + 1),
        Held::Own(_) | Held::Other => return Err(Error::wrong_type()),
    };
    drop(key);
    if !call.wait(name, wait, free_in) {
        stats::LOCKS_REFUSED.add(1);
        call.reply.integer(0);
    }
    Ok(())
}
