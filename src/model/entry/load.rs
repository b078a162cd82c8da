//! The loading side of an entry: its lease, the tokens that may fill it, a backoff and a hold.

use crate::error::Result;
use crate::model::codec::{Reader, Writer};
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;
use crate::model::verdict::{Answer, Verdict};

/// Superseded tokens that are remembered one by one. Later ones are known only as lying between
/// the last of these and the latest, so a long outage cannot grow the entry.
const REMEMBERED: u8 = 16;

/// How long no lease is granted after a load has failed.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    pub length: Millis,
    /// So many failures in a row pass the lease on at once, before the first backoff.
    pub retries: u32,
}

/// Each instant is 0 when it does not apply.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Load {
    latest: Option<Token>,
    superseded: Vec<Token>,
    granted_at: Millis,
    /// Stays set when the lease runs out, and is cleared when its holder ends it.
    lease_until: Millis,
    keep_until: Millis,
    backoff_until: Millis,
    hold_until: Millis,
    failures: u32,
    /// Tokens up to this one were granted before it was decoded. Not stored.
    inherited: Option<Token>,
}

impl Load {
    pub fn holding(hold_until: Millis) -> Box<Self> {
        Box::new(Self { hold_until, ..Self::default() })
    }

    pub fn hold_until(&self) -> Option<Millis> {
        (self.hold_until != 0).then_some(self.hold_until)
    }

    pub fn is_void(&self, now: Millis) -> bool {
        self.hold_until().is_some_and(|until| until <= now)
    }

    pub fn needed_until(&self) -> Millis {
        self.hold_until().unwrap_or(self.keep_until.max(self.backoff_until))
    }

    pub fn obstacle(&self, now: Millis) -> Option<Answer> {
        let end = self.hold_until().unwrap_or(NEVER);
        [(Verdict::Failed, self.backoff_until), (Verdict::Busy, self.lease_until)]
            .into_iter()
            .find(|&(_, until)| now < until)
            .map(|(verdict, until)| Answer::new(verdict, until.min(end) - now))
    }

    pub fn grant(&mut self, now: Millis, token: Token, lease: Millis, grace: Millis) {
        if let Some(previous) = self.latest.replace(token)
            && self.superseded.len() < REMEMBERED.into()
        {
            self.superseded.push(previous);
        }
        self.granted_at = now;
        self.backoff_until = 0;
        self.lease_for(now, lease, grace);
    }

    fn lease_for(&mut self, now: Millis, lease: Millis, grace: Millis) {
        self.lease_until = now + lease;
        self.keep_until = self.keep_until.max(self.lease_until + grace);
    }

    fn is_held_by(&self, now: Millis, token: Token) -> bool {
        self.latest == Some(token) && now < self.lease_until
    }

    pub fn extend(&mut self, now: Millis, token: Token, lease: Millis, grace: Millis) -> bool {
        let held = self.is_held_by(now, token);
        if held {
            self.lease_for(now, lease, grace);
        }
        held
    }

    pub fn give_up(&mut self, now: Millis, token: Token) -> bool {
        let held = self.is_held_by(now, token);
        if held {
            self.lease_until = 0;
        }
        held
    }

    /// A lease that ran out may still fail: an origin that times out needs the backoff most.
    pub fn fail(&mut self, now: Millis, token: Token, backoff: Backoff) -> bool {
        let unfinished = self.latest == Some(token) && self.lease_until != 0;
        if unfinished {
            self.lease_until = 0;
            self.failures = self.failures.saturating_add(1);
            if self.failures > backoff.retries {
                self.backoff_until = now + backoff.length;
            }
        }
        unfinished
    }

    pub fn age_of(&self, now: Millis, token: Token) -> Option<Millis> {
        let latest = self.latest?;
        let unlisted = self.superseded.get(usize::from(REMEMBERED) - 1);
        let granted = token == latest
            || self.superseded.contains(&token)
            || unlisted.is_some_and(|&last| (last..latest).contains(&token));
        granted.then(|| (now - self.granted_at).max(0) + latest.since(token))
    }

    pub fn was_granted_here(&self, token: Token) -> bool {
        Some(token) > self.inherited
    }

    /// The ends of the lease and of the backoff, and the failures in a row.
    pub fn progress(&self) -> (Millis, Millis, u32) {
        (self.lease_until, self.backoff_until, self.failures)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.superseded.capacity() * size_of::<Token>()
    }

    pub fn encode(&self, out: &mut Writer) {
        out.optional(self.latest.as_ref(), |token, out| out.u64(token.get()));
        out.u8(self.superseded.len() as u8);
        self.superseded.iter().for_each(|token| out.u64(token.get()));
        out.i64(self.granted_at);
        out.i64(self.lease_until);
        out.i64(self.keep_until);
        out.i64(self.backoff_until);
        out.i64(self.hold_until);
        out.u32(self.failures);
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let latest = input.optional("token", Reader::token)?;
        let superseded = input.u8("token count", 0..=REMEMBERED)?;
        Ok(Self {
            latest,
            inherited: latest,
            superseded: (0..superseded).map(|_| input.token()).collect::<Result<_>>()?,
            granted_at: input.instant("grant time")?,
            lease_until: input.instant("lease")?,
            keep_until: input.instant("grace")?,
            backoff_until: input.instant("backoff")?,
            hold_until: input.instant("hold")?,
            failures: if input.version == 1 { 0 } else { input.u32("failures", 0..=u32::MAX)? },
        })
    }
}
