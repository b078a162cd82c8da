//! A counting lock: the tokens that are alive, each until its own instant.

use std::collections::{BTreeMap, BTreeSet};

use super::codec::{Reader, Writer, corrupt};
use super::effect::{Effect, Kind};
use super::stored::{Stored, Type};
use super::time::Millis;
use super::token::Token;
use crate::error::Result;

/// Bounds how long a command takes when all of them have run out together.
pub const MOST_PERMITS: u64 = 10_000;

/// A grant, renewal or release: all that a replica needs to do the same.
#[derive(Debug, Clone, Copy)]
pub struct Permit {
    pub now: Millis,
    pub token: Token,
    /// A release ends it at `now`.
    pub until: Millis,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Permits {
    by_token: BTreeMap<Token, Millis>,
    by_end: BTreeSet<(Millis, Token)>,
}

impl Permits {
    pub fn held(&self, now: Millis) -> usize {
        self.by_end.len() - self.by_end.iter().take_while(|&&(until, _)| until <= now).count()
    }

    /// How long until the next one runs out.
    pub fn next_free(&self, now: Millis) -> Option<Millis> {
        self.by_end.iter().map(|(until, _)| until - now).find(|&left| left > 0)
    }

    pub fn is_held_by(&self, now: Millis, token: Token) -> bool {
        self.by_token.get(&token).is_some_and(|&until| now < until)
    }

    /// Also forgets those that have run out.
    pub fn record(&mut self, Permit { now, token, until }: Permit) {
        if let Some(previous) = self.by_token.insert(token, until) {
            self.by_end.remove(&(previous, token));
        }
        self.by_end.insert((until, token));
        while let Some(&(_, token)) = self.by_end.first().filter(|&&(until, _)| until <= now) {
            self.by_end.pop_first();
            self.by_token.remove(&token);
        }
    }

    /// Records it, and returns its effect. `None` if the last one has gone, and the key with it.
    pub fn change(&mut self, permit: Permit) -> Option<Effect> {
        self.record(permit);
        let &(expires_at, _) = self.by_end.last()?;
        Some(Effect::new(Kind::Permit, Some(expires_at), |out| permit.encode(out)))
    }
}

impl Permit {
    fn encode(&self, out: &mut Writer) {
        out.i64(self.now);
        out.u64(self.token.get());
        out.i64(self.until);
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self {
            now: input.instant("time")?,
            token: input.token()?,
            until: input.instant("permit")?,
        })
    }
}

impl Stored for Permits {
    const TYPE: Type = Type::Permits;
    const SNAPSHOT: Kind = Kind::PermitsSnapshot;

    fn encode(&self, out: &mut Writer) {
        out.u32(self.by_token.len() as u32);
        for (token, &until) in &self.by_token {
            out.u64(token.get());
            out.i64(until);
        }
    }

    fn decode(input: &mut Reader) -> Result<Self> {
        let mut permits = Self::default();
        for _ in 0..input.u32("permit count", 0..=MOST_PERMITS as u32)? {
            let (token, until) = (input.token()?, input.instant("permit")?);
            if permits.by_token.last_key_value().is_some_and(|(&last, _)| token <= last) {
                return Err(corrupt("permits are out of order"));
            }
            permits.by_token.insert(token, until);
            permits.by_end.insert((until, token));
        }
        Ok(permits)
    }

    fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    /// Two trees, whose nodes hold 11 entries of 16 bytes and are at least half full.
    fn heap_bytes(&self) -> usize {
        2 * 192 * self.by_token.len().div_ceil(6)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn permits_agree_with_a_plain_list(
            steps in prop::collection::vec((0..20i64, 1..8u64, 0..60i64), 1..60)
        ) {
            let (mut permits, mut list, mut now) = (Permits::default(), Vec::new(), 1);
            for (passed, token, length) in steps {
                now += passed;
                let token = Token::new(token).unwrap();
                list.retain(|&(_, until)| now < until);
                prop_assert_eq!(permits.held(now), list.len());
                prop_assert_eq!(permits.next_free(now), list.iter().map(|(_, until)| until - now).min());
                prop_assert_eq!(permits.is_held_by(now, token), list.iter().any(|it| it.0 == token));

                list.retain(|&(other, _)| other != token);
                list.extend((length > 0).then_some((token, now + length)));
                let effect = permits.change(Permit { now, token, until: now + length });
                prop_assert_eq!(effect.and_then(|it| it.expires_at), list.iter().map(|it| it.1).max());
                prop_assert_eq!(Permits::from_bytes(&permits.to_bytes()), Ok(permits.clone()));
            }
        }
    }
}
