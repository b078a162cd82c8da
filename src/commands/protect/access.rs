//! Keeps renaming from changing what any user may do. ACLs see only the new name.
//!
//! A user could lose a command, by lacking its stand-in. `CONFIG SET` then refuses the rule, and if
//! such a user appears later, its commands are not renamed. A user could also gain one, by having
//! only the stand-in. Writes are always run as the caller. That would be too slow for reads, so they
//! are checked only while an audit of all users has not shown that there is no need.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::with_protector;
use crate::error::{Error, Quoted, Result};
use crate::model::protect::users::{self, Sample};
use crate::model::protect::{Native, Rules};
use crate::server::{Call, Exclusive, Incoming, OwnedStr, Server, User, warn, with_own_server};

/// For the changes that no command announces, such as another module's.
const AUDIT_PERIOD: Duration = Duration::from_secs(2);
/// Listing many users takes the server milliseconds, so each adds this to the period.
const PERIOD_PER_USER: Duration = Duration::from_millis(100);
/// Anybody can cause an audit, so audits get only this part of the server's time, after a burst.
const TIME_SHARE: u32 = 50;
const BURST: Duration = Duration::from_secs(10);

const CHANGERS: usize = 64;
/// Redis 7.0 does not say whose `EXEC` it is, so there all are suspect for this long after a change.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Audit {
    /// What `ACL LIST` said.
    users: Vec<Vec<u8>>,
    /// The users who would be locked out, each with the grant that it needs.
    lacking: BTreeMap<Vec<u8>, String>,
    /// Nobody may run the stand-in of a read without its native command.
    reads_are_safe: bool,
    /// There are rules, but `ACL LIST` cannot be called.
    blind: bool,
}

struct State {
    audit: Audit,
    /// When the next audit is due. `None` if it is due now, because a user may have changed.
    due: Option<Instant>,
    /// When the time that audits have taken is paid for.
    paid_at: Option<Instant>,
    /// The last clients to send an ACL change, and when. It may still be queued in a transaction.
    changers: VecDeque<(Option<u64>, Instant)>,
    /// Whether the last audit fell in a pause, which may be holding a change back.
    paused: bool,
}

static STATE: Exclusive<State> = Exclusive::new(State {
    audit: Audit {
        users: Vec::new(),
        lacking: BTreeMap::new(),
        reads_are_safe: false,
        blind: false,
    },
    due: None,
    paid_at: None,
    changers: VecDeque::new(),
    paused: false,
});

impl Audit {
    pub fn of(server: &mut Server, rules: &Rules) -> Self {
        if !rules.any_active() {
            return Self::default();
        }
        let Some(users) = server.acl_list() else { return Self { blind: true, ..Self::default() } };
        let reads_are_safe = !users.iter().any(|line| users::varies_by_database(line));
        let mut audit = Self { reads_are_safe, ..Self::default() };
        for (name, samples) in users.iter().filter_map(|line| users::samples(line, rules)) {
            server.with_user(name, |user| audit.add(name, user, &samples));
        }
        Self { users, ..audit }
    }

    fn add(&mut self, name: &[u8], user: &User, samples: &[Sample]) {
        for native in Native::ALL {
            let names = [native.name(), native.stand_in()].map(|it| OwnedStr::new(it.to_bytes()));
            let mut lacks = false;
            for sample in samples {
                let key = OwnedStr::new(&sample.key);
                let [native_allowed, stand_in_allowed] = names.each_ref().map(|name| {
                    user.may_run(
                        &[name, &key, &key, &key].map(OwnedStr::borrow)[..native.fewest_words()],
                    )
                });
                lacks |= sample.under_rule && native_allowed && !stand_in_allowed;
                self.reads_are_safe &= !native.is_read() || native_allowed || !stand_in_allowed;
            }
            if lacks {
                let grant = self.lacking.entry(name.into()).or_default();
                grant.extend([" +", &native.stand_in().to_string_lossy()]);
            }
        }
    }

    pub fn refuse_lockouts(&self) -> Result<()> {
        self.lacking.first_key_value().map_or(Ok(()), |(name, grant)| {
            Err(Error::new(format_args!(
                "the user {} would be locked out: first grant it{grant}",
                Quoted(name)
            )))
        })
    }

