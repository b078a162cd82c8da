//! Protected prefixes: the setting, and the rules that are in force.
//!
//! `route` sees each command before it runs, and renames those that a rule has to see. `read` and
//! `write` are the commands that they become. `access` keeps the renaming from changing what any
//! user may do.

mod access;
pub mod read;
pub mod report;
mod route;
pub mod write;

pub use access::tick;

use crate::config::LEASE;
use crate::error::Result;
use crate::model::entry::Entry;
use crate::model::protect::{Protector, RuleId, Rules, Visit};
use crate::model::time::{Millis, NEVER};
use crate::model::verdict::{Look, TakeStale, Verdict};
use crate::server::{
    Bytes, Call, Exclusive, Found, Held, Key, Server, Str, TextSetting, command_clock,
    set_interceptor, warn,
};

pub static SETTING: TextSetting = TextSetting { name: c"protect", get, set, apply };

/// The setting's text, and the text of the rules that are in force.
static TEXT: Exclusive<(Vec<u8>, Vec<u8>)> = Exclusive::new((Vec::new(), Vec::new()));
/// `None` while there is no rule.
static PROTECTOR: Exclusive<Option<Protector>> = Exclusive::new(None);

fn get() -> Vec<u8> {
    TEXT.with(|(text, _)| text.clone())
}

fn set(new: &[u8]) -> Result<()> {
    Rules::parse(new)?;
    TEXT.with(|(text, _)| *text = new.into());
    Ok(())
}

fn apply(server: &mut Server) -> Result<()> {
    let rules = Rules::parse(&get())?;
    let audit = access::Audit::of(server, &rules);
    if TEXT.with(|(text, in_force)| text != in_force) {
        audit.refuse_lockouts()?;
    }
    enforce(server, rules)?;
    audit.adopt();
    Ok(())
}

/// When the module has loaded. The server reads its users only after this.
pub fn begin(server: &mut Server) {
    route::find_natives(server);
    match Rules::parse(&get()).and_then(|rules| enforce(server, rules)) {
        Ok(()) => access::users_may_change(server),
        Err(error) => warn(format_args!("cguard.protect is not in force: {error}")),
    }
}

fn enforce(server: &Server, rules: Rules) -> Result<()> {
    set_interceptor::<route::Router>(server, rules.any_active())?;
    TEXT.with(|(text, in_force)| in_force.clone_from(text));
    PROTECTOR.with(|protector| match protector {
        _ if rules.all().is_empty() => *protector = None,
        Some(protector) => protector.replace_rules(rules),
        None => *protector = Some(Protector::new(rules, fastrand::u64(..))),
    });
    Ok(())
}

/// `None` while there is no rule.
#[inline(always)]
fn with_protector<T>(work: impl FnOnce(&mut Protector) -> T) -> Option<T> {
    PROTECTOR.with(|protector| protector.as_mut().map(work))
}

/// `None` if the key is under no rule. The rule may have gone since the command was renamed.
#[inline]
fn rule_of(name: Str) -> Option<RuleId> {
    with_protector(|protector| protector.rules().find(name.bytes()))?
}

fn now() -> Millis {
    command_clock() / 1000
}

fn visit(rule: RuleId, db: i32, name: Str, now: Millis) -> Visit {
    Visit { rule, db, name: name.bytes(), now, lease: LEASE.millis() }
}

/// `None` if the key is under no rule.
fn visit_by<'a>(call: &Call, name: Str<'a>) -> Option<Visit<'a>> {
    Some(visit(rule_of(name)?, call.server.db(), name, call.now()))
}

#[inline]
fn protects(visit: Visit) -> bool {
    with_protector(|protector| protector.protects(visit.rule)) == Some(true)
}

/// What a key is to a plain command.
#[derive(Clone, Copy)]
enum Seen<'a> {
    Nothing,
    Value(Bytes<'a>, Millis),
    WrongType,
}

impl<'a> Seen<'a> {
    /// Where a rule protects the key, a guarded entry is its value while that is fresh.
    #[inline(always)]
    fn of(key: &'a Key, visit: Option<Visit>) -> Self {
        match key.found::<Entry>() {
            Found::Nothing => Self::Nothing,
            Found::Text { bytes, expires_at } => {
                Self::Value(Bytes { bytes, shared: None }, expires_at.unwrap_or(NEVER))
            }
            Found::Own(entry) => match visit.filter(|&visit| protects(visit)) {
                None => Self::WrongType,
                Some(Visit { now, .. }) => match entry.head.look(now, TakeStale::Never, false) {
                    Look::Serve(answer) if answer.verdict == Verdict::Hit => {
                        Self::Value(entry.value, now + answer.ms)
                    }
                    Look::Serve(_) | Look::Refresh(_) | Look::Load { .. } | Look::Cold => {
                        Self::Nothing
                    }
                },
            },
            Found::Other => Self::WrongType,
        }
    }
}

/// When the key's value expires, if it has one. Unlike `Seen`, this does not re-encode a string.
fn expiry(key: &Key, visit: Visit) -> Option<Millis> {
    if matches!(key.held::<Entry>(), Held::Text) {
        return Some(key.expires_at().unwrap_or(NEVER));
    }
    match Seen::of(key, Some(visit)) {
        Seen::Nothing => None,
        Seen::Value(_, expires_at) => Some(expires_at),
        Seen::WrongType => Some(NEVER),
    }
}
