//! A guarded entry: what is cached under a key, and who is loading it.
//!
//! ```text
//!             grant                 fill               fresh_until          stale_until
//!  (no key) --------> placeholder --------> fresh -----------------> stale -------------> (no key)
//!                                             ^        or SOFT         |
//!                                             +------------------------+
//!                                                  grant, then fill
//! ```
//!
//! The lease is part of the entry rather than a key beside it, so that any client's `DEL` revokes
//! it. The value's bytes are kept by the server layer: no rule here depends on them.

mod filling;
mod inspect;
mod load;
mod tagged;
#[cfg(test)]
mod tests;

pub use filling::Content;
use filling::Filling;
pub use load::Backoff;
use load::Load;

use super::codec::{Reader, Writer};
use super::effect::{Effect, Kind};
use super::stored::{Stored, Type};
use super::tags::Tags;
use super::time::{Millis, NEVER};
use super::token::Token;
use super::verdict::{Answer, Look, TakeStale, Verdict};
use crate::error::Result;

/// What a writer stores.
#[derive(Debug, Clone, Copy)]
pub struct Fill {
    pub content: Content,
    pub ttl: Millis,
    /// May be 0 or `NEVER`.
    pub stale_window: Millis,
    /// How long the load took, if it had a lease.
    pub took: Option<Millis>,
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    filling: Filling,
    fresh_until: Millis,
    stale_until: Millis,
    /// Boxed, because most entries have none.
    extra: Option<Box<Extra>>,
}

#[derive(Debug, Clone, Default)]
struct Extra {
    load: Option<Box<Load>>,
    tags: Option<Tags>,
}

impl Entry {
    #[inline]
    pub fn look(&self, now: Millis, take_stale: TakeStale, ahead: bool) -> Look {
        let fresh_for = self.fresh_until - now;
        let stale = self.has_value() && now < self.stale_until;
        let obstacle = || self.load(now).and_then(|load| load.obstacle(now));
        let serve = |answer, due: bool| match due && obstacle().is_none() {
            true => Look::Refresh(answer),
            false => Look::Serve(answer),
        };
        match self.filling.content() {
            Content::Value if fresh_for > 0 => {
                // A refresh begun during a hold would be cut off at the same instant.
                let due = ahead
                    && fresh_for <= self.filling.lead(self.fresh_until)
                    && self.hold_until(now).is_none();
                serve(Answer::new(Verdict::Hit, fresh_for), due)
            }
            Content::Absence if fresh_for > 0 => {
                Look::Serve(Answer::new(Verdict::Negative, fresh_for))
            }
            _ if stale && take_stale == TakeStale::AtOnce => serve(Answer::STALE, true),
            _ => Look::Load {
                obstacle: obstacle(),
                stale_fallback: stale && take_stale == TakeStale::OnError,
            },
        }
    }

    /// When Redis may drop the key.
    pub fn expires_at(&self) -> Millis {
        self.stale_until.max(self.any_load().map_or(0, Load::needed_until))
    }

    pub fn effect(&self, kind: Kind) -> Effect {
        Effect::new(kind, Some(self.expires_at()), |out| self.encode(out))
    }

    /// The effect of a change to the lease. That sets the key's TTL anew, which must not revive a
    /// value that an `EXPIRE` had cut short.
    pub fn leased(&mut self, kind: Kind, key_expires_at: Option<Millis>) -> Effect {
        self.end_by(key_expires_at.unwrap_or(NEVER));
        self.effect(kind)
    }

    pub fn forget_value(&mut self) {
        if self.has_value() {
            self.filling = self.filling.emptied();
        }
    }

    pub fn end_by(&mut self, at: Millis) {
        self.fresh_until = self.fresh_until.min(at);
        self.stale_until = self.stale_until.min(at);
    }

    /// `grace` is how long the key outlives the lease, so that a slow load can still fill it.
    pub fn grant(&mut self, now: Millis, token: Token, lease: Millis, grace: Millis) {
        let load = &mut self.extra.get_or_insert_default().load;
        load.take_if(|load| load.is_void(now));
        load.get_or_insert_default().grant(now, token, lease, grace);
    }

    pub fn extend(&mut self, now: Millis, token: Token, lease: Millis, grace: Millis) -> bool {
        self.load_mut(now).is_some_and(|load| load.extend(now, token, lease, grace))
    }

    pub fn give_up(&mut self, now: Millis, token: Token) -> bool {
        self.load_mut(now).is_some_and(|load| load.give_up(now, token))
    }

    pub fn fail(&mut self, now: Millis, token: Token, backoff: Backoff) -> bool {
        self.load_mut(now).is_some_and(|load| load.fail(now, token, backoff))
    }

