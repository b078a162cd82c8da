"""Which server has which key. It is found out in the background, so a slow sentinel holds nobody."""

import time
from collections.abc import Callable

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from cguard._breaker import WRONG_CREDENTIALS, Health
from cguard._node import Node
from cguard._runtime import Runtime
from cguard._sentinels import Sentinels
from cguard._settings import Settings, log
from cguard._source import Address, Source
from cguard.errors import Unavailable

REFRESH_PERIOD = 1.0
CLUSTER_REFRESH_PERIOD = 10.0
REFRESH_PAUSE = 0.1
MISCONFIGURED = (*WRONG_CREDENTIALS, redis.ResponseError)


class Topology:
    def __init__(
        self, source: Source, runtime: Runtime, settings: Settings, on_change: Callable[[], None]
    ) -> None:
        self.is_cluster = False
        self._source, self._runtime, self._settings, self._on_change = source, runtime, settings, on_change
        self._sentinels = Sentinels(source.service, runtime, settings) if source.service else None
        self._nodes: dict[Address, Node] = {}
        self._primary: Node | None = None
        self._slots: list[Node | None] = []
        self._known = False
        self._first_try = runtime.event()
        self._problem: Exception | None = None
        self._refresh_at = self._sweep_at = 0.0
        self._refreshing = self._closed = False

    async def ready(self) -> None:
        if time.monotonic() > self._refresh_at:
            self.refresh_soon()
        if self._known:
            return
        if not self._first_try.is_set():
            for _ in range(15):  # In steps, so that a blocked event loop uses up only one.
                if await self._first_try.wait(self._settings.timeout / 10):
                    break
            self._first_try.set()
        if isinstance(self._problem, MISCONFIGURED):
            raise self._problem.with_traceback(None)
        if not self._known:
            raise Unavailable(f"Redis has not been reached yet: {self._problem or 'no reply'}")

    def node_for(self, key: bytes) -> Node:
        node = self._primary or self._slots[key_slot(key)]
        if node is None:
            self.refresh_soon()
            raise Unavailable(f"no node of the cluster serves slot {key_slot(key)}")
        return node

    def together(self, key: bytes, other: bytes) -> bool:
        """Whether one command may name both."""
        return not self.is_cluster or key_slot(key) == key_slot(other)

    def primaries(self) -> list[Node]:
        return [self._primary] if self._primary else [node for node in dict.fromkeys(self._slots) if node]

    def redirected(self, origin: Node, host: str, port: int) -> Node:
        self._on_change()
        self.refresh_soon()
        return self._cluster_node(origin, host, port)

    def moved(self, slot: int, node: Node) -> None:
        if self.is_cluster:
            self._slots[slot] = node

    def _cluster_node(self, asked: Node, host: str, port: int) -> Node:
        # An empty host means the one that was asked.
        address = (host or asked.name.rpartition(":")[0], port)
        return self._node(self._source.remap(address) if self._source.remap and host else address)

    def _node(self, address: Address) -> Node:
        if node := self._nodes.get(address):
            return node
        name = address[0] if "path" in self._source.options else f"{address[0]}:{address[1]}"
        endpoint = self._source.endpoint(address)
        node = Node(name, endpoint, self._runtime, self._settings, self._on_trouble, self._on_change)
        return self._nodes.setdefault(address, node)

    def _on_trouble(self) -> None:
        self.refresh_soon()
        # The others may be out of reach too. Tried together, they cost callers one more timeout in all.
        if self.is_cluster and time.monotonic() > self._sweep_at:
            self._sweep_at = time.monotonic() + REFRESH_PERIOD
            for node in self.primaries():
                node.check_soon()

    def refresh_soon(self) -> None:
        fixed = self._known and not self.is_cluster and not self._sentinels
        if not (self._refreshing or self._closed or fixed):
            self._refreshing = True
            self._runtime.spawn(self._refresh, "topology")

    async def _refresh(self) -> None:
        try:
            await self._discover()
            self._known, self._problem = True, None
        except Exception as error:
            if self._problem is None:
                log.warning("cannot find out where Redis is: %s", error)
            self._problem = error
        finally:
            self._first_try.set()
            if self._known:
                watched = CLUSTER_REFRESH_PERIOD if self.is_cluster else REFRESH_PERIOD
                changes = self.is_cluster or self._sentinels
                self._refresh_at = time.monotonic() + watched if changes else float("inf")
        await self._runtime.sleep(REFRESH_PAUSE)
        self._refreshing = False
        if not (self._known or isinstance(self._problem, MISCONFIGURED)):
            self.refresh_soon()  # Or the first call after Redis has come up would still find it down.

    async def _discover(self) -> None:
        if self._sentinels:
            return await self._adopt(self._node(await self._sentinels.find_primary()), [])
        candidates = [*self._nodes.values(), *map(self._node, self._source.seeds)]
        *others, last = sorted(
            dict.fromkeys(candidates), key=lambda node: node.breaker.health is not Health.UP
        )
        for node in others:
            try:
                return await self._discover_from(node)
            except Unavailable:
                continue
        await self._discover_from(last)

    async def _discover_from(self, node: Node) -> None:
        if not self.is_cluster:
            hello = await node.ask((b"HELLO", 2))
            if dict(zip(hello[::2], hello[1::2], strict=True))[b"mode"] != b"cluster":
                return await self._adopt(node, [])
        slots: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        for first, last, (host, port, *_), *_ in await node.ask((b"CLUSTER", b"SLOTS")):
            slots[first : last + 1] = [self._cluster_node(node, (host or b"").decode(), port)] * (
                last + 1 - first
            )
        await self._adopt(None, slots)

    async def _adopt(self, primary: Node | None, slots: list[Node | None]) -> None:
        changed = (primary, slots) != (self._primary, self._slots)
        self._primary, self._slots, self.is_cluster = primary, slots, primary is None
        if changed:
            self._on_change()
        kept = set(self.primaries())
        for address, node in list(self._nodes.items()):
            if node not in kept or self._closed:
                self._nodes.pop(address, None)
                await node.close()

    async def close(self) -> None:
        self._closed = True
        for node in list(self._nodes.values()):
            await node.close()
        if self._sentinels:
            await self._sentinels.close()
