//! Walks a command's arguments. Options are matched against the command's declaration.

use crate::error::{Error, Quoted, Result};
use crate::model::number;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::server::{Arg, ArgKind, Call, Str};

pub const TOKEN: Arg = Arg::integer("token");
pub const WAIT: Arg = Arg::seconds().after("WAIT").optional();

/// An argument's bytes. Parsers that are generic over this run without a server too.
pub trait Word<'a>: Copy {
    fn bytes(self) -> &'a [u8];
}

impl<'a> Word<'a> for Str<'a> {
    #[inline]
    fn bytes(self) -> &'a [u8] {
        Str::bytes(self)
    }
}

impl<'a> Word<'a> for &'a [u8] {
    fn bytes(self) -> &'a [u8] {
        self
    }
}

pub struct Args<'a, W = Str<'a>> {
    declared: &'static [Arg],
    words: &'a [W],
    position: usize,
    /// A bit for each declared option that has been given.
    given: u32,
}

/// The alternatives of a declared argument: just itself, unless it is a choice between options.
#[inline]
fn choices(arg: &'static Arg) -> &'static [Arg] {
    match arg.kind {
        ArgKind::OneOf(choices) if arg.token.is_empty() => choices,
        _ => std::slice::from_ref(arg),
    }
}

fn tokens(args: impl IntoIterator<Item = &'static Arg>) -> Vec<&'static str> {
    let all = args.into_iter().flat_map(choices).map(|choice| choice.token);
    all.filter(|token| !token.is_empty()).collect()
}

impl<'a> Args<'a> {
    #[inline]
    pub fn of(call: &Call<'a>) -> Self {
        Self::new(call.command.args, call.args)
    }
}

impl<'a, W: Word<'a>> Args<'a, W> {
    /// `words` begins with the command's name.
    #[inline]
    pub fn new(declared: &'static [Arg], words: &'a [W]) -> Self {
        Self { declared, words, position: 1, given: 0 }
    }

    /// Where the next argument is in the command.
    pub fn position(&self) -> usize {
        self.position
    }

    #[inline]
    pub fn rest(&self) -> &'a [W] {
        self.words.get(self.position..).unwrap_or_default()
    }

    #[inline]
    pub fn next(&mut self, name: &str) -> Result<W> {
        let word = self.words.get(self.position).copied();
        self.position += 1;
        word.ok_or_else(|| {
            Error::new(format_args!("wrong number of arguments: {name} needs a value"))
        })
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [W]> {
        self.rest().get(..count).inspect(|_| self.position += count)
    }

    #[inline]
    pub fn seconds(&mut self, name: &str) -> Result<Millis> {
        number::seconds(name, self.next(name)?.bytes())
    }

    #[inline]
    pub fn wait(&mut self) -> Result<Millis> {
        number::wait(self.next("WAIT")?.bytes())
    }

    #[inline]
    pub fn integer(&mut self, name: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        number::integer(name, self.next(name)?.bytes(), range)
    }

    #[inline]
    pub fn token(&mut self) -> Result<Token> {
        self.integer("token", 1..=Token::MAX).map(|number| Token::after(number - 1, 0))
    }

    /// Whether the next argument is this word, in any letter case.
    pub fn next_is(&self, word: &str) -> bool {
        self.rest().first().is_some_and(|next| next.bytes().eq_ignore_ascii_case(word.as_bytes()))
    }

    /// Reads a trailing argument, if there is one.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (!self.rest().is_empty()).then(|| read(self)).transpose()
    }

    /// The next option's name, as declared, or `None` at the end.
    #[inline]
    pub fn option(&mut self) -> Result<Option<&'static str>> {
        let Some(word) = self.rest().first().map(|word| word.bytes()) else { return Ok(None) };
        self.position += 1;
        self.find_option(word).map(Some)
    }

    /// For a command without options, after its last argument.
    pub fn end(&mut self) -> Result<()> {
        self.option().map(|_| ())
    }

    fn find_option(&mut self, word: &[u8]) -> Result<&'static str> {
        for (index, arg) in self.declared.iter().enumerate() {
            for Arg { token, .. } in choices(arg) {
                if !word.is_empty() && word.eq_ignore_ascii_case(token.as_bytes()) {
                    if self.given & 1 << index != 0 {
                        return Err(repeated(arg));
                    }
                    self.given |= 1 << index;
                    return Ok(token);
                }
            }
        }
        Err(unknown(word, self.declared))
    }
}

#[cold]
fn repeated(arg: &'static Arg) -> Error {
    match tokens([arg]).as_slice() {
        [option] => Error::new(format_args!("{option} is given more than once")),
        options => Error::new(format_args!("give only one of {}, once", options.join(" and "))),
    }
}

#[cold]
fn unknown(word: &[u8], declared: &'static [Arg]) -> Error {
    let (word, options) = (Quoted(word), tokens(declared));
    match options.is_empty() {
        true => Error::new(format_args!("wrong number of arguments: {word} is one too many")),
        false => Error::new(format_args!("unknown option {word}; expected {}", options.join(", "))),
    }
}
