//! A command, and one run of its handler.

use std::ffi::CStr;

use super::spec::{Keys, Role, Syntax};
use crate::error::Result;
use crate::model::time::{Micros, Millis};
use crate::model::token::Token;
use crate::model::turn::Turn;
use crate::server::api::{Reply, Server, Str};
use crate::server::storage::TOKENS;

pub struct Command {
    pub name: &'static CStr,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub role: Role,
    pub keys: Keys,
    pub syntax: Syntax,
    /// Replies, waits, or returns an error having changed nothing.
    pub run: fn(&mut Call) -> Result<()>,
}

impl Command {
    pub const fn is_internal(&self) -> bool {
        self.name.to_bytes()["cguard.".len()] == b'_'
    }
}

/// A waiter's handler is run again, with a new `Call`, until it replies.
pub struct Call<'a, 's> {
    pub command: &'static Command,
    /// With the command's name first.
    pub args: &'a [Str<'a>],
    pub server: &'a mut Server<'s>,
    pub reply: Reply<'a>,
    pub micros: Micros,
    pub(in crate::server) turn: Turn,
}

impl Call<'_, '_> {
    #[inline]
    pub fn now(&self) -> Millis {
        self.micros / 1000
    }

    #[inline]
    pub fn is_waiter(&self) -> bool {
        self.turn != Turn::Newcomer
    }

    pub fn new_token(&self) -> Token {
        TOKENS.next(self.micros)
    }
}
