//! Keys and the values in them: reading, writing, replicating and saving.

pub mod census;
mod closed;
mod datatype;
mod key;
mod packed;
mod scan;
mod shared;
mod tags;
pub mod trust;
mod types;
mod write;

pub use closed::APPLY;
pub use key::{Found, Held, Key};
pub use packed::{Bytes, Packed};
pub use scan::Cursor;
pub use shared::free_orphans;
pub use tags::{TOKENS, try_with_tags, with_tags};
pub use types::{filters_in_memory, valueless_entries};
pub use write::WriteKey;
