use proptest::prelude::*;

use super::*;
use crate::model::seeded;

const GRACE: Millis = 150;

fn token(number: u64) -> Token {
    Token::new(number).unwrap()
}

fn value(ttl: Millis, stale_window: Millis, took: Option<Millis>) -> Fill {
    Fill { content: Content::Value, ttl, stale_window, took }
}

#[test]
fn the_entry_fits_its_memory_budget() {
    assert_eq!((size_of::<Entry>(), size_of::<Extra>()), (32, 64));
}

#[test]
fn every_token_of_a_long_outage_may_fill_and_the_entry_stays_small() {
    let mut entry = Entry::default();
    for n in 1..=1000 {
        entry.grant(n * 10, token(n as u64 * 2), 5, GRACE);
    }
    assert!((1..=1000).all(|n| entry.accepts(10_000, token(n * 2)).is_some()));
    assert!([1, 3, 2001].iter().all(|&n| entry.accepts(10_000, token(n)).is_none()));
    assert!(entry.heap_bytes() < 256 + size_of::<Extra>());
}

#[test]
fn a_refresh_starts_three_load_times_before_expiry() {
    let entry = Entry::default().filled(0, value(2000, 0, Some(100)));
    let hit = |ms| Answer::new(Verdict::Hit, ms);
    assert_eq!(entry.look(1699, TakeStale::AtOnce, true), Look::Serve(hit(301)));
    assert_eq!(entry.look(1700, TakeStale::AtOnce, true), Look::Refresh(hit(300)));
    assert_eq!(entry.look(1700, TakeStale::AtOnce, false), Look::Serve(hit(300)));
    let lead = |took, ttl: Millis| Filling::new(Content::Value, 1, Some(took)).lead(1 + ttl);
    assert_eq!([lead(1, 3_600_000), lead(5000, 2000)], [1000, 1000]);
}

#[derive(Debug, Clone)]
enum Step {
    Pass(Millis),
    Read(TakeStale, Millis),
    /// The token is given as how many grants ago it was.
    Fill(Option<usize>, Content, Millis, Millis),
    Fail(usize, Millis),
    Extend(usize, Millis),
    GiveUp(usize),
    Invalidate(bool, Option<Millis>),
}

fn step() -> impl Strategy<Value = Step> {
    let (span, ago) = (|| 1..100i64, || 0..3usize);
    let take = prop::sample::select(&[TakeStale::AtOnce, TakeStale::OnError, TakeStale::Never]);
    let content = prop::sample::select(&[Content::Value, Content::Value, Content::Absence]);
    let window = prop_oneof![Just(0), span(), Just(NEVER)];
    prop_oneof![
        4 => span().prop_map(Step::Pass),
        6 => (take, span()).prop_map(|(take, lease)| Step::Read(take, lease)),
        2 => (prop::option::weighted(0.8, ago()), content, span(), window)
            .prop_map(|(ago, content, ttl, window)| Step::Fill(ago, content, ttl, window)),
        1 => (ago(), span()).prop_map(|(ago, backoff)| Step::Fail(ago, backoff)),
        1 => (ago(), span()).prop_map(|(ago, lease)| Step::Extend(ago, lease)),
        1 => ago().prop_map(Step::GiveUp),
        1 => (any::<bool>(), prop::option::of(span()))
            .prop_map(|(soft, hold)| Step::Invalidate(soft, hold)),
    ]
}

/// The contract, told as plainly as possible: things are removed when their time comes.
#[derive(Default)]
struct Reference {
    cached: Option<(Content, Millis, Millis)>,
    may_fill: Vec<Token>,
    lease: Option<(Token, Millis)>,
    backoff_until: Millis,
    failures: u32,
    hold_until: Option<Millis>,
}

impl Reference {
    fn revoke(&mut self) {
        *self = Self { cached: self.cached, hold_until: self.hold_until, ..Self::default() };
    }

    fn holds(&self, now: Millis, token: Token) -> bool {
        self.lease.is_some_and(|(holder, until)| holder == token && now < until)
    }

