//! An item's hash, from which every layer draws its bits.

use crate::error::Result;
use crate::model::codec::{Reader, Writer};

/// An item's XXH3-128, under its filter's seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(pub u64, pub u64);

impl Hash {
    /// The `n`th word of a stream that differs for each salt.
    #[inline]
    pub(super) fn word(self, salt: u64, n: u8) -> u64 {
        let step = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(u64::from(n) + 1);
        let state = (self.0 ^ salt).wrapping_add(step);
        let product = u128::from(state) * u128::from(state ^ self.1);
        (product >> 64) as u64 ^ product as u64
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.0);
        out.u64(self.1);
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self(input.u64("hash", 0..=u64::MAX)?, input.u64("hash", 0..=u64::MAX)?))
    }
}
