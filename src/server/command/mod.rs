//! What a command is: its declaration, and one run of its handler.

mod call;
mod spec;

pub use call::{Call, Command};
pub use spec::{Access, Arg, ArgKind, FurtherKeys, Keys, Role, Syntax};
