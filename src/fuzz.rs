//! What `make fuzz` feeds with arbitrary bytes. The tests below are its short, seeded form.

use crate::commands;
use crate::error::Result;
use crate::model::codec::{FORMAT_VERSION, Reader};
use crate::model::effect::Effect;
use crate::model::entry::{Backoff, Content, Entry, Fill};
use crate::model::filter::{Filter, Hash, Supply};
use crate::model::permits::{Permit, Permits};
use crate::model::protect::{Native, Rules, Write, users};
use crate::model::stored::Stored;
use crate::model::tags::{Invalidation, Load, Tables, Tags};
use crate::model::time::{LONGEST, Millis, NEVER};
use crate::model::token::Token;
use crate::model::trust::Lineage;
use crate::model::verdict::TakeStale;
use crate::model::window::{Rate, Spend, Window};

const NOW: Millis = 1_800_000_000_000;

/// Words are parted by spaces.
pub fn arguments(input: &[u8]) {
    let words: Vec<&[u8]> = input.split(|&byte| byte == b' ').collect();
    let rules = Rules::parse(input).map(|rules| {
        words.iter().for_each(|key| _ = rules.find(key));
        users::samples(input, &rules);
    });
    for native in Native::ALL.into_iter().filter(|native| native.takes(words.len())) {
        if let Some(ttl) = Write::parse(native, words.len(), |at| words[at], || NOW).ttl {
            assert!((1..=ttl.millis).contains(&ttl.jittered(100.0, 0).millis));
        }
    }
    for error in commands::parse_options(&words).into_iter().chain([rules]).filter_map(Result::err)
    {
        let line = error.line();
        assert!(line.starts_with("ERR ") && line.len() < 600, "{line}");
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
    }
}

/// Whatever decodes must encode to the same bytes, and be safe to use.
pub fn stored(input: &[u8]) {
    with_decoded(input, use_entry);
    with_decoded(input, use_window);
    with_decoded(input, use_permits);
    with_decoded(input, use_filter);
    if let Ok((_, _, mut body)) = Effect::open(input) {
        let _ = Spend::decode(&mut body).map(|spend| Window::default().record(spend));
        while Hash::decode(&mut body).is_ok() {}
    }
    let _ = Reader::new(input).and_then(|body| body.last(Spend::decode));
    let _ = Reader::new(input)
        .and_then(|body| body.last(Permit::decode))
        .map(|it| Permits::default().change(it));
    if let Ok(invalidation) = Reader::new(input).and_then(|body| body.last(Invalidation::decode)) {
        let (tables, names) = (&mut Tables::new(1), invalidation.names.iter().copied());
        tables.invalidate(0, &invalidation, 1000);
        Tags::join(tables, 0, names, Load { token: invalidation.token(), began: 0, ended: NOW });
        while tables.tidy(NEVER + 1, 0) {}
        assert_eq!((tables.count(), tables.bytes, tables.recent_bytes), (0, 0, 0));
    }
}

fn with_decoded<T: Stored>(input: &[u8], exercise: fn(&mut T)) {
    if let Ok(mut value) = T::from_bytes(input) {
        assert!(input[0] < FORMAT_VERSION || value.to_bytes() == input);
        exercise(&mut value);
        assert!(T::from_bytes(&value.to_bytes()).is_ok(), "what was loaded must load again");
    }
}

fn use_entry(entry: &mut Entry) {
    let token = Token::after(0, NOW * 1000);
    let (tables, names) = (&mut Tables::new(1), entry.tags().cloned());
    entry.catch_up(tables, 0);
    if let Some(tags) = names {
        let mut invalidation = tables.invalidation(token, tags.names().take(1).collect());
        invalidation.soft = true;
        tables.invalidate(0, &invalidation, 1000);
        entry.to_save(tables, Some(token));
        entry.catch_up(tables, 0);
    }
    entry.inspect(NOW);
    entry.look(NOW, TakeStale::OnError, true);
    entry.invalidated(NOW, true, Some(LONGEST));
    entry.grant(NOW, token, LONGEST, LONGEST);
    let took = entry.accepts(NOW, token);
    entry.filled(NOW, Fill { content: Content::Value, ttl: LONGEST, stale_window: NEVER, took });
    assert!(
        entry.fail(NOW, token, Backoff { length: LONGEST, retries: 0 })
            && entry.expires_at() <= NEVER
    );
}

fn use_permits(permits: &mut Permits) {
    let token = Token::after(0, NOW * 1000);
    assert_eq!(permits.held(NOW) == 0, permits.next_free(NOW).is_none());
    permits.change(Permit { now: NOW, token, until: NOW });
    assert!(!permits.is_held_by(NOW, token));
}

fn use_window(window: &mut Window) {
    for (span, cost) in [(1, 0), (LONGEST, u32::MAX), (1000, 1)] {
        window.judge(NOW * 1000, Rate { limit: u32::MAX, span }, cost.max(1));
        window.record(Spend { at: NOW * 1000, span, cost });
        assert!(window.expires_at() > 0);
    }
}

/// Allows small layers only.
struct Tight;

impl Supply for Tight {
    fn permit(&mut self, held: u64, more: u64) -> Result<()> {
        let fits = held.saturating_add(more) < 1 << 16;
        fits.then_some(()).ok_or_else(|| crate::error::Error::new("too large"))
    }

    fn random(&mut self) -> u64 {
        7
    }
}

fn use_filter(filter: &mut Filter) {
    filter.live().estimated_error_rate();
    filter.rebuild_plan();
    // Only one segment of 64 bytes matches, so a huge outline is refused without allocating.
    if filter.read_chunks(|| Ok([0x5a; 64])).is_err() {
        return;
    }
    for item in 0..20u8 {
        let hash = filter.hash(&[item]);
        if !filter.lacks_room_for(hash) || filter.make_room(hash, &mut Tight).refusal.is_none() {
            filter.add(hash);
            assert!(filter.contains(hash));
        }
    }
    let _ = filter.commit(Lineage { epoch: 1, replica: false, trust_loaded: false });
    let mut outline = Filter::from_bytes(&filter.to_bytes()).expect("its own bytes");
    outline.adopt(Some(filter)).expect("small layers");
    *filter = outline;
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn mutations(corpus: &str, target: fn(&[u8])) {
        let folder = format!("{}/fuzz/seeds/{corpus}", env!("CARGO_MANIFEST_DIR"));
        let mut paths: Vec<_> =
            std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
        paths.sort();
        let seeds: Vec<_> = paths.iter().map(|path| std::fs::read(path).unwrap()).collect();
        let mut random = Rng::with_seed(1);
        for _ in 0..100_000 {
            let mut input = seeds[random.usize(..seeds.len())].clone();
            for _ in 0..random.usize(1..4) {
                let (at, other) =
                    (random.usize(..=input.len()), &seeds[random.usize(..seeds.len())]);
                let end = (at + random.usize(1..9)).min(input.len());
                match random.u8(..5) {
                    0 => input[at..end].fill([0, 0xff, b'9'][random.usize(..3)]),
                    1 => drop(input.drain(at..end)),
                    2 => drop(input.splice(at..at, other[random.usize(..other.len())..].to_vec())),
                    _ => input.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..)),
                }
            }
            target(&input);
        }
    }

    #[test]
    fn garbled_arguments_parse_or_get_a_printable_error() {
        mutations("arguments", arguments);
    }

    #[test]
    fn garbled_stored_bytes_are_refused_or_safe_to_use() {
        mutations("stored", stored);
    }
}
