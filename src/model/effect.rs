//! What a write did, as replicas and the AOF get it.
//!
//! An effect holds absolute times and the chosen tokens and seeds, so applying it takes no clock
//! and no random number. It is the payload of `CGUARD._APPLY`.

use std::ffi::CStr;

use super::codec::{Reader, Writer};
use super::time::Millis;
use crate::error::Result;

macro_rules! kinds {
    ($($kind:ident $event:expr,)*) => {
        /// Stored as its position: only ever append.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Kind { $($kind),* }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The keyspace notification that goes with it.
            pub fn event(self) -> Option<&'static CStr> {
                match self { $(Self::$kind => $event),* }
            }
        }
    };
}

kinds! {
    EntrySnapshot None,
    Set Some(c"cguard.set"),
    SetNull Some(c"cguard.setnull"),
    Lease Some(c"cguard.lease"),
    Fail Some(c"cguard.fail"),
    Invalidate Some(c"cguard.invalidate"),
    FilterSnapshot None,
    FilterChunk None,
    Reserve Some(c"cguard.bf.reserve"),
    Add Some(c"cguard.bf.add"),
    Grow Some(c"cguard.bf.grow"),
    Overflow Some(c"cguard.bf.overflow"),
    Rebuild Some(c"cguard.bf.rebuild"),
    Commit Some(c"cguard.bf.commit"),
    WindowSnapshot None,
    Spend Some(c"cguard.ratelimit"),
    Feed Some(c"cguard.bf.feed"),
    PermitsSnapshot None,
    Permit Some(c"cguard.permit"),
}

pub struct Effect {
    pub kind: Kind,
    /// The key's new expiry, which may be `NEVER`. `None` leaves it as it is.
    pub expires_at: Option<Millis>,
    payload: Writer,
}

impl Effect {
    pub fn new(kind: Kind, expires_at: Option<Millis>, body: impl FnOnce(&mut Writer)) -> Self {
        let mut payload = Writer::new();
        payload.u8(kind as u8);
        payload.optional(expires_at.as_ref(), |&at, out| out.i64(at));
        body(&mut payload);
        Self { kind, expires_at, payload }
    }

    pub fn payload(&self) -> &[u8] {
        self.payload.bytes()
    }

    /// Splits a payload into its kind, its expiry and its body.
    pub fn open(payload: &[u8]) -> Result<(Kind, Option<Millis>, Reader<'_>)> {
        let mut input = Reader::new(payload)?;
        let kind = input.choice("effect", Kind::ALL)?;
        let expires_at = input.optional("expiry", |input| input.instant("expiry"))?;
        Ok((kind, expires_at, input))
    }
}
