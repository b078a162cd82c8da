//! Judges a minute of a server's life. Each finding comes with its figure and what to do.

mod check;
mod checks;
mod facts;
mod protection;

use std::fmt;

use check::{Check, Status};
pub use facts::{Facts, SLOW_MS, Traffic, WINDOW_SECONDS};
pub use protection::Protection;
use serde_json::{Value, json};

pub struct Report(Vec<(&'static str, Check)>);

impl Report {
    pub fn new(facts: &Facts) -> Self {
        Self(checks::all(facts))
    }

    fn status(&self) -> Status {
        self.0.iter().map(|(_, check)| check.status).max().unwrap_or(Status::Ok)
    }

    pub fn json(&self) -> Value {
        let checks = self.0.iter().map(|(name, check)| {
            json!({
                "name": name,
                "status": check.status.name(),
                "value": check.value,
                "summary": check.summary,
                "advice": check.advice(),
            })
        });
        json!({
            "status": self.status().name(),
            "window_seconds": WINDOW_SECONDS,
            "checks": checks.collect::<Value>(),
        })
    }

    /// Lines rather than one text, which redis-cli would print with its line ends escaped.
    pub fn lines(&self) -> Vec<String> {
        let row =
            |status: &str, name: &str, text: fmt::Arguments| format!("{status:8} {name:15} {text}");
        let window = format_args!("over the last {WINDOW_SECONDS} s");
        let mut lines = vec![row(self.status().name(), "overall", window)];
        for (name, check) in &self.0 {
            lines.push(row(check.status.name(), name, format_args!("{}", check.summary)));
            lines.extend(check.advice().map(|advice| row("", "", format_args!("-> {advice}"))));
        }
        lines
    }
}