    fn period(&self) -> Duration {
        AUDIT_PERIOD + PERIOD_PER_USER * self.users.len() as u32
    }

    fn complaints(&self) -> BTreeSet<String> {
        let lacking = self.lacking.iter().map(|(name, grant)| {
            format!(
                "cguard.protect is not fully in force until the user {} is granted{grant}",
                Quoted(name)
            )
        });
        let blind = "cguard.protect cannot check that users have its commands, as ACL is renamed";
        lacking.chain(self.blind.then(|| blind.into())).collect()
    }

    /// Logs each complaint that is new.
    pub fn adopt(self) {
        STATE.with(|state| {
            self.complaints().difference(&state.audit.complaints()).for_each(warn);
            (state.due, state.audit) = (Some(Instant::now() + self.period()), self);
        });
    }
}

pub fn complaints() -> Vec<String> {
    STATE.with(|state| state.audit.complaints().into_iter().collect())
}

/// Before `ACL SETUSER` and its like, which may run now or only be queued.
#[cold]
pub fn note_acl_change(incoming: &Incoming) {
    STATE.with(|state| {
        let client = incoming.client();
        state.changers.retain(|&(other, _)| other != client);
        state.changers.push_front((client, Instant::now()));
        state.changers.truncate(CHANGERS);
    });
    with_own_server(|server| users_may_change(server));
}

pub fn note_exec(incoming: &Incoming) {
    let may_hold_change = |&(client, at): &(Option<u64>, Instant)| {
        client == incoming.client() && (client.is_some() || at.elapsed() < LONGEST_TRANSACTION)
    };
    if STATE.with(|state| state.changers.iter().any(may_hold_change)) {
        with_own_server(|server| users_may_change(server));
    }
}

/// Before a command that may change a user. The audit follows it, before its reply is sent.
pub fn users_may_change(server: &Server) {
    if STATE.with(|state| state.due.take().is_some() || state.paid_at.is_none()) {
        server.later(0, tick);
    }
}

/// Audits the users, if that is due.
pub fn tick(server: &mut Server) {
    let start = Instant::now();
    let is_due = STATE.with(|state| {
        state.due.is_none_or(|due| due <= start)
            && state.paid_at.is_none_or(|at| at < start + BURST)
    });
    if !is_due {
        return;
    }
    // A pause's commands run only after its end, so one more audit must follow that.
    let held_back = STATE.with(|state| {
        let paused = state.due.is_none() && server.writes_are_paused();
        std::mem::replace(&mut state.paused, paused) || paused
    });
    let in_force = with_protector(|protector| protector.rules().any_active()) == Some(true);
    let users = in_force.then(|| server.acl_list()).flatten();
    if STATE.with(|state| users.is_none_or(|users| users != state.audit.users)) {
        let rules = with_protector(|protector| protector.rules().clone()).unwrap_or_default();
        Audit::of(server, &rules).adopt();
    }
    STATE.with(|state| {
        let unpaid_since = state.paid_at.map_or(start, |at| at.max(start));
        state.paid_at = Some(unpaid_since + TIME_SHARE * start.elapsed());
        state.due = (!held_back).then(|| start + state.audit.period());
    });
}

/// False if the command's user may lack its stand-in.
#[inline]
pub fn may_rename(incoming: &Incoming) -> bool {
    STATE.with(|state| state.audit.lacking.is_empty() || has_its_grant(&state.audit, incoming))
}

#[cold]
fn has_its_grant(audit: &Audit, incoming: &Incoming) -> bool {
    let user =
        incoming.client().and_then(|client| with_own_server(|it| it.user_of_client(client))?);
    user.is_some_and(|name| !audit.lacking.contains_key(&name))
}

/// Refuses a caller who may not run the native read. A waiter was checked when it arrived.
#[inline]
pub fn check_read(call: &mut Call, native: Native) -> Result<()> {
    match STATE.with(|state| state.audit.reads_are_safe && state.due.is_some()) || call.is_waiter()
    {
        true => Ok(()),
        false => call.check_may_read_with(native.name()),
    }
}
