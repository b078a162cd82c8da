"""A link to each server, on which it tells of every write to the keys that are cached locally.

It tracks by prefix. The server's default, tracking what a client has read, ignores a module's write commands.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cguard._runtime import PENDING, Wire
from cguard._runtime.wire import Broken, Silent
from cguard._transport.breaker import PROBE_PERIOD, Health
from cguard._transport.contract import checked, log
from cguard._transport.node import Node
from cguard._transport.router import Router
from cguard.errors import Unavailable

MAX_PREFIXES = 64
RETRY_SECONDS = 1.0
HELLO = (b"HELLO", 3)
"""Also the heartbeat: its reply has the server's role, and every user may send it."""


class Link(NamedTuple):
    wire: Wire
    prefixes: tuple[bytes, ...]
    role: bytes
    generation: int
    """The pool's. After a reset, the address may lead to another server than this link does."""


def _widened(prefixes: tuple[bytes, ...], key: bytes) -> tuple[bytes, ...]:
    """The server refuses prefixes that overlap."""
    if key.startswith(prefixes):
        return prefixes
    prefix = key[: key.find(b":") + 1] or key[:1]
    others = tuple(other for other in prefixes if not other.startswith(prefix))
    return (*others, prefix) if len(others) < MAX_PREFIXES else (b"",)


class Tracker:
    def __init__(
        self,
        router: Router,
        forget: Callable[..., None],
        clear: Callable[[], None],
        always: tuple[bytes, ...] = (),
    ) -> None:
        """`forget` is given the names that were written, and `clear` is called when any may have been."""
        self._topology, self._forget, self._clear, self._always = router.topology, forget, clear, always
        self._runtime, self._timeout = router.context.runtime, router.context.limits.timeout
        self._links: dict[Node, Link] = {}
        self._retry_at: dict[Node, float] = {}
        self._lock = threading.Lock()

    def covers(self, key: bytes) -> bool:
        """Whether a write to the key would now be heard of."""
        try:
            node = self._topology.node_for(key)
        except Unavailable:
            return False
        link = self._links.get(node)
        return link is not None and link.generation == node.pool.generation and key.startswith(link.prefixes)

    async def watch(self, key: bytes) -> bool:
        """Like `covers`, after making or widening the link if need be."""
        if self.covers(key):
            return True
        with contextlib.suppress(Unavailable):
            await self._topology.ready()
            await self._link(self._topology.node_for(key), key)
        return self.covers(key)

    async def _link(self, node: Node, key: bytes) -> None:
        """The new link is up before the old one goes, so a wider one loses nothing."""
        with self._lock:  # Of two links made at once, the later would lack the other's prefix.
            if node.breaker.health is Health.DOWN or time.monotonic() < self._retry_at.get(node, 0):
                return
            self._retry_at[node] = float("inf")
        wire, pause = None, 0.0
        try:
            old, generation = self._links.get(node), node.pool.generation
            prefixes = _widened(old.prefixes if old else self._always, key)
            if not (wire := await node.pool.detach(self._timeout / 8)):
                return
            listed = [word for prefix in prefixes for word in (b"PREFIX", prefix)]
            hello, tracking = await wire.exchange([HELLO, (b"CLIENT", b"TRACKING", b"ON", b"BCAST", *listed)])
            if isinstance(failure := hello if isinstance(hello, Exception) else tracking, Exception):
                log.warning(
                    "no local caching for %s, which cannot send invalidations: %s", node.name, failure
                )
                pause = RETRY_SECONDS
                node.judge(None, failure)
                return
            link = self._links[node] = Link(wire, prefixes, hello[b"role"], generation)
            if self._runtime.spawn(partial(self._listen, node, link), "tracker"):
                wire = None
            else:
                del self._links[node]
                self._clear()
                pause = RETRY_SECONDS
        finally:
            self._retry_at[node] = time.monotonic() + pause
            if wire:
                wire.close()

    async def _listen(self, node: Node, link: Link) -> None:
        """A link that has been replaced is read up to one last heartbeat, so nothing sent on it is missed."""
        handed_over = False
        try:
            while not (handed_over or node.breaker.closed or link.generation != node.pool.generation):
                replaced = self._links.get(node) is not link
                await self._beat(node, link)
                if not (handed_over := replaced):
                    self._topology.keep_fresh()
                    await self._read(link.wire, until=time.monotonic() + PROBE_PERIOD)
        except Exception as error:
            if not node.breaker.closed:
                log.warning("lost the invalidation link to %s; emptied the local cache: %s", node.name, error)
        finally:
            if self._links.get(node) is link:
                del self._links[node]
            if not handed_over:
                self._clear()
            link.wire.close()

    async def _beat(self, node: Node, link: Link) -> None:
        link.wire.send(HELLO)
        if (hello := await self._read(link.wire)) is PENDING:
            raise Silent("no reply to a heartbeat")
        if hello[b"role"] != link.role:
            node.pool.reset()
            raise Broken(f"it has become a {hello[b'role'].decode()}")

    async def _read(self, wire: Wire, until: float | None = None) -> Any:
        """Applies invalidations until a reply comes, which it returns; or until that time, or a silence."""
        while (left := until - time.monotonic() if until else self._timeout) > 0:
            if not isinstance(message := checked(await wire.poll(left)), list):
                return message
            if message[0] == b"invalidate":
                self._clear() if message[1] is None else self._forget(*message[1])  # None is a flush.
        return PENDING
