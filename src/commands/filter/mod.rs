//! The `CGUARD.BF.*` commands, but for the gate's.

pub mod add;
pub mod create;
mod effects;
pub mod info;
pub mod lookup;
pub mod rebuild;
pub mod replay;
