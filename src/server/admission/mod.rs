//! The server's own checks, for what it does not check by itself: ACLs, slots, memory and writes.

mod acl;
mod keycheck;
mod probe;
mod room;

pub use acl::{READS, WRITES};
pub use keycheck::server_asks_for_keys;
pub use probe::{PROBE, is_probing};
pub use room::forget_memory_limit;
