//! Errors as clients see them: one line that starts with its code.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub fn new(message: impl Display) -> Self {
        Self::coded(format_args!("ERR {message}"))
    }

    #[cold]
    pub fn oom(message: impl Display) -> Self {
        Self::coded(format_args!("OOM {message}"))
    }

    #[cold]
    pub fn wrong_type() -> Self {
        Self::coded("WRONGTYPE Operation against a key holding the wrong kind of value")
    }

    #[cold]
    pub fn no_memory(bytes: usize) -> Self {
        Self::oom(format_args!("the server could not allocate {bytes} bytes"))
    }

    #[cold]
    pub fn internal_command() -> Self {
        Self::new("this command is internal to cguard, and refuses clients")
    }

    /// For a line that has its code already.
    #[cold]
    pub fn coded(line: impl Display) -> Self {
        Self(line.to_string().into())
    }

    pub fn is_oom(&self) -> bool {
        self.0.starts_with("OOM")
    }

    pub fn line(&self) -> &str {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A user's bytes, made short and printable for an error, a log line or a report.
pub struct Quoted<'a>(pub &'a [u8]);

impl Quoted<'_> {
    pub const LONGEST: usize = 80;
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An escaped byte takes up to four characters, so fewer of those are shown.
        let mut width = 0;
        let fits = |byte: &&u8| {
            width += byte.escape_ascii().len();
            width <= 2 * Self::LONGEST
        };
        let shown = &self.0[..self.0.iter().take(Self::LONGEST).take_while(fits).count()];
        let cut = if shown.len() < self.0.len() { "..." } else { "" };
        write!(f, "'{}{cut}'", shown.escape_ascii())
    }
}
