//! The module's settings, shown by `CONFIG GET cguard.*` and explained in redis.conf.example.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Result;
use crate::model::filter::MAX_EXPANSION;
use crate::model::number;
use crate::model::time::Millis;

pub static LEASE: Setting = Setting::seconds(c"lease", 10);
pub static LEASE_GRACE: Setting = Setting::seconds(c"lease-grace", 60);
pub static LOCK_TTL: Setting = Setting::seconds(c"lock-ttl", 10);
pub static BACKOFF: Setting = Setting::seconds(c"backoff", 1);
pub static RETRIES: Setting = Setting::new(c"retries", Unit::Count(0, u32::MAX as i64), 2);
pub static ABSENCE_SHARE: Setting = Setting::new(c"absence-share", Unit::Percent, 3f64.to_bits());
pub static ABSENCE_TTL: Setting = Setting::seconds(c"absence-ttl", 60);
pub static JITTER: Setting = Setting::new(c"jitter", Unit::Percent, 10f64.to_bits());
pub static TAG_MEMORY: Setting = Setting::new(c"tag-memory", Unit::Bytes, 8 << 20);
pub static REBUILD_LEASE: Setting = Setting::seconds(c"rebuild-lease", 60);
/// Two generations stay under the 512 MB that `MIGRATE` carries.
pub static FILTER_MAX_BYTES: Setting = Setting::new(c"filter-max-bytes", Unit::Bytes, 250 << 20);
pub static FILTER_ERROR_RATE: Setting =
    Setting::new(c"filter-error-rate", Unit::ErrorRate, 0.01f64.to_bits());
pub static FILTER_CAPACITY: Setting =
    Setting::new(c"filter-capacity", Unit::Count(1, i64::MAX), 100);
pub static FILTER_EXPANSION: Setting =
    Setting::new(c"filter-expansion", Unit::Count(0, MAX_EXPANSION as i64), 2);
pub static TRUST_LOADED_FILTERS: Setting = Setting::new(c"trust-loaded-filters", Unit::YesNo, 0);
pub static HEALTH_MAX_LOADS: Setting =
    Setting::new(c"health-max-loads", Unit::Count(1, i64::MAX), 1000);

pub static ALL: &[&Setting] = &[
    &LEASE,
    &LEASE_GRACE,
    &LOCK_TTL,
    &BACKOFF,
    &RETRIES,
    &ABSENCE_TTL,
    &ABSENCE_SHARE,
    &JITTER,
    &TAG_MEMORY,
    &REBUILD_LEASE,
    &FILTER_MAX_BYTES,
    &FILTER_ERROR_RATE,
    &FILTER_CAPACITY,
    &FILTER_EXPANSION,
    &TRUST_LOADED_FILTERS,
    &HEALTH_MAX_LOADS,
];

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Percent,
    ErrorRate,
    /// From and to, inclusive.
    Count(i64, i64),
    Bytes,
    YesNo,
}

pub struct Setting {
    pub name: &'static CStr,
    pub unit: Unit,
    /// Milliseconds, an integer, or the bits of a decimal, as `unit` says.
    value: AtomicU64,
}

impl Setting {
    const fn new(name: &'static CStr, unit: Unit, default: u64) -> Self {
        Self { name, unit, value: AtomicU64::new(default) }
    }

    const fn seconds(name: &'static CStr, default: u64) -> Self {
        Self::new(name, Unit::Seconds, default * 1000)
    }

    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }

    pub fn millis(&self) -> Millis {
        self.get() as Millis
    }

    pub fn decimal(&self) -> f64 {
        f64::from_bits(self.get())
    }

    /// For the units that take decimals, which the server's numeric settings cannot.
    pub fn text(&self) -> String {
        match self.unit {
            Unit::Seconds => (self.millis() as f64 / 1000.0).to_string(),
            _ => self.decimal().to_string(),
        }
    }

    pub fn set_text(&self, text: &[u8]) -> Result<()> {
        let name = "the value";
        self.set(match self.unit {
            Unit::Seconds => number::seconds(name, text)? as u64,
            Unit::Percent => number::percent(name, text)?.to_bits(),
            _ => number::error_rate(name, text)?.to_bits(),
        });
        Ok(())
    }
}
