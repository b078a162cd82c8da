//! Numbers as users type them, in arguments and settings. Errors name what is accepted.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::filter::MIN_ERROR_RATE;
use super::time::{LONGEST, Millis};
use crate::error::{Error, Quoted, Result};

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Most arguments are short runs of digits, which need neither a UTF-8 check nor a float.
#[inline]
fn digits(text: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    text.iter()
        .try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0')))
}

#[cold]
fn refuse(name: &str, accepted: impl Display, text: &[u8]) -> Error {
    Error::new(format_args!("{name} must be {accepted}, not {}", Quoted(text)))
}

#[inline]
pub fn integer(name: &str, text: &[u8], range: RangeInclusive<u64>) -> Result<u64> {
    digits(text).filter(|value| range.contains(value)).ok_or_else(|| {
        refuse(name, format_args!("an integer from {} to {}", range.start(), range.end()), text)
    })
}

#[inline]
fn to_millis(seconds: &[u8]) -> Option<Millis> {
    if let Some(whole) = digits(seconds) {
        return Millis::try_from(whole).ok()?.checked_mul(1000);
    }
    let seconds = parse::<f64>(seconds).filter(|&value| value == 0.0 || value >= 0.001)?;
    Some((seconds * 1000.0 + 0.5) as Millis)
}

#[inline]
pub fn seconds(name: &str, text: &[u8]) -> Result<Millis> {
    to_millis(text).filter(|millis| (1..=LONGEST).contains(millis)).ok_or_else(|| {
        refuse(name, format_args!("a duration in seconds, from 0.001 to {}", LONGEST / 1000), text)
    })
}

#[inline]
pub fn wait(text: &[u8]) -> Result<Millis> {
    to_millis(text)
        .filter(|&millis| millis <= 60_000)
        .ok_or_else(|| refuse("WAIT", "0, or a duration in seconds from 0.001 to 60", text))
}

pub fn percent(name: &str, text: &[u8]) -> Result<f64> {
    parse(text)
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or_else(|| refuse(name, "a percentage from 0 to 100", text))
}

pub fn error_rate(name: &str, text: &[u8]) -> Result<f64> {
    parse(text).filter(|value| (MIN_ERROR_RATE..1.0).contains(value)).ok_or_else(|| {
        refuse(name, format_args!("a number from {MIN_ERROR_RATE:e} to below 1"), text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_take_decimals_down_to_a_millisecond() {
        for (text, millis) in [("10", 10_000), ("0.001", 1), (".5", 500), ("1e3", 1_000_000)] {
            assert_eq!(seconds("x", text.as_bytes()), Ok(millis));
        }
        assert_eq!(seconds("x", b"1.005"), Ok(1005));
    }

    #[test]
    fn seconds_refuse_what_is_no_duration() {
        let bad = ["0", "-1", "0.0009", "nan", "inf", "1e300", "9999999999999999999", "", "1s"];
        for text in bad {
            assert!(seconds("x", text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_wait_may_be_zero() {
        assert_eq!(wait(b"0"), Ok(0));
        assert_eq!(wait(b"60"), Ok(60_000));
        assert!(wait(b"60.001").is_err());
    }
}
