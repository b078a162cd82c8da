//! Loading the module, telling the server what it offers, and hearing of the server's events.

mod describe;
mod events;
mod info;
mod register;
mod settings;
mod startup;
mod text_setting;

pub use info::Info;
pub(crate) use register::command_table;
pub use register::{Declared, Registered};
pub(crate) use startup::entry_point;
pub use startup::on_load;
pub use text_setting::TextSetting;
