"""Which server has which key. It is found out in the background, so a slow sentinel holds nobody."""

import math
import random
import time
from collections.abc import Callable
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from cguard._runtime.threads import run
from cguard._transport.breaker import Health
from cguard._transport.contract import Context, fields, log
from cguard._transport.dialer import is_misconfiguration
from cguard._transport.node import Node
from cguard._transport.pool import patiently
from cguard._transport.sentinel import Sentinels
from cguard._transport.source import TLS_CONNECTIONS, Address, Source
from cguard.errors import Unavailable

REFRESH_PERIOD = 1.0
CLUSTER_REFRESH_PERIOD = 10.0
"""Longer, because a cluster redirects a command that has gone to the wrong node."""
REFRESH_PAUSE = 0.1

Slots = list[Node | None]


class Topology:
    def __init__(self, source: Source, context: Context, on_change: Callable[[], None]) -> None:
        self.primary: Node | None = None
        """The one server, unless this is a cluster."""
        self.refresh_at = 0.0
        """Until then `ready` has nothing to do."""
        self._source, self._context, self._on_change = source, context, on_change
        self._runtime = context.runtime
        self._sentinels = Sentinels(source.service, context) if source.service else None
        self._nodes: dict[Address, Node] = {}
        self._slots: Slots = []
        self._replicas: list[Address] = []
        self._listed: set[Node] = set()
        self._tried = self._runtime.event()
        self._problem: Exception | None = None
        self._refreshed_at = self._swept_at = 0.0
        self._refreshing = self._closed = False

    @property
    def is_cluster(self) -> bool:
        return bool(self._slots)

    async def ready(self) -> None:
        if time.monotonic() > self.refresh_at:
            self.refresh_soon()
        if self.primary or self._slots:
            return
        steps = 0

        def is_moving() -> bool:
            nonlocal steps
            self.refresh_soon()  # The first try may have been cancelled.
            nodes = [*self._nodes.values(), *(self._sentinels.nodes if self._sentinels else ())]
            before, steps = steps, sum(node.dialer.steps for node in nodes)
            return steps != before

        await patiently(self._tried, is_moving, self._context.limits.timeout)
        self._tried.set()
        if self._problem and is_misconfiguration(self._problem):
            raise self._problem.with_traceback(None)
        if not (self.primary or self._slots):
            raise Unavailable(f"Redis has not been reached yet: {self._problem or 'no reply'}")

    def node_for(self, key: bytes) -> Node:
        if node := self.primary or (self._slots and self._slots[key_slot(key)]):
            return node
        self.refresh_soon()
        raise Unavailable(f"no node of the cluster serves slot {key_slot(key)}")

    def primaries(self) -> list[Node]:
        return [self.primary] if self.primary else [node for node in dict.fromkeys(self._slots) if node]

    async def every_primary(self, asking: Node | None = None) -> list[Node]:
        """As of now, and with a cluster's new primaries, which may have keys before they have a slot."""
        await self.ready()
        if not self._slots:
            return self.primaries()
        asked = asking or self._healthy_first()[0]
        listed = [
            self._node(self._address(asked, member[b"endpoint"], self._port_of(member)))
            for shard in await asked.ask((b"CLUSTER", b"SHARDS"))
            for member in map(fields, fields(shard)[b"nodes"])
            if member[b"role"] == b"master" and not member[b"health"].startswith(b"fail")
        ]
        self._listed.update(listed)
        return list(dict.fromkeys([*self.primaries(), *listed]))

    def _port_of(self, member: dict[bytes, Any]) -> int:
        secure = issubclass(self._source.connection_class, TLS_CONNECTIONS)
        ports = [member[name] for name in (b"port", b"tls-port") if member.get(name)]
        return int(ports[-1 if secure else 0])

    def _healthy_first(self, *others: Address) -> list[Node]:
        """The primaries are shuffled, so that one with an outdated map is not believed for ever."""
        known = sorted(self.primaries(), key=lambda _: random.random())
        nodes = dict.fromkeys([*known, *map(self._node, others)])
        return sorted(nodes, key=lambda node: node.breaker.health is not Health.UP)

    def redirected(self, origin: Node, host: str, port: int, moved_slot: int | None) -> Node:
        node = self._node(self._address(origin, host, port))
        if moved_slot is not None and self._slots:
            self._slots[moved_slot] = node
        self._on_change()
        self.refresh_soon()
        return node

    def _address(self, asked: Node, host: str | bytes | None, port: int) -> Address:
        """A node that does not know how it is reached gives no host, or a question mark."""
        host = (host.decode() if isinstance(host, bytes) else host) or asked.address[0]
        if self._source.remap:
            host, port = self._source.remap((host, port))
        return asked.address[0] if host == "?" else host, int(port)

    def _node(self, address: Address) -> Node:
        return self._nodes.get(address) or self._nodes.setdefault(
            address, Node(self._source, address, self._context, self._on_trouble, self._on_change)
        )

    def _on_trouble(self) -> None:
        if self._slots or self._sentinels:
            self.refresh_soon()
        # The other nodes may be out of reach too. Tried together, they cost callers one more timeout in all.
        if self._slots and time.monotonic() > self._swept_at + REFRESH_PERIOD:
            self._swept_at = time.monotonic()
            for node in self.primaries():
                node.run_soon([(b"PING",)])

    def keep_fresh(self) -> None:
        """For the local cache, whose hits send nothing that could be redirected."""
        if (self._slots or self._sentinels) and time.monotonic() > self._refreshed_at + REFRESH_PERIOD / 2:
            self.refresh_soon()

    def refresh_soon(self) -> None:
        if not (self._refreshing or (self._closed and self._tried.is_set())):
            self._refreshing = True
            if not self._runtime.spawn(self._refresh_in_background, "topology"):
                run(self._try_refresh())
                self._refreshing = False

    async def _refresh_in_background(self) -> None:
        try:
            await self._try_refresh()
            await self._runtime.sleep(REFRESH_PAUSE)
        finally:
            self._refreshing = False
        if not (self.primary or self._slots or is_misconfiguration(self._problem)):
            self.refresh_soon()  # Or the first call after Redis has come up would still find it down.

    async def _try_refresh(self) -> None:
        try:
            await self._refresh()
            self._problem = None
        except Exception as error:
            if self._problem is None:
                log.warning("cannot find out where Redis is: %s", error)
            self._problem = error
        self._tried.set()
        self._refreshed_at = time.monotonic()
        if self.primary or self._slots:
            period = (
                CLUSTER_REFRESH_PERIOD if self._slots else REFRESH_PERIOD if self._sentinels else math.inf
            )
            self.refresh_at = self._refreshed_at + period

    async def _refresh(self) -> None:
        if self._sentinels:
            return self._adopt(self._node(await self._sentinels.find_primary()), [])
        problem: Exception = Unavailable("no node of the cluster knows of any slot")
        best: Slots = [None] * REDIS_CLUSTER_HASH_SLOTS
        for node in self._healthy_first(*self._source.seeds, *self._replicas):
            try:
                if fields(await node.ask((b"HELLO", 2)))[b"mode"] == b"cluster":
                    best = min(best, await self._slots_from(node), key=lambda slots: slots.count(None))
                elif not self._slots or len(self.primaries()) == 1:
                    return self._adopt(node, [])
            except Exception as error:
                problem = problem if is_misconfiguration(problem) else error
            if all(best):
                break
        if not any(best):  # A node that has left its cluster knows of none.
            raise problem
        self._adopt(None, best)

    async def _slots_from(self, node: Node) -> Slots:
        slots: Slots = [None] * REDIS_CLUSTER_HASH_SLOTS
        replicas = set()
        for first, last, primary, *others in await node.ask((b"CLUSTER", b"SLOTS")):
            slots[first : last + 1] = [self._node(self._address(node, *primary[:2]))] * (last + 1 - first)
            replicas |= {self._address(node, *other[:2]) for other in others}
        self._replicas = list(replicas) or self._replicas
        return slots

    def _adopt(self, primary: Node | None, slots: Slots) -> None:
        changed = (primary, slots) != (self.primary, self._slots)
        self._slots, self.primary = slots, primary
        self._listed -= {node for node in list(self._listed) if node.breaker.health is not Health.UP}
        kept = {*self.primaries(), *self._listed}
        for address, node in list(self._nodes.items()):
            if node not in kept or self._closed:
                self._nodes.pop(address, None)
                node.close()
        if changed:
            self._on_change()

    def close(self) -> None:
        self._closed = True
        for node in [*self._nodes.values(), *(self._sentinels.nodes if self._sentinels else ())]:
            node.close()
