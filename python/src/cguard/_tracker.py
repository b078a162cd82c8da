"""A link to each server, on which it tells of every write to the keys that are cached locally.

It tracks by prefix. The server's default, tracking what a client has read, ignores CGUARD.GET.
"""

import threading
import time
from dataclasses import dataclass
from functools import partial

import redis

from cguard._breaker import LINK_ERRORS, PROBE_PERIOD, Health
from cguard._local import LocalCache, Ticket
from cguard._node import Node
from cguard._runtime import PENDING, Runtime, Wire
from cguard._settings import Settings, log
from cguard._topology import Topology
from cguard.errors import Unavailable

MAX_PREFIXES = 64
RETRY_SECONDS = 1.0


@dataclass(eq=False)
class Link:
    wire: Wire
    prefixes: tuple[bytes, ...]


def _widened(prefixes: tuple[bytes, ...], key: bytes) -> tuple[bytes, ...]:
    """The server refuses prefixes that overlap."""
    if key.startswith(prefixes):
        return prefixes
    prefix = key[: key.find(b":") + 1] or key[:1]
    others = tuple(other for other in prefixes if not other.startswith(prefix))
    return (*others, prefix) if len(others) < MAX_PREFIXES else (b"",)


class Tracker:
    def __init__(self, cache: LocalCache, topology: Topology, runtime: Runtime, settings: Settings) -> None:
        self._cache, self._topology, self._runtime, self._settings = cache, topology, runtime, settings
        self._links: dict[Node, Link] = {}
        self._linking: set[Node] = set()
        self._lock = threading.Lock()
        self._retry_at: dict[Node, float] = {}

    async def reserve(self, key: bytes) -> Ticket | None:
        """A ticket, if a write to the key would now be heard of."""
        try:
            await self._topology.ready()
            node = self._topology.node_for(key)
        except Unavailable:
            return None
        if not self._covers(node, key):
            await self._link(node, key)
        ticket = self._cache.reserve(key)
        if self._covers(node, key):
            return ticket
        self._cache.release(ticket)
        return None

    def _covers(self, node: Node, key: bytes) -> bool:
        link = self._links.get(node)
        return link is not None and key.startswith(link.prefixes)

    async def _link(self, node: Node, key: bytes) -> None:
        """The new link is up before the old one goes, so a wider one loses nothing."""
        await node.checked()
        if node.breaker.health is Health.DOWN or time.monotonic() < self._retry_at.get(node, 0):
            return
        with self._lock:  # Of two links made at once, the later would lack the other's prefix.
            if node in self._linking:
                return
            self._linking.add(node)
        try:
            old = self._links.get(node)
            link = await self._open(node, _widened(old.prefixes if old else (), key))
        except (*LINK_ERRORS, redis.ResponseError) as error:
            log.warning("no local caching for %s, which cannot send invalidations: %s", node.name, error)
            self._retry_at[node] = time.monotonic() + RETRY_SECONDS
            node.breaker.suspect(error)
        else:
            self._links[node] = link
            self._runtime.spawn(partial(self._listen, node, link), "tracker")
        finally:
            self._linking.discard(node)

    async def _open(self, node: Node, prefixes: tuple[bytes, ...]) -> Link:
        wire = await node.connect(protocol=3)
        try:
            listed = [word for prefix in prefixes for word in (b"PREFIX", prefix)]
            (reply,) = await wire.exchange([(b"CLIENT", b"TRACKING", b"ON", b"BCAST", *listed)])
            if isinstance(reply, Exception):
                raise reply
        except BaseException:
            await wire.close()
            raise
        return Link(wire, prefixes)

    async def _listen(self, node: Node, link: Link) -> None:
        """A link that has been replaced is read up to one last PING, so nothing sent on it is missed."""
        handed_over = False
        try:
            while not (handed_over or node.closed):
                handed_over = self._links.get(node) is not link
                await link.wire.send((b"PING",))
                if not await self._read(link.wire, self._settings.timeout):
                    raise redis.TimeoutError("no reply to a PING")
                if not handed_over:
                    await self._read(link.wire, PROBE_PERIOD)
        except LINK_ERRORS as error:
            handed_over = False
            if not node.closed:
                log.warning("lost the invalidation link to %s; emptied the local cache: %s", node.name, error)
        finally:
            if self._links.get(node) is link:
                del self._links[node]
            if not handed_over:
                self._cache.clear()
            await link.wire.close()

    async def _read(self, wire: Wire, seconds: float) -> bool:
        """Apply invalidations for this long, or until a reply comes. True for a reply."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and (message := await wire.poll(left)) is not PENDING:
            if not isinstance(message, list):
                return True
            if (keys := message[1]) is None:  # A flush.
                self._cache.clear()
            else:
                self._cache.forget(*keys)
        return False
