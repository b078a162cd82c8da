//! cguard: a Redis module that keeps a cache's failures away from the database behind it.
//!
//! Imports run one way: `commands` -> `server` -> `model`. Only `server` may be unsafe.

#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
mod commands;
mod config;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod model;
#[allow(unsafe_code)]
mod server;
mod stats;

use error::Result;
use model::entry::Entry;
use model::filter::Filter;
use model::permits::Permits;
use model::window::Window;
use server::Startup;

server::entry_point!(start);

fn start(server: &Startup) -> Result<()> {
    // First, so that a bad setting fails the load before anything else is registered.
    server.register_text_setting(&commands::protect::SETTING)?;
    server.register_settings(config::ALL)?;
    server.register_type::<Entry>()?;
    server.register_type::<Filter>()?;
    server.register_type::<Window>()?;
    server.register_type::<Permits>()?;
    server.register_commands(commands::TABLE)?;
    server.register_info(commands::info)?;
    server.subscribe(commands::tick)?;
    server.finish(commands::protect::begin)
}
