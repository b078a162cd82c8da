//! The native commands that a rule acts on, and as much of their syntax as it must understand.
//!
//! Whatever is not understood here is left as it is, for the server to carry out or refuse.

use std::ffi::CStr;

use crate::model::jitter::Jitter;
use crate::model::time::{LONGEST, Millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Native {
    Get,
    Mget,
    Set,
    Setex,
    Psetex,
    Setnx,
    Mset,
    Del,
    Unlink,
    Exists,
}

impl Native {
    pub const ALL: [Self; 10] = [
        Self::Get,
        Self::Mget,
        Self::Set,
        Self::Setex,
        Self::Psetex,
        Self::Setnx,
        Self::Mset,
        Self::Del,
        Self::Unlink,
        Self::Exists,
    ];

    pub const fn name(self) -> &'static CStr {
        [
            c"get", c"mget", c"set", c"setex", c"psetex", c"setnx", c"mset", c"del", c"unlink",
            c"exists",
        ][self as usize]
    }

    /// The name of the module's command that it becomes.
    pub const fn stand_in(self) -> &'static CStr {
        [
            c"cguard._get",
            c"cguard._mget",
            c"cguard._set",
            c"cguard._setex",
            c"cguard._psetex",
            c"cguard._setnx",
            c"cguard._mset",
            c"cguard._del",
            c"cguard._unlink",
            c"cguard._exists",
        ][self as usize]
    }

    /// Its stand-in has the same, so that a user who is given categories needs nothing more.
    pub fn acl_categories(self) -> &'static str {
        match self {
            Self::Get | Self::Mget => "read string fast",
            Self::Set | Self::Setex | Self::Psetex | Self::Mset => "write string slow",
            Self::Setnx => "write string fast",
            Self::Del => "write keyspace slow",
            Self::Unlink => "write keyspace fast",
            Self::Exists => "read keyspace fast",
        }
    }

    #[inline(always)]
    pub fn named(word: &[u8]) -> Option<Self> {
        // Every command of every client comes here, and most are ruled out by their length.
        let among =
            |natives: &[Self]| natives.iter().copied().find(|it| is(word, it.name().to_bytes()));
        match word.len() {
            3 => among(&[Self::Get, Self::Set, Self::Del]),
            4 => among(&[Self::Mget, Self::Mset]),
            5 => among(&[Self::Setex, Self::Setnx]),
            6 => among(&[Self::Psetex, Self::Unlink, Self::Exists]),
            _ => None,
        }
    }

    /// The module runs these itself, and forwards the others.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::Mget | Self::Exists)
    }

    /// The fewest words that it takes, with its name.
    pub const fn fewest_words(self) -> usize {
        match self {
            Self::Get | Self::Mget | Self::Del | Self::Unlink | Self::Exists => 2,
            Self::Set | Self::Setnx | Self::Mset => 3,
            Self::Setex | Self::Psetex => 4,
        }
    }

    /// Whether it takes this many words, with its name.
    #[inline]
    pub fn takes(self, count: usize) -> bool {
        match self {
            Self::Mget | Self::Set | Self::Del | Self::Unlink | Self::Exists => {
                count >= self.fewest_words()
            }
            Self::Mset => count >= 3 && count % 2 == 1,
            _ => count == self.fewest_words(),
        }
    }

    /// Where its keys are, among `count` words.
    #[inline]
    pub fn key_positions(self, count: usize) -> impl Iterator<Item = usize> {
        match self {
            Self::Mget | Self::Del | Self::Unlink | Self::Exists => (1..count).step_by(1),
            Self::Mset => (1..count).step_by(2),
            _ => (1..2).step_by(1),
        }
    }
}

/// Whether `word` is `letters`, which are lower case, in any case.
#[inline(always)]
pub fn is(word: &[u8], letters: impl AsRef<[u8]>) -> bool {
    let letters = letters.as_ref();
    word.len() == letters.len() && word.iter().zip(letters).all(|(a, b)| a | 0x20 == *b)
}

