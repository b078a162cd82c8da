"""A primary and its replicas, watched by a sentinel."""

from __future__ import annotations

import contextlib
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness.server import HOST, Server
from harness.wait import wait_until


class Sentinels:
    """A context manager. Clients use `redis.Sentinel(addresses).master_for(SERVICE)`."""

    SERVICE = "cache"

    def __init__(self, *config_args: object, replicas: int = 1) -> None:
        self._args, self._replica_count = config_args, replicas
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Sentinels:
        with contextlib.ExitStack() as stack:

            def start(server: Server) -> Server:
                stack.enter_context(server)
                stack.callback(server.kill)
                return server

            self.primary = start(Server(*self._args))
            following = ("--replicaof", HOST, self.primary.port, *self._args)
            self.replicas = [start(Server(*following)) for _ in range(self._replica_count)]
            for replica in self.replicas:
                wait_until(partial(_is_in_sync, replica.client()), what="a replica to sync")
            config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "sentinel.conf"
            config.write_text(
                f"sentinel monitor {self.SERVICE} {HOST} {self.primary.port} 1\n"
                f"sentinel down-after-milliseconds {self.SERVICE} 2000\n"
                f"sentinel failover-timeout {self.SERVICE} 5000\n"
            )
            self.sentinel = start(Server(config, "--sentinel", module=False))
            self.addresses = [(HOST, self.sentinel.port)]
            self._admin: Any = self.sentinel.client(protocol=2, decode_responses=True)
            wait_until(self._knows_replicas, what="the sentinel to find the replicas")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _knows_replicas(self) -> bool:
        known = self._admin.sentinel_slaves(self.SERVICE)
        return sum(replica.get("master-link-status") == "ok" for replica in known) == len(self.replicas)

    def current_primary(self) -> Server:
        port = self._admin.sentinel_master(self.SERVICE)["port"]
        return next(server for server in (self.primary, *self.replicas) if server.port == port)

    def fail_over(self) -> None:
        """Start a failover while the primary is well."""
        self._admin.execute_command("SENTINEL", "FAILOVER", self.SERVICE)

    def hand_over(self, heir: Server) -> None:
        """The server's own FAILOVER, which loses no write. The sentinel is then told of it."""
        old: Any = self.current_primary().client()
        old.execute_command("FAILOVER", "TO", HOST, heir.port)
        wait_until(lambda: _is_in_sync(old), what="the old primary to follow the new")
        self._admin.sentinel_remove(self.SERVICE)
        self._admin.sentinel_monitor(self.SERVICE, HOST, heir.port, 1)


def _is_in_sync(replica: Any) -> bool:
    return bool(replica.info("replication").get("master_link_status") == "up")
