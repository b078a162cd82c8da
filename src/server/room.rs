//! Whether `maxmemory` leaves room for a large allocation.

use redis_module::raw;

use super::Server;
use super::guard::c_string;
use super::vitals::Section;
use crate::error::{Error, Result};

/// `INFO` cannot be listed, only asked by name. Servers have 16 databases by default.
const DATABASES_COUNTED: u32 = 256;
/// Below this size, an allocation needs only what any write needs: a server that is not full.
const SMALL: u64 = 64 << 10;

impl Server<'_> {
    pub fn check_room_for(self, bytes: u64) -> Result<()> {
        self.check_not_full()?;
        if bytes < SMALL || !self.has_flag(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY) {
            return Ok(());
        }
        let memory = self.section(c"memory");
        let limit = memory.number(c"maxmemory");
        let used = memory
            .number(c"used_memory")
            .saturating_sub(memory.number(c"mem_not_counted_for_evict"));
        // A cache that evicts is always full. It makes room, but must not be emptied for it.
        let allowance = self.evictable(&memory).min(limit / 8);
        let room =
            limit.saturating_sub(used).max(allowance.saturating_sub(used.saturating_sub(limit)));
        match bytes <= room {
            true => Ok(()),
            false => Err(Error::oom(format_args!(
                "this needs {bytes} bytes, and maxmemory ({limit}) leaves room for {room}"
            ))),
        }
    }

    /// Under a `volatile` policy this is an estimate: it takes all keys to be of one size.
    fn evictable(self, memory: &Section) -> u64 {
        let (policy, data) =
            (memory.text(c"maxmemory_policy"), memory.number(c"used_memory_dataset"));
        match policy.split('-').next() {
            Some("allkeys") => data,
            Some("volatile") => (data as f64 * self.share_of_keys_with_ttl()) as u64,
            _ => 0,
        }
    }

    fn share_of_keys_with_ttl(self) -> f64 {
        let (keyspace, mut keys, mut expiring) = (self.section(c"keyspace"), 0, 0);
        for db in 0..DATABASES_COUNTED {
            // Such as "keys=9,expires=4,avg_ttl=0".
            let line = keyspace.text(&c_string(format_args!("db{db}")));
            let mut counts = line.split(['=', ',']).filter_map(|part| part.parse::<u64>().ok());
            keys += counts.next().unwrap_or(0);
            expiring += counts.next().unwrap_or(0);
        }
        expiring as f64 / keys.max(1) as f64
    }
}
