//! Keys and the values in them: reading, writing, replicating and saving.

pub mod census;
mod closed;
mod datatype;
mod key;
mod packed;
mod shared;
pub mod trust;
mod types;
mod write;

pub use closed::APPLY;
pub use key::{Found, Held, Key};
pub use packed::{Bytes, Packed};
pub use shared::free_orphans;
pub use types::{filters_in_memory, valueless_entries};
pub use write::WriteKey;

use crate::model::token::Tokens;

pub static TOKENS: Tokens = Tokens::new();