    /// The verdict, and whether a lease goes with it.
    fn read(&self, now: Millis, take: TakeStale) -> (Verdict, bool) {
        let leased = self.lease.is_some_and(|(_, until)| now < until);
        let free = !leased && now >= self.backoff_until;
        match self.cached {
            Some((Content::Value, fresh, _)) if now < fresh => (Verdict::Hit, false),
            Some((Content::Absence, fresh, _)) if now < fresh => (Verdict::Negative, false),
            Some((Content::Value, _, stale))
                if now < stale
                    && (take == TakeStale::AtOnce || take == TakeStale::OnError && !free) =>
            {
                (Verdict::Stale, free)
            }
            _ if free => (Verdict::Miss, true),
            _ if leased => (Verdict::Busy, false),
            _ => (Verdict::Failed, false),
        }
    }
}

fn outcome(look: Look) -> (Verdict, bool) {
    match look {
        Look::Serve(answer) => (answer.verdict, false),
        Look::Refresh(answer) => (answer.verdict, true),
        Look::Cold | Look::Load { obstacle: None, .. } => (Verdict::Miss, true),
        Look::Load { stale_fallback: true, .. } => (Verdict::Stale, false),
        Look::Load { obstacle: Some(answer), .. } => (answer.verdict, false),
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_entry_follows_the_contract(steps in prop::collection::vec(step(), 1..60)) {
        let (mut entry, mut reference) = (Entry::default(), Reference::default());
        let (mut now, mut grants) = (1000, 3);
        for step in steps {
            let past = |ago: usize| token(grants - ago as u64);
            match step {
                Step::Pass(time) => {
                    now += time;
                    if reference.hold_until.take_if(|until| *until <= now).is_some() {
                        reference.revoke();
                    }
                    if entry.expires_at() < now {
                        // Redis drops the key, which must lose nothing but tokens past their grace.
                        prop_assert!(reference.lease.is_none_or(|(_, until)| until + GRACE < now));
                        entry = Entry::default();
                        reference.may_fill.clear();
                        (reference.lease, reference.failures) = (None, 0);
                    }
                }
                Step::Read(take, lease) => {
                    let (verdict, granted) = outcome(entry.look(now, take, false));
                    prop_assert_eq!((verdict, granted), reference.read(now, take));
                    if granted {
                        grants += 1;
                        entry.grant(now, token(grants), lease, GRACE);
                        reference.may_fill.push(token(grants));
                        reference.lease = Some((token(grants), now + lease));
                    }
                }
                Step::Fill(ago, content, ttl, stale_window) => {
                    let accepted = ago.is_none_or(|ago| entry.accepts(now, past(ago)).is_some());
                    let expected = ago.is_none_or(|ago| reference.may_fill.contains(&past(ago)));
                    prop_assert_eq!(accepted, expected);
                    if accepted {
                        entry = entry.filled(now, Fill { content, ttl, stale_window, took: None });
                        let end = reference.hold_until.unwrap_or(NEVER);
                        let (fresh, stale) = (now + ttl, now + ttl + stale_window);
                        reference.cached = Some((content, fresh.min(end), stale.min(end)));
                        reference.revoke();
                    }
                }
                Step::Fail(ago, length) => {
let backoff = Backoff { length, retries: 1 };
                    let ended = reference.lease.take_if(|lease| lease.0 == past(ago)).is_some();
                    prop_assert_eq!(entry.fail(now, past(ago), backoff), ended);
                    reference.failures += u32::from(ended);
                    if ended && reference.failures > 1 {
                        reference.backoff_until = now + length;
                    }
                }
                Step::Extend(ago, lease) => {
                    let held = reference.holds(now, past(ago));
                    prop_assert_eq!(entry.extend(now, past(ago), lease, GRACE), held);
                    if held {
                        reference.lease = Some((past(ago), now + lease));
                    }
                }
                Step::GiveUp(ago) => {
                    let held = reference.holds(now, past(ago));
                    prop_assert_eq!(entry.give_up(now, past(ago)), held);
                    reference.lease.take_if(|_| held);
                }
                Step::Invalidate(soft, hold) => {
                    entry = entry.invalidated(now, soft, hold).unwrap_or_default();
                    reference.revoke();
                    reference.hold_until = reference.hold_until.max(hold.map(|hold| now + hold));
                    reference.cached = reference.cached.filter(|_| soft).map(|(what, fresh, stale)| {
                        (what, fresh.min(now), stale.min(now + stale - fresh))
                    });
                }
            }
            let decoded = Entry::from_bytes(&entry.to_bytes()).unwrap();
prop_assert_eq!((decoded.inspect(now), decoded.to_bytes()), (entry.inspect(now), entry.to_bytes()));
        }
    }
}
