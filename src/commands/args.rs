//! Walks a command's arguments. Options are matched against the command's declaration.

use crate::error::{Error, Quoted, Result};
use crate::model::number;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::server::{Arg, Call, Str, Syntax};

pub const TOKEN: Arg = Arg::integer("token");
pub const WAIT: Arg = Arg::seconds().after("WAIT").optional();

/// The options that one parser knows. `options!` makes such an enum.
pub trait Options: Copy {
    /// The option that is spelled so, and its number.
    fn find(word: &[u8]) -> Option<(Self, usize)>;
}

/// Declares an enum whose variants are named as their options are, letter case aside. A command
/// that declares an option with no variant does not compile, and nor does a `match` that omits one.
macro_rules! options {
    ($visibility:vis $name:ident: $($option:ident),+) => {
        #[derive(Clone, Copy)]
        $visibility enum $name { $($option),+ }

        impl $name {
            $visibility const fn syntax(args: &'static [$crate::server::Arg]) -> $crate::server::Syntax {
                $crate::server::Syntax::new(args, &[$(stringify!($option)),+])
            }
        }

        impl $crate::commands::args::Options for $name {
            #[inline]
            fn find(word: &[u8]) -> Option<(Self, usize)> {
                $(if word.eq_ignore_ascii_case(stringify!($option).as_bytes()) {
                    return Some((Self::$option, Self::$option as usize));
                })+
                None
            }
        }
    };
}
pub(super) use options;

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
    syntax: &'static Syntax,
    words: &'a [W],
    position: usize,
    /// A bit for each declared option that has been given.
    given: u32,
}

fn tokens(args: impl IntoIterator<Item = &'static Arg>) -> Vec<&'static str> {
    let all = args.into_iter().flat_map(Arg::choices).map(|choice| choice.token);
    all.filter(|token| !token.is_empty()).collect()
}

impl<'a> Args<'a> {
    #[inline]
    pub fn of(call: &Call<'a, '_>) -> Self {
        Self::new(&call.command.syntax, call.args)
    }
}

impl<'a, W: Word<'a>> Args<'a, W> {
    /// `words` begins with the command's name.
    #[inline]
    pub fn new(syntax: &'static Syntax, words: &'a [W]) -> Self {
        Self { syntax, words, position: 1, given: 0 }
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

    /// Reads a count, and takes that many arguments. `name` is the count's, such as `numkeys`.
    pub fn counted(&mut self, name: &str, most: u64) -> Result<&'a [W]> {
        // The server cannot parse such a count, and then checks no key against the ACL.
        if self.rest().first().is_some_and(|count| matches!(count.bytes(), [b'0', _, ..])) {
            return Err(Error::new(format_args!("{name} must have no leading zero")));
        }
        let count = self.integer(name, 1..=most)? as usize;
        let what = name.trim_start_matches("num");
        self.take(count)
            .ok_or_else(|| Error::new(format_args!("{name} is more than the {what} given")))
    }

    /// The next option, or `None` at the end.
    #[inline]
    pub fn option<O: Options>(&mut self) -> Result<Option<O>> {
        let Some(word) = self.rest().first().map(|word| word.bytes()) else { return Ok(None) };
        let found =
            O::find(word).and_then(|(it, number)| Some((it, self.syntax.position(number)?)));
        let (option, declared) = found.ok_or_else(|| unknown(word, self.syntax.args))?;
        if self.given & 1 << declared != 0 {
            return Err(repeated(&self.syntax.args[declared]));
        }
        self.given |= 1 << declared;
        self.position += 1;
        Ok(Some(option))
    }

    /// For a command without options, after its last argument.
    pub fn end(&self) -> Result<()> {
        self.rest().first().map_or(Ok(()), |word| Err(unknown(word.bytes(), self.syntax.args)))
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
