//! Units of time. An instant counts from the Unix epoch.

pub type Millis = i64;
pub type Micros = i64;

/// A hundred years: sums of a few durations stay far from overflow.
pub const LONGEST: Millis = 100 * 365 * 24 * 3600 * 1000;

/// Later than any real instant, yet safe to add to and to turn into microseconds.
pub const NEVER: Millis = 1 << 50;
