//! `INSPECT`: all that explains a key's behaviour.

use crate::error::Result;
use crate::model::entry::Entry;
use crate::model::filter::Filter;
use crate::model::permits::Permits;
use crate::model::tags::Tags;
use crate::model::time::Millis;
use crate::model::trust::Lineage;
use crate::model::window::Window;
use crate::server::{Access, Arg, Call, Command, Held, Key, Keys, Role, Syntax};

pub const INSPECT: Command = Command {
    name: c"cguard.inspect",
    summary: "Tells what kind of key it is and what state it is in, without touching it.",
    complexity: "O(N) in the number of its tags",
    role: Role::Read,
    keys: Keys::First(Access::Read),
    syntax: Syntax::plain(&[Arg::KEY]),
    run: inspect,
};

enum Field<'a> {
    Word(&'static str),
    Number(i64),
    Unknown,
    Names(Vec<&'a [u8]>),
}

fn number(value: impl TryInto<i64>) -> Field<'static> {
    Field::Number(value.try_into().unwrap_or(i64::MAX))
}

fn inspect(call: &mut Call) -> Result<()> {
    let (name, now, reply) = (call.args[1], call.now(), call.reply);
    let (waiters, lineage) = (call.waiters_for(name), call.server.lineage());
    let key = call.server.peek(name);
    let (kind, details) = describe(&key, now, lineage);
    let ttl = key.expires_at().map_or(if key.exists() { -1 } else { 0 }, |at| (at - now).max(0));
    let common =
        [("kind", Field::Word(kind)), ("ttl_ms", number(ttl)), ("waiters", number(waiters))];
    reply.map(common.len() + details.len());
    for (label, field) in common.into_iter().chain(details) {
        reply.bytes(label.as_bytes());
        match field {
            Field::Word(word) => reply.bytes(word.as_bytes()),
            Field::Number(number) => reply.integer(number),
            Field::Unknown => reply.nil(),
            Field::Names(names) => {
                reply.array(names.len());
                names.into_iter().for_each(|name| reply.bytes(name));
            }
        }
    }
    Ok(())
}

type Details<'a> = Vec<(&'static str, Field<'a>)>;

fn describe<'k>(key: &'k Key, now: Millis, lineage: Lineage) -> (&'static str, Details<'k>) {
    match key.held::<Entry>() {
        Held::Nothing => return ("none", vec![]),
        Held::Text => return ("string", vec![("size", number(key.text_len()))]),
        Held::Own(entry) => {
            return ("entry", describe_entry(entry.head, entry.value.bytes.len(), now));
        }
        Held::Other => {}
    }
    if let Ok(Some(filter)) = key.get::<Filter>() {
        let (state, live) = (Field::Word(filter.state(lineage).name()), filter.live());
        let (items, capacity) = (number(live.items()), number(live.capacity()));
        ("filter", vec![("state", state), ("items", items), ("capacity", capacity)])
    } else if let Ok(Some(window)) = key.get::<Window>() {
        let (span, spent) = window.usage(now * 1000);
        ("limiter", vec![("window_ms", number(span)), ("spent", number(spent))])
    } else if let Ok(Some(permits)) = key.get::<Permits>() {
        let next_free = number(permits.next_free(now).unwrap_or(0));
        ("permits", vec![("held", number(permits.held(now))), ("next_free_ms", next_free)])
    } else {
        ("other", vec![])
    }
}

fn describe_entry(entry: &Entry, size: usize, now: Millis) -> Details<'_> {
    let (it, tags) = (entry.inspect(now), entry.tags());
    vec![
        ("state", Field::Word(it.state)),
        ("age_ms", it.age.map_or(Field::Unknown, number)),
        ("fresh_ms", number(it.fresh)),
        ("stale_ms", number(it.stale)),
        ("size", number(size)),
        ("load_ms", it.load.map_or(Field::Unknown, number)),
        ("lease_ms", number(it.lease)),
        ("failures", number(it.failures)),
        ("backoff_ms", number(it.backoff)),
        ("hold_ms", number(it.hold)),
        ("tags", Field::Names(tags.into_iter().flat_map(Tags::names).collect())),
        ("invalidated_tags", Field::Names(tags.and_then(Tags::ended_by).into_iter().collect())),
    ]
}