/// A positive integer, in the only form that the server takes.
#[inline]
fn positive(word: &[u8]) -> Option<i64> {
    if !(1..=15).contains(&word.len()) || word[0] == b'0' {
        return None;
    }
    word.iter()
        .try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TtlForm {
    /// `SETEX`, which has no finer unit.
    Seconds,
    /// `PSETEX`, or `PX`.
    Millis,
    /// `EX`. It becomes `PX` when it is changed, as does the next.
    Ex,
    /// `EXAT` or `PXAT`: a moment that the caller has chosen.
    Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ttl {
    /// Of the number, among the command's words.
    pub position: usize,
    pub form: TtlForm,
    pub millis: Millis,
}

impl Ttl {
    #[inline]
    pub fn jittered(self, percent: f64, random: u64) -> Self {
        let jitter = Jitter::Shorter(percent);
        let millis = match self.form {
            TtlForm::Seconds => 1000 * jitter.apply(self.millis / 1000, random),
            TtlForm::Millis | TtlForm::Ex => jitter.apply(self.millis, random),
            TtlForm::Instant => self.millis,
        };
        Self { millis, ..self }
    }

    /// The number to put at `position`.
    pub fn number(self) -> i64 {
        if self.form == TtlForm::Seconds { self.millis / 1000 } else { self.millis }
    }

    /// Whether the word before the number must become `PX`.
    pub fn needs_px(self) -> bool {
        matches!(self.form, TtlForm::Ex | TtlForm::Instant)
    }
}

/// What a command that stores a string asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Write {
    pub ttl: Option<Ttl>,
    pub nx: bool,
    pub xx: bool,
    /// It replies with the old value.
    pub get: bool,
}

impl Write {
    /// `word` gives each of the command's `count` words, which `native` must take.
    #[inline]
    pub fn parse<'a>(
        native: Native,
        count: usize,
        word: impl Fn(usize) -> &'a [u8],
        now: impl Fn() -> Millis,
    ) -> Self {
        let ttl = |position, form, unit: Millis| {
            let start = if form == TtlForm::Instant { now() } else { 0 };
            let millis = positive(word(position))? * unit - start;
            (1..=LONGEST).contains(&millis).then_some(Ttl { position, form, millis })
        };
        let mut write = Self::default();
        match native {
            Native::Setex => write.ttl = ttl(2, TtlForm::Seconds, 1000),
            Native::Psetex => write.ttl = ttl(2, TtlForm::Millis, 1),
            Native::Setnx => write.nx = true,
            Native::Set => {
                let (mut positions, mut has_ttl) = (3..count, false);
                while let Some(position) = positions.next() {
                    let option = word(position);
                    let units = [
                        ("ex", TtlForm::Ex, 1000),
                        ("px", TtlForm::Millis, 1),
                        ("exat", TtlForm::Instant, 1000),
                        ("pxat", TtlForm::Instant, 1),
                    ];
                    if let Some((_, form, unit)) = units.into_iter().find(|it| is(option, it.0)) {
                        // The server takes a TTL twice, but only in the same unit.
                        let repeated = std::mem::replace(&mut has_ttl, true);
                        write.ttl = positions
                            .next()
                            .filter(|_| !repeated)
                            .and_then(|at| ttl(at, form, unit));
                    } else if is(option, "nx") {
                        write.nx = true;
                    } else if is(option, "xx") {
                        write.xx = true;
                    } else if is(option, "get") {
                        write.get = true;
                    } else if !is(option, "keepttl") {
                        return Self::default();
                    }
                }
            }
            _ => {}
        }
        write
    }

    /// Whether the value was stored, given whether the reply was nil or 0.
    pub fn was_stored(self, empty_reply: bool) -> bool {
        match self {
            Self { get: true, nx: true, .. } => empty_reply,
            Self { get: true, xx: false, .. } => true,
            _ => !empty_reply,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Write {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        Write::parse(Native::named(words[0]).unwrap(), words.len(), |at| words[at], || 5000)
    }

    #[test]
    fn each_form_of_ttl_is_found() {
        for (line, position, millis) in [
            ("SETEX k 7 v", 2, 7000),
            ("psetex k 7 v", 2, 7),
            ("SET k ex Ex 7", 4, 7000),
            ("SET k v NX GET PX 7", 6, 7),
            ("SET k v EXAT 7", 4, 2000),
            ("SET k v PXAT 5007", 4, 7),
        ] {
            assert_eq!(
                parse(line).ttl.map(|ttl| (ttl.position, ttl.millis)),
                Some((position, millis))
            );
        }
    }

    #[test]
    fn what_the_server_would_refuse_or_read_otherwise_has_no_ttl() {
        let numbers = ["0", "-7", "+7", "07", "7.0", "", "9223372036854775807", "99999999999999"];
        let options = ["EX", "EX 7 EX 7", "EX 7 EX 7 EX 7", "EX 7 IFEQ x", "PXAT 7", "KEEPTTL"];
        let lines = numbers.map(|it| format!("SETEX k {it} v")).into_iter();
        for line in lines.chain(options.map(|it| format!("SET k v {it}"))) {
            assert_eq!(parse(&line).ttl, None, "{line}");
        }
    }

    #[test]
    fn jitter_only_shortens_and_keeps_to_the_unit() {
        let reach = |line| {
            [0, u64::MAX].map(|random| parse(line).ttl.unwrap().jittered(10.0, random).number())
        };
        assert_eq!(reach("SETEX k 100 v"), [90, 100]);
        assert_eq!(reach("SETEX k 9 v"), [9, 9]);
        assert_eq!(reach("SET k v EX 9"), [8100, 9000]);
        assert_eq!(reach("SET k v EXAT 105"), [100_000; 2]);
    }
}
