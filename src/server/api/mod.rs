//! The API's wrappers: memory, strings, replies, contexts and the log.

#[macro_use]
pub mod functions;

#[cfg(not(any(test, fuzzing)))]
mod alloc;
mod called;
mod clock;
mod context;
mod exclusive;
mod guard;
mod prefetch;
mod reply;
mod string;
mod timer;
mod vitals;

pub use called::Called;
pub use clock::{command_clock, rough_clock, wall_clock};
pub use context::{Context, OK, Server, Startup, accepted, must};
pub use exclusive::Exclusive;
pub use guard::{c_string, contained, guarded, lock, log_panics, warn, warn_without_allocating};
pub use prefetch::{prefetch, prefetch_at};
pub use reply::{Postponed, Replies, Reply};
pub use string::{OwnedStr, Str};