    /// How long ago `token` was granted, if it may fill this entry.
    pub fn accepts(&self, now: Millis, token: Token) -> Option<Millis> {
        self.load(now)?.age_of(now, token)
    }

    /// The entry that replaces this one. Only a hold carries over.
    pub fn filled(&self, now: Millis, fill: Fill) -> Self {
        let fresh_until = now + fill.ttl;
        let mut next = Self {
            filling: Filling::new(fill.content, now, fill.took).made_here(true),
            fresh_until,
            stale_until: (fresh_until + fill.stale_window).min(NEVER),
            extra: None,
        };
        if let Some(hold_until) = self.hold_until(now) {
            next.hold(hold_until);
        }
        next
    }

    /// What is left after `INVALIDATE`, if anything.
    pub fn invalidated(&self, now: Millis, soft: bool, hold: Option<Millis>) -> Option<Self> {
        let hold_until = self.hold_until(now).max(hold.map(|hold| now + hold));
        let mut next = Self::default();
        hold_until.inspect(|&until| next.hold(until));
        let stale_until = match self.stale_until {
            NEVER => NEVER,
            // The window keeps its length, so it closes as much earlier as it now opens.
            until => until - (self.fresh_until - now).max(0),
        };
        if soft && self.has_value() && now < stale_until {
            next.filling = self.filling;
            next.stale_until = stale_until;
            if let Some(tags) = self.tags() {
                next.extra.get_or_insert_default().tags = Some(tags.clone());
            }
        }
        (now < next.expires_at()).then_some(next)
    }

    /// Whether nothing would be lost with the key but a saved load: it has no value and no hold.
    pub fn is_remnant(&self, now: Millis) -> bool {
        !self.has_value() && self.hold_until(now).is_none()
    }

    /// What is left when the value is discarded. A load that is under way goes on.
    pub fn discarded(&self, now: Millis) -> Option<Self> {
        let mut next = self.clone();
        next.forget_value();
        next.end_by(0);
        (now < next.expires_at()).then_some(next)
    }

    /// What it holds now ends with the hold, and so does any load.
    fn hold(&mut self, until: Millis) {
        self.end_by(until);
        self.extra.get_or_insert_default().load = Some(Load::holding(until));
    }

    #[inline]
    fn any_load(&self) -> Option<&Load> {
        self.extra.as_ref()?.load.as_deref()
    }

    fn hold_until(&self, now: Millis) -> Option<Millis> {
        self.load(now)?.hold_until()
    }

    /// The end of a hold is a second invalidation: it voids all that began before it.
    fn load(&self, now: Millis) -> Option<&Load> {
        self.any_load().filter(|load| !load.is_void(now))
    }

    fn load_mut(&mut self, now: Millis) -> Option<&mut Load> {
        self.extra.as_mut()?.load.as_deref_mut().filter(|load| !load.is_void(now))
    }
}

impl Stored for Entry {
    const TYPE: Type = Type::Entry;
    const SNAPSHOT: Kind = Kind::EntrySnapshot;

    fn encode(&self, out: &mut Writer) {
        self.filling.encode(out);
        out.i64(self.fresh_until);
        out.i64(self.stale_until);
        out.optional(self.any_load(), Load::encode);
        out.optional(self.tags(), Tags::encode);
    }

    fn decode(input: &mut Reader) -> Result<Self> {
        let mut filling = Filling::decode(input)?;
        let fresh_until = input.instant("freshness")?;
        let stale_until = input.i64("stale window", fresh_until..=NEVER)?;
        if input.version == 1 {
            filling = filling.with_lead(input.u32("lead", 0..=u32::MAX)?);
        }
        let load = input.optional("load", Load::decode)?.map(Box::new);
        let tags = if input.version == 1 { None } else { input.optional("tags", Tags::decode)? };
        let extra = (load.is_some() || tags.is_some()).then(|| Box::new(Extra { load, tags }));
        Ok(Self { filling, fresh_until, stale_until, extra })
    }

    fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn heap_bytes(&self) -> usize {
        let extra = self.extra.as_ref().map_or(0, |_| size_of::<Extra>());
        extra + self.any_load().map_or(0, Load::bytes) + self.tags().map_or(0, Tags::heap_bytes)
    }

    /// An entry that a tag has emptied was a real one.
    fn crowds(&self) -> bool {
        match self.filling.content() {
            Content::Value => false,
            Content::Absence => true,
            Content::Nothing => self.tags().is_none(),
        }
    }

    #[inline]
    fn has_value(&self) -> bool {
        self.filling.content() == Content::Value
    }
}
