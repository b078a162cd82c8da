//! The result of one check.

use std::fmt::Display;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Ok,
    Warn,
    Critical,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["ok", "warn", "critical"][self as usize]
    }

    pub fn warn_if(bad: bool) -> Self {
        if bad { Self::Warn } else { Self::Ok }
    }

    pub fn by_share(share: f64, warn: f64, critical: f64) -> Self {
        if share >= critical { Self::Critical } else { Self::warn_if(share >= warn) }
    }
}

pub struct Check {
    pub status: Status,
    pub value: Option<f64>,
    pub summary: String,
    pub advice: &'static str,
}

impl Check {
    pub fn new(status: Status, value: f64, summary: String, advice: &'static str) -> Self {
        Self { status, value: Some(value), summary, advice }
    }

    pub fn unmeasured(summary: impl Display) -> Self {
        Self { status: Status::Ok, value: None, summary: summary.to_string(), advice: "" }
    }

    pub fn advice(&self) -> Option<&str> {
        (self.status != Status::Ok).then_some(self.advice)
    }
}
