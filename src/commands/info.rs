//! `INFO cguard`.

use std::ffi::CString;

use crate::model::verdict::Verdict;
use crate::server::{self, Info};
use crate::stats;

pub fn info(info: &Info) {
    let field = |name: String, value| info.field(&CString::new(name).unwrap_or_default(), value);
    Verdict::ALL
        .into_iter()
        .for_each(|verdict| field(verdict.name().into(), stats::verdict(verdict).get()));
    stats::NAMED.iter().for_each(|(name, counter)| info.field(name, counter.get()));
    stats::load_histogram().for_each(|(bound, loads)| field(format!("load_ms_le_{bound}"), loads));
    info.field(c"waiters", server::waiters());
    info.field(c"waited_keys", server::waited_keys());
    info.field(c"valueless_entries", server::valueless_entries());
    let tags = server::try_with_tags(|tables| {
        [tables.count(), tables.bytes, tables.recent_bytes, tables.sweep.is_due().into()]
    });
    for (name, value) in [c"tags", c"tag_bytes", c"tag_recent_bytes", c"tag_sweep"]
        .into_iter()
        .zip(tags.unwrap_or_default())
    {
        info.field(name, value as u64);
    }
    info.field(c"filters", server::filters_in_memory());
}
