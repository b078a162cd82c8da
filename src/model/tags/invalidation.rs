//! One `TAG.INVALIDATE`, as it is applied here and on replicas; and the limits on tags.

use super::history::Stamp;
use crate::error::{Error, Quoted, Result};
use crate::model::codec::{Reader, Writer};
use crate::model::time::Millis;
use crate::model::token::Token;

pub const MOST_TAGS: usize = 1024;
const LONGEST_TAG: usize = 1024;

pub fn check_names<'n>(mut names: impl Iterator<Item = &'n [u8]>) -> Result<()> {
    names.find(|name| name.len() > LONGEST_TAG).map_or(Ok(()), |name| {
        let (shown, len) = (Quoted(name), name.len());
        Err(Error::new(format_args!(
            "the tag {shown} has {len} bytes, over the limit of {LONGEST_TAG}"
        )))
    })
}

pub(super) fn encode_names<'n>(names: impl ExactSizeIterator<Item = &'n [u8]>, out: &mut Writer) {
    out.u32(names.len() as u32);
    names.for_each(|name| out.text(name));
}

pub(super) fn decode_names<'n>(input: &mut Reader<'n>) -> Result<Vec<&'n [u8]>> {
    (0..input.u32("tag count", 1..=MOST_TAGS as u32)?)
        .map(|_| input.text("tag", LONGEST_TAG))
        .collect()
}

impl Stamp {
    pub(super) fn encode(self, out: &mut Writer) {
        out.u64(self.at);
        out.u32(self.origin);
    }

    pub(super) fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self { at: input.token()?.get(), origin: input.u32("origin", 0..=u32::MAX)? })
    }
}

pub struct Invalidation<'n> {
    pub(super) stamp: Stamp,
    pub soft: bool,
    /// 0 if there is no hold.
    pub hold_until: Millis,
    pub names: Vec<&'n [u8]>,
}

impl<'n> Invalidation<'n> {
    pub fn token(&self) -> Token {
        Token::after(self.stamp.at - 1, 0)
    }

    pub fn encode(&self, out: &mut Writer) {
        self.stamp.encode(out);
        out.u8(self.soft.into());
        out.i64(self.hold_until);
        encode_names(self.names.iter().copied(), out);
    }

    pub fn decode(input: &mut Reader<'n>) -> Result<Self> {
        Ok(Self {
            stamp: Stamp::decode(input)?,
            soft: input.flag("softness")?,
            hold_until: input.instant("hold")?,
            names: decode_names(input)?,
        })
    }
}
