//! Decides, before a command runs, whether it stays native or becomes the module's stand-in.

use super::{access, now, with_protector};
use crate::model::protect::{Native, Protector, Route, Write, is};
use crate::server::{Exclusive, Incoming, Interceptor, OwnedStr, Server, Word, with_own_server};

/// For each native command that the server has, the name of its stand-in.
static NAMES: Exclusive<[Option<Word>; Native::ALL.len()]> =
    Exclusive::new([const { None }; Native::ALL.len()]);
static PX: Exclusive<Word> = Exclusive::new(Word::new(b"PX"));

/// A command that `rename-command` has taken away must not come back under a rule.
pub fn find_natives(server: &mut Server) {
    let names = Native::ALL.map(|native| {
        server.has_command(native.name()).then(|| Word::new(native.stand_in().to_bytes()))
    });
    NAMES.with(|old| *old = names);
}

pub struct Router;

impl Interceptor for Router {
    #[inline(always)]
    fn intercept(incoming: &mut Incoming) {
        let name = incoming.word(0);
        if let Some(native) = Native::named(name) {
            route(incoming, native);
        } else if is(name, "acl")
            && ["setuser", "load", "deluser"].iter().any(|it| is(incoming.word(1), it))
        {
            access::note_acl_change(incoming);
        } else if is(name, "exec") {
            access::note_exec(incoming);
        }
    }
}

#[inline(never)]
fn route(incoming: &mut Incoming, native: Native) {
    let count = incoming.count();
    if !native.takes(count) {
        return;
    }
    match with_protector(|protector| choose(protector, incoming, native, count)) {
        Some(Route::Substitute) if access::may_rename(incoming) => {
            if let Some(name) = NAMES.with(|names| names[native as usize].as_mut().map(Word::get)) {
                incoming.replace(0, name);
            }
        }
        // A replica keeps the TTL that its primary chose.
        Some(Route::Native(Some(ttl)))
            if with_own_server(|it| it.lineage().replica) == Some(false) =>
        {
            if ttl.needs_px() {
                incoming.replace(ttl.position - 1, PX.with(Word::get));
            }
            incoming.replace(
                ttl.position,
                OwnedStr::new(itoa::Buffer::new().format(ttl.number()).as_bytes()),
            );
        }
        Some(Route::Substitute | Route::Native(_)) | None => {}
    }
}

#[inline(always)]
fn choose(protector: &Protector, incoming: &Incoming, native: Native, count: usize) -> Route {
    let mut keys = native.key_positions(count).filter_map(|position| {
        let name = incoming.word(position);
        Some((protector.rules().find(name)?, name))
    });
    let Some((rule, name)) = keys.next() else { return Route::Native(None) };
    // A write that a pause holds back is decided when it runs. Redis 7.0 would filter it twice.
    if native.is_read() || with_own_server(|server| server.writes_are_paused()) == Some(true) {
        return Route::Substitute;
    }
    if matches!(native, Native::Mset | Native::Del | Native::Unlink) {
        let known = protector.knows(name) || keys.any(|(_, name)| protector.knows(name));
        return if known { Route::Substitute } else { Route::Native(None) };
    }
    let write = Write::parse(native, count, |position| incoming.word(position), now);
    protector.route(rule, name, write, fastrand::u64(..))
}
