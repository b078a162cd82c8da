"""A Redis Cluster of real servers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from harness.server import HOST, Server
from harness.wait import wait_until


class Cluster:
    """A context manager. `primaries` and `replicas` list the servers by the role they started in."""

    def __init__(self, *config_args: object, primaries: int = 3, replicas: int = 0) -> None:
        """`replicas` is the number for each primary."""
        args = ("--cluster-enabled", "yes", "--cluster-node-timeout", 5000, *config_args)
        self.primaries = [Server(*args) for _ in range(primaries)]
        self.replicas = [Server(*args) for _ in range(primaries * replicas)]
        self.servers = self.primaries + self.replicas
        self._admins: dict[Server, redis.Redis] = {}
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Cluster:
        with contextlib.ExitStack() as stack:
            for server in self.servers:
                stack.enter_context(server)
                stack.callback(server.kill)
            self._join()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def url(self) -> str:
        return self.primaries[0].url

    def call(self, server: Server, *command: object) -> Any:
        """The reply as the server sent it, with text decoded."""
        if server not in self._admins:
            self._admins[server] = server.client(protocol=2, decode_responses=True)
            self._admins[server].response_callbacks.clear()
        return self._admins[server].execute_command(*command)  # type: ignore[no-untyped-call]

    def node_id(self, server: Server) -> str:
        return str(self.call(server, "CLUSTER", "MYID"))

    def owner(self, key: str, ask: Server | None = None) -> Server:
        slot = key_slot(key.encode())
        ranges = self.call(ask or self.primaries[0], "CLUSTER", "SLOTS")
        (port,) = (primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def agreed_owner(self, key: str) -> Server | None:
        """None while the news of a move is still spreading."""
        owner, *others = {self.owner(key, server) for server in self.primaries}
        return None if others else owner

    def begin_move(self, slot: int, source: Server, target: Server) -> None:
        self.call(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self.node_id(source))
        self.call(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self.node_id(target))

    def move_keys(self, slot: int, source: Server, target: Server) -> None:
        """Without REPLACE, as redis-cli does it, so a key that is on both nodes is an error."""
        while keys := self.call(source, "CLUSTER", "GETKEYSINSLOT", slot, 100):
            self.call(source, "MIGRATE", HOST, target.port, "", 0, 30_000, "KEYS", *keys)

    def end_move(self, slot: int, source: Server, target: Server) -> None:
        for server in (target, source):
            self.call(server, "CLUSTER", "SETSLOT", slot, "NODE", self.node_id(target))
        # A node that has not heard of the new epoch would reuse it for the next move, which is then undone.
        wait_until(lambda: self._epoch(source) == self._epoch(target), what="the source to learn the epoch")

    def _epoch(self, server: Server) -> list[str]:
        return [line for line in self.call(server, "CLUSTER", "INFO").split() if "current_epoch" in line]

    def move_slot(self, slot: int, source: Server, target: Server) -> None:
        self.begin_move(slot, source, target)
        self.move_keys(slot, source, target)
        self.end_move(slot, source, target)

    def _join(self) -> None:
        count = len(self.primaries)
        for index, server in enumerate(self.primaries):
            slots = (index * SLOTS // count, (index + 1) * SLOTS // count - 1)
            self.call(server, "CLUSTER", "ADDSLOTSRANGE", *slots)
        for index, server in enumerate(self.servers):
            self.call(server, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, server in enumerate(self.servers):
            for other in self.servers[:index]:
                self.call(server, "CLUSTER", "MEET", HOST, other.port)
        self._wait_for_all(
            lambda nodes: nodes.count(" connected") == len(self.servers) and "hand" not in nodes
        )
        for index, server in enumerate(self.replicas):
            self.call(server, "CLUSTER", "REPLICATE", self.node_id(self.primaries[index % count]))
        self._wait_for_all(lambda nodes: nodes.count("slave") == len(self.replicas))
        wait_until(
            lambda: (
                all("cluster_state:ok" in self.call(server, "CLUSTER", "INFO") for server in self.servers)
                and all("link_status:up" in self.call(server, "INFO") for server in self.replicas)
            ),
            timeout=60,
            what="the cluster to be ready",
        )

    def _wait_for_all(self, agrees: Callable[[str], bool]) -> None:
        wait_until(
            lambda: all(agrees(self.call(server, "CLUSTER", "NODES")) for server in self.servers),
            timeout=60,
            what="the nodes to know each other",
        )
