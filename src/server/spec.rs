//! How a command is declared. One declaration gives its arity, its keys, `COMMAND DOCS` and the
//! options that its parser takes.

use std::ffi::CStr;

use super::{Call, Str};
use crate::error::Result;

pub struct Command {
    pub name: &'static CStr,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub role: Role,
    pub keys: Keys,
    pub args: &'static [Arg],
    /// Replies, waits, or returns an error having changed nothing.
    pub run: fn(&mut Call) -> Result<()>,
}

#[derive(Clone, Copy)]
pub enum Role {
    Read,
    /// A write that runs at `maxmemory` too, and checks for room only when it needs some.
    Write,
    /// A write that the server refuses at `maxmemory`.
    Store,
    Admin,
}

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    /// Writes, and tells nothing of what the key held.
    Write,
    ReadWrite,
}

pub type FindKeys = fn(&[Str], &mut dyn FnMut(usize, Access));

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    First(Access),
    Every(Access),
    /// As many as the first argument says, right after it. Cluster routing ignores such a key spec,
    /// and ACLs skip it if they cannot parse the count, so here too the command finds the keys.
    /// Where the server does not ask it, the handler must make the checks of `keycheck`.
    Counted(Access, FindKeys),
    /// The first argument, and one after each of these options. The server would mistake an item
    /// that is spelled like an option for one, so the command's own parser finds them, as above.
    Parsed(Access, &'static [(&'static str, Access)], FindKeys),
}

impl Keys {
    #[inline]
    pub(super) fn finder(self) -> Option<FindKeys> {
        match self {
            Self::None | Self::First(_) | Self::Every(_) => None,
            Self::Counted(_, find) | Self::Parsed(.., find) => Some(find),
        }
    }
}

#[derive(Clone, Copy)]
pub enum ArgKind {
    /// With the position of its declaration in `Keys`.
    Key(u8),
    Text,
    Integer,
    Decimal,
    Flag,
    OneOf(&'static [Arg]),
    Block(&'static [Arg]),
}

#[derive(Clone, Copy)]
pub struct Arg {
    pub name: &'static str,
    pub kind: ArgKind,
    /// The word that introduces it; empty for a positional argument.
    pub token: &'static str,
    pub optional: bool,
    pub multiple: bool,
}

impl Arg {
    pub const KEY: Self = Self::new("key", ArgKind::Key(0));

    pub const fn new(name: &'static str, kind: ArgKind) -> Self {
        Self { name, kind, token: "", optional: false, multiple: false }
    }

    pub const fn text(name: &'static str) -> Self {
        Self::new(name, ArgKind::Text)
    }

    pub const fn integer(name: &'static str) -> Self {
        Self::new(name, ArgKind::Integer)
    }

    pub const fn seconds() -> Self {
        Self::new("seconds", ArgKind::Decimal)
    }

    pub const fn flag(name: &'static str, token: &'static str) -> Self {
        Self::new(name, ArgKind::Flag).after(token)
    }

    pub const fn after(self, token: &'static str) -> Self {
        Self { token, ..self }
    }

    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub const fn multiple(self) -> Self {
        Self { multiple: true, ..self }
    }

    /// The fewest words that it takes when it is given.
    fn words(&self) -> usize {
        usize::from(!self.token.is_empty())
            + match self.kind {
                ArgKind::Flag => 0,
                ArgKind::OneOf(choices) => choices.iter().map(Self::words).min().unwrap_or(0),
                ArgKind::Block(parts) => parts.iter().map(Self::words).sum(),
                _ => 1,
            }
    }
}

impl Command {
    /// As the server counts it: with the name, and negative for "at least".
    pub(super) fn arity(&self) -> i32 {
        let required = self.args.iter().filter(|arg| !arg.optional).map(Arg::words);
        let fewest = 1 + required.sum::<usize>() as i32;
        if self.args.iter().any(|arg| arg.optional || arg.multiple) { -fewest } else { fewest }
    }

    pub(super) fn can_wait(&self) -> bool {
        self.args.iter().any(|arg| arg.token == "WAIT")
    }
}
