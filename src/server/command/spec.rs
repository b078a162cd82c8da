//! How a command is declared. One declaration gives its arity, its keys, `COMMAND DOCS` and the
//! options that its parser takes.

use crate::server::api::Str;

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
    /// Tells only whether the key exists.
    Presence,
    Read,
    /// Writes, and tells nothing of what the key held.
    Write,
    ReadWrite,
}

/// The options that name a key.
pub type FurtherKeys = &'static [(&'static str, Access)];
pub type FindKeys = fn(&[Str], &mut dyn FnMut(usize, Access));

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    First(Access),
    Every(Access),
    /// Every other argument, from the first.
    Pairs(Access),
    /// As many as the first argument says, right after it. Cluster routing ignores such a key spec,
    /// and ACLs skip it if they cannot parse the count, so here too the command finds the keys.
    /// Where the server does not ask it, the handler must make the checks of `keycheck`.
    Counted(Access, FurtherKeys, FindKeys),
    /// The first argument, and one after each of these options. The server would mistake an item
    /// that is spelled like an option for one, so the command's own parser finds them, as above.
    Parsed(Access, FurtherKeys, FindKeys),
    /// None, but names that ACLs take for keys to be written. The handler calls `check_names`.
    Names,
}

impl Keys {
    #[inline]
    pub(in crate::server) fn finder(self) -> Option<FindKeys> {
        match self {
            Self::None | Self::First(_) | Self::Every(_) | Self::Pairs(_) | Self::Names => None,
            Self::Counted(.., find) | Self::Parsed(.., find) => Some(find),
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

    /// Its alternatives: just itself, unless it is a choice between options.
    pub const fn choices(&self) -> &[Self] {
        match self.kind {
            ArgKind::OneOf(choices) if self.token.is_empty() => choices,
            _ => std::slice::from_ref(self),
        }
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

/// A command's arguments, and which of them each option of its parser belongs to.
pub struct Syntax {
    pub args: &'static [Arg],
    /// For each option, its argument's position in `args`.
    positions: [Option<u8>; 16],
}

impl Syntax {
    /// For a command without options.
    pub const fn plain(args: &'static [Arg]) -> Self {
        Self::new(args, &[])
    }

    /// `options` are the words that the command's parser knows. Declaring another does not compile.
    pub const fn new(args: &'static [Arg], options: &[&str]) -> Self {
        let (mut positions, mut position) = ([None; 16], 0);
        while position < args.len() {
            let mut choices = args[position].choices();
            while let [choice, rest @ ..] = choices {
                if !choice.token.is_empty() {
                    let mut option = 0;
                    while !options[option].eq_ignore_ascii_case(choice.token) {
                        option += 1;
                        assert!(option < options.len(), "an option is declared, but not parsed");
                    }
                    positions[option] = Some(position as u8);
                }
                choices = rest;
            }
            position += 1;
        }
        Self { args, positions }
    }

    /// `None` if this command does not take the option.
    #[inline]
    pub fn position(&self, option: usize) -> Option<usize> {
        self.positions[option].map(usize::from)
    }

    /// As the server counts it: with the name, and negative for "at least".
    pub(in crate::server) fn arity(&self) -> i32 {
        let required = self.args.iter().filter(|arg| !arg.optional).map(Arg::words);
        let fewest = 1 + required.sum::<usize>() as i32;
        if self.args.iter().any(|arg| arg.optional || arg.multiple) { -fewest } else { fewest }
    }

    pub(in crate::server) fn can_wait(&self) -> bool {
        self.args.iter().any(|arg| arg.token == "WAIT")
    }
}
