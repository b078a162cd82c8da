//! Stored bytes: little-endian fields after a version byte. docs/format.md has every layout.

use std::fmt::Display;
use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::time::{Millis, NEVER};
use super::token::Token;
use crate::error::{Error, Result};

pub const FORMAT_VERSION: u8 = 2;

#[cold]
pub fn corrupt(what: impl Display) -> Error {
    Error::new(format_args!("stored data is corrupt: {what}"))
}

pub fn check_version(version: u32) -> Result<()> {
    match version {
        0 => Err(corrupt("format version 0")),
        _ if version > FORMAT_VERSION.into() => Err(Error::new(format_args!(
            "stored data has format version {version}, from a newer cguard; \
             this one reads up to {FORMAT_VERSION}, so upgrade it"
        ))),
        _ => Ok(()),
    }
}

/// Covers all the strings of a stored value. The server's own checksum is optional, and it reads
/// a payload that is a byte or two short as if its trailer were data.
#[derive(Default)]
pub struct Checksum(u64);

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    pub fn bytes(&self) -> [u8; 8] {
        self.0.to_le_bytes()
    }
}

pub struct Writer(Vec<u8>);

impl Writer {
    pub fn new() -> Self {
        let mut bytes = Vec::with_capacity(192);
        bytes.push(FORMAT_VERSION);
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub fn u8(&mut self, value: u8) {
        self.0.push(value);
    }

    pub fn u32(&mut self, value: u32) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn u64(&mut self, value: u64) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn i64(&mut self, value: i64) {
        self.u64(value as u64);
    }

    pub fn text(&mut self, text: &[u8]) {
        self.u32(text.len() as u32);
        self.0.extend_from_slice(text);
    }

    pub fn optional<T>(&mut self, value: Option<&T>, encode: impl FnOnce(&T, &mut Self)) {
        self.u8(value.is_some().into());
        if let Some(value) = value {
            encode(value, self);
        }
    }
}

/// Each field is read with the range it must lie in, so none goes unchecked.
pub struct Reader<'a> {
    rest: &'a [u8],
    /// The format that the bytes were written in.
    pub version: u8,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Self { rest: bytes, version: 0 };
        reader.version = reader.u8("version", 0..=u8::MAX)?;
        check_version(reader.version.into())?;
        Ok(reader)
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Decodes what must be the end of the input.
    pub fn last<T>(mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = decode(&mut self)?;
        if self.is_empty() { Ok(value) } else { Err(corrupt("bytes after the last field")) }
    }

    fn field<const N: usize, T: PartialOrd>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
        from_bytes: fn([u8; N]) -> T,
    ) -> Result<T> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or_else(|| corrupt(format_args!("{name} is cut off")))?;
        self.rest = rest;
        Some(from_bytes(*bytes))
            .filter(|value| range.contains(value))
            .ok_or_else(|| corrupt(format_args!("{name} is out of range")))
    }

    pub fn u8(&mut self, name: &str, range: RangeInclusive<u8>) -> Result<u8> {
        self.field(name, range, u8::from_le_bytes)
    }

    pub fn u32(&mut self, name: &str, range: RangeInclusive<u32>) -> Result<u32> {
        self.field(name, range, u32::from_le_bytes)
    }

    pub fn u64(&mut self, name: &str, range: RangeInclusive<u64>) -> Result<u64> {
        self.field(name, range, u64::from_le_bytes)
    }

    pub fn i64(&mut self, name: &str, range: RangeInclusive<i64>) -> Result<i64> {
        self.field(name, range, i64::from_le_bytes)
    }

    pub fn f64(&mut self, name: &str, range: RangeInclusive<f64>) -> Result<f64> {
        self.field(name, range, f64::from_le_bytes)
    }

    pub fn instant(&mut self, name: &str) -> Result<Millis> {
        self.i64(name, 0..=NEVER)
    }

    pub fn token(&mut self) -> Result<Token> {
        Token::new(self.u64("token", 0..=u64::MAX)?).ok_or_else(|| corrupt("token is out of range"))
    }

    pub fn text(&mut self, name: &str, longest: usize) -> Result<&'a [u8]> {
        let len = self.u32(name, 0..=longest as u32)? as usize;
        self.rest.split_off(..len).ok_or_else(|| corrupt(format_args!("{name} is cut off")))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.u8(name, 0..=1)? == 1)
    }

    /// One of `all`, stored as its position.
    pub fn choice<T: Copy>(&mut self, name: &str, all: &[T]) -> Result<T> {
        Ok(all[usize::from(self.u8(name, 0..=all.len() as u8 - 1)?)])
    }

    pub fn optional<T>(
        &mut self,
        name: &str,
        decode: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.flag(name)?.then(|| decode(self)).transpose()
    }
}
