//! What an entry was last filled with, when, and how long that load took, in one word: an entry
//! must stay within 64 bytes of a plain string.

use crate::error::Result;
use crate::model::codec::{Reader, Writer};
use crate::model::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Nothing,
    Value,
    Absence,
}

/// From the lowest bit: the content in 2 bits, the load time plus one in 19, the instant in 42,
/// and whether it was filled in this key by this process. Either number is 0 if it is unknown, and stops at its
/// largest value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Filling(u64);

const CONTENTS: [Content; 3] = [Content::Nothing, Content::Value, Content::Absence];
const LONGEST_LOAD: Millis = (1 << 19) - 2;
const LATEST: Millis = (1 << 42) - 1;

impl Filling {
    pub fn new(content: Content, at: Millis, took: Option<Millis>) -> Self {
        let took = took.map_or(0, |took| took.min(LONGEST_LOAD) + 1);
        Self(content as u64 | (took as u64) << 2 | (at.min(LATEST) as u64) << 21)
    }

    #[inline]
    pub fn content(self) -> Content {
        match self.0 & 3 {
            1 => Content::Value,
            2 => Content::Absence,
            _ => Content::Nothing,
        }
    }

    pub fn made_here(self, here: bool) -> Self {
        Self(self.0 & !(1 << 63) | u64::from(here) << 63)
    }

    #[inline]
    pub fn made_here_at(self) -> Option<Millis> {
        self.at().filter(|_| self.0 >> 63 == 1)
    }

    pub fn emptied(self) -> Self {
        Self(self.0 & !3)
    }

    #[inline]
    pub fn took(self) -> Option<Millis> {
        (self.0 >> 2 & 0x7_ffff).checked_sub(1).map(|took| took as Millis)
    }

    #[inline]
    pub fn at(self) -> Option<Millis> {
        Some((self.0 >> 21) as Millis & LATEST).filter(|&at| at > 0)
    }

    /// How long before `fresh_until` a reader with `AHEAD` is sent to refresh.
    ///
    /// Three load times absorb a slow load. The floor lets a key with a quick load and a few reads
    /// a second be caught; the ceiling keeps a slow one from being reloaded without pause.
    #[inline]
    pub fn lead(self, fresh_until: Millis) -> Millis {
        let Some(took) = self.took() else { return 0 };
        let Some(ttl) = self.at().map(|at| fresh_until - at) else { return 3 * took };
        (3 * took).max((ttl / 10).min(1000)).min(ttl / 2)
    }

    pub fn encode(self, out: &mut Writer) {
        out.u8(self.content() as u8);
        out.i64(self.at().unwrap_or(0));
        out.optional(self.took().as_ref(), |&took, out| out.u32(took as u32));
    }

    /// In version 1 the content came alone, and `with_lead` gives the rest.
    pub fn decode(input: &mut Reader) -> Result<Self> {
        let content = input.choice("content", &CONTENTS)?;
        if input.version == 1 {
            return Ok(Self::new(content, 0, None));
        }
        let at = input.i64("fill time", 0..=LATEST)?;
        let took =
            input.optional("load time", |it| it.u32("load time", 0..=LONGEST_LOAD as u32))?;
        Ok(Self::new(content, at, took.map(Millis::from)))
    }

    pub fn with_lead(self, lead: u32) -> Self {
        Self::new(self.content(), 0, (lead > 0).then(|| lead.div_ceil(3).into()))
    }
}
