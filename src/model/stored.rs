//! What every type that keys hold must offer.

use std::borrow::Cow;

use super::codec::{Reader, Writer};
use super::effect::Kind;
use crate::error::Result;

/// A type that keys hold. The server layer derives every persistence callback from this.
pub trait Stored: Sized + Send + 'static {
    const TYPE: Type;
    /// The effect that recreates it in a rewritten AOF.
    const SNAPSHOT: Kind;

    fn encode(&self, out: &mut Writer);
    fn decode(input: &mut Reader) -> Result<Self>;
    fn try_clone(&self) -> Result<Self>;
    fn heap_bytes(&self) -> usize;

    /// Whether a user's bytes are kept with it.
    fn has_value(&self) -> bool {
        false
    }

    /// Whether a made-up id can leave such a key: an absence or a placeholder.
    fn crowds(&self) -> bool {
        false
    }

    /// Bulk data, stored piece by piece after the encoded state.
    fn chunks(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        std::iter::empty()
    }

    fn read_chunks<B: AsRef<[u8]>>(&mut self, _next: impl FnMut() -> Result<B>) -> Result<()> {
        Ok(())
    }

    /// It is leaving its key, to be freed or to go under another.
    fn unlinked(&self) {}

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Writer::new();
        self.encode(&mut out);
        out.into_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Reader::new(bytes)?.last(Self::decode)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Entry,
    Filter,
    Window,
    Permits,
}

impl Type {
    pub const COUNT: usize = Self::Permits as usize + 1;
}
