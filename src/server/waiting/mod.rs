//! Clients that wait in the server.
//!
//! A waiter is its command's arguments. To serve it, the handler is run again, so a waiter and a
//! newcomer share one decision. Our own writes serve a key's waiters at once; one timer covers
//! deadlines, leases that run out, and, by polling, whatever other commands do to a key.
//!
//! The server's facilities would be simpler, but do not hold up. Blocking on keys misses `SET`
//! and `DEL`; its timeouts are coarse and can race a grant; and subscribing to keyspace events
//! makes Valkey's `MOVE` switch the caller's database.

mod handler;
mod serving;
mod waiters;

pub use serving::{dismiss_waiters, watch_timer};
pub use waiters::{waited_keys, waiters};
