//! Standing in for native commands: seeing them before they run, and running them for their caller.

mod filter;
mod forward;
mod own;
mod users;

pub use filter::{Incoming, Interceptor, Word, set_interceptor};
pub use forward::Forwarded;
pub use own::with_own_server;
pub use users::User;
