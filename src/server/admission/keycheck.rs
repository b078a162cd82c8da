//! The server's checks of a command's keys, for the keys that it cannot be told of.
//!
//! Where key specs cannot find a command's keys, a server can ask the command. But Redis 8 and
//! Valkey ask on their I/O threads, which races with propagation and crashes them. There such a
//! command declares only what specs find reliably, and has its other keys checked here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::acl;
use crate::error::{Error, Result};
use crate::server::api::{Server, Startup, Str};
use crate::server::command::Call;
use crate::server::storage::with_tags;

/// In a cluster whose server sees only a command's first key.
static CHECKS_SLOTS: AtomicBool = AtomicBool::new(false);

/// True for Redis 7.0 and 7.2. They ask on the main thread, and lack the calls that are used here.
#[inline]
pub fn server_asks_for_keys() -> bool {
    // SAFETY: the pointer is written only while the module loads.
    unsafe { raw::RedisModule_ClusterKeySlot }.is_none()
}

impl Startup {
    pub(in crate::server) fn prepare_key_checks(&self) {
        acl::find_check_in_db();
        // SAFETY: the context is the loading one.
        let flags = unsafe { api!(RedisModule_GetContextFlags(self.ctx)) } as u32;
        let cluster = flags & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0;
        with_tags(|tables| tables.clustered = cluster);
        CHECKS_SLOTS.store(cluster && !server_asks_for_keys(), Relaxed);
    }
}

impl Server<'_> {
    /// Before any is opened: the server would file them all under the first one's slot.
    #[inline]
    pub fn check_one_slot(&self, keys: &[Str]) -> Result<()> {
        // SAFETY: the string is alive, and the pointer is written only while the module loads.
        let slot =
            |key: &Str| unsafe { { raw::RedisModule_ClusterKeySlot }.map(|slot| slot(key.raw())) };
        let mut slots = keys.iter().map(slot);
        if CHECKS_SLOTS.load(Relaxed)
            && slots.next().is_some_and(|first| slots.any(|it| it != first))
        {
            return Err(Error::coded("CROSSSLOT Keys in request don't hash to the same slot"));
        }
        Ok(())
    }

    /// Before one of `keys` is created: while their slot moves, it may be on the other node.
    pub fn check_all_here(&mut self, keys: &[Str]) -> Result<()> {
        if CHECKS_SLOTS.load(Relaxed) { self.check_served(keys) } else { Ok(()) }
    }
}

impl Call<'_, '_> {
    /// For the keys that options name, before either is opened. A waiter's were checked on arrival.
    #[inline]
    pub fn check_further_keys(
        &mut self,
        first: Str,
        read: Option<Str>,
        written: Option<Str>,
    ) -> Result<()> {
        if read.or(written).is_none() || server_asks_for_keys() || self.is_waiter() {
            return Ok(());
        }
        let (read, written) = (read.unwrap_or(first), written.unwrap_or(first));
        self.check_acl_with(read, written)?;
        self.server.check_one_slot(&[first, read, written])
    }

    /// Before a write to a further key. A waiter's keys were checked some time ago.
    #[inline]
    pub fn check_beside(&mut self, first: Str, key: Str) -> Result<()> {
        match self.is_waiter() {
            true => self.server.check_writable(key),
            false => self.server.check_all_here(&[first, key]),
        }
    }
}
