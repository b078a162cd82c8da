//! A thin, safe layer over the module API. It makes no cache decisions.
//!
//! It calls the API's C functions itself: the `redis-module` crate's wrappers allocate on every
//! call, and panic on NUL bytes and on key types that they do not know.
//!
//! Every `unsafe` here rests on the API's own contract: the server runs commands, timers and events
//! one at a time, and a context or argument is valid until the callback that got it returns.
//!
//! Each folder imports only from those above it in this list.

#[macro_use]
mod api;

mod storage;

mod command;

mod admission;

mod intercept;

mod waiting;

mod lifecycle;

pub use admission::{PROBE, is_probing};
pub use api::{
    Exclusive, OwnedStr, Reply, Server, Startup, Str, command_clock, lock, prefetch, warn,
};
pub use command::{Access, Arg, ArgKind, Call, Command, FurtherKeys, Keys, Role, Syntax};
pub use intercept::{
    Forwarded, Incoming, Interceptor, User, Word, set_interceptor, with_own_server,
};
pub use lifecycle::{Declared, Info, Registered, TextSetting, on_load};
pub(crate) use lifecycle::{command_table, entry_point};
pub use storage::{
    APPLY, Bytes, Cursor, Found, Held, Key, Packed, WriteKey, census, filters_in_memory,
    try_with_tags, valueless_entries, with_tags,
};
pub use waiting::{waited_keys, waiters};
