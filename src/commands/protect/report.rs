//! `PROTECTED`, and the facts for `HEALTH`.

use super::{access, with_protector};
use crate::error::Result;
use crate::model::health::Protection;
use crate::model::protect::{Progress, Rule};
use crate::model::time::Millis;
use crate::server::{Call, Command, Keys, Reply, Role, Syntax};

pub const PROTECTED: Command = Command {
    name: c"cguard.protected",
    summary: "Lists the rules of cguard.protect, with their options and counters.",
    complexity: "O(N) in the number of rules",
    role: Role::Admin,
    keys: Keys::None,
    syntax: Syntax::plain(&[]),
    run: protected,
};

fn rules() -> Vec<(Rule, Progress)> {
    with_protector(|it| it.report().map(|(rule, progress)| (rule.clone(), *progress)).collect())
        .unwrap_or_default()
}

pub fn health(now: Millis) -> Protection {
    Protection { now, rules: rules(), complaints: access::complaints() }
}

fn protected(call: &mut Call) -> Result<()> {
    let rules = rules();
    call.reply.array(rules.len());
    rules.iter().for_each(|(rule, progress)| send_rule(call.reply, rule, progress, call.now()));
    Ok(())
}

fn send_rule(reply: Reply, rule: &Rule, progress: &Progress, now: Millis) {
    let (jitter, counters) = (rule.jitter.to_string(), progress.counters);
    let texts = [
        ("prefix", &*rule.prefix),
        ("mode", rule.mode.name().as_bytes()),
        ("jitter", jitter.as_bytes()),
    ];
    let numbers = [
        ("wait_ms", rule.wait as u64),
        ("hits", counters.hits),
        ("misses", counters.misses),
        ("duplicate_loads", counters.duplicate_loads),
        ("early_refreshes", counters.early_refreshes),
        ("fills", counters.fills),
        ("late_fills", counters.late_fills),
        ("waits", counters.waits),
        ("wait_timeouts", counters.wait_timeouts),
        ("untracked_loads", counters.untracked_loads),
        ("load_ms", progress.load_times.typical() as u64),
        ("wait_paused_ms", progress.wait_pause.left(now) as u64),
    ];
    reply.map(texts.len() + numbers.len());
    for (name, text) in texts {
        reply.bytes(name.as_bytes());
        reply.bytes(text);
    }
    for (name, number) in numbers {
        reply.bytes(name.as_bytes());
        reply.count(number);
    }
}
