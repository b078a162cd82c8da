"""The in-process cache. The transport's `Tracker` keeps it in step with the servers."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from cguard._cache.read import Read
from cguard._protocol import HIT, NEGATIVE, Reply

ENTRY_OVERHEAD = 400
_IMMUTABLE = {str, bytes, int, float, bool, type(None)}


Kept = tuple[Callable[[], Any], float, float, object, int]
"""Its copier, when it was stored and expires, its serializer and its size. A plain tuple unpacks fastest."""


class Ticket(NamedTuple):
    """Taken before a read. An invalidation voids it, so that a reply it overtook is not stored."""

    key: bytes
    taken_at: float


def _is_flat(value: object) -> bool:
    members = value.values() if type(value) is dict else value if type(value) is list else None
    return members is not None and _IMMUTABLE.issuperset(map(type, members))


def _copier(serializer: Any, data: bytes | None) -> Callable[[], Any]:
    """The cheapest way to give each caller a value of its own."""
    value: Any = None if data is None else serializer.loads(data)
    if type(value) in _IMMUTABLE:
        return lambda: value
    if _is_flat(value):
        return value.copy  # type: ignore[no-any-return]
    if type(value) is dict:
        inner = [(name, member) for name, member in value.items() if type(member) not in _IMMUTABLE]
        if all(_is_flat(member) for _, member in inner):

            def copy() -> Any:
                row = value.copy()
                for name, member in inner:
                    row[name] = member.copy()
                return row

            return copy
    return partial(serializer.loads, data)


class LocalCache:
    """Least recently used out first. A hit takes no lock: cachetools' would double its cost."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[bytes, Kept] = OrderedDict()
        self._tickets: dict[bytes, Ticket] = {}
        self._lock = threading.Lock()

    def find(self, key: bytes, max_age: float, serializer: object) -> Callable[[], Any] | None:
        try:
            copy, stored_at, expires_at, stored_with, _ = self._entries[key]
            now = time.monotonic()
            if now < expires_at and now - stored_at < max_age and stored_with is serializer:
                self._entries.move_to_end(key)
                return copy
        except KeyError:
            pass
        return None

    def reserve(self, key: bytes) -> Ticket:
        """Each ticket must be given to `release`."""
        with self._lock:
            return self._tickets.setdefault(key, Ticket(key, time.monotonic()))

    def release(self, tickets: Iterable[Ticket]) -> None:
        with self._lock:
            for ticket in tickets:
                if self._tickets.get(ticket.key) is ticket:
                    del self._tickets[ticket.key]

    def store_reply(self, ticket: Ticket, read: Read, reply: Reply) -> None:
        if reply.verdict in (HIT, NEGATIVE) and reply.ms and not reply.token:
            # Half of what is left, so that the server sees a read in time to refresh ahead.
            self.store(ticket, read, reply.data, read.policy.local if reply.ms < 0 else reply.ms / 2000)

    def store(self, ticket: Ticket, read: Read, data: bytes | None, seconds: float) -> None:
        key, size = ticket.key, ENTRY_OVERHEAD + len(ticket.key) + len(data or b"")
        if size > self._max_bytes or self._tickets.get(key) is not ticket:
            return
        expires_at = ticket.taken_at + min(seconds, read.policy.local)
        try:
            entry = (_copier(read.serializer, data), ticket.taken_at, expires_at, read.serializer, size)
        except Exception:  # The read deals with a value that cannot be read.
            return
        with self._lock:
            if self._tickets.get(key) is not ticket:
                return
            self._drop(key)
            self._entries[key] = entry
            self._bytes += size
            while self._bytes > self._max_bytes:
                self._bytes -= self._entries.popitem(last=False)[1][-1]

    def _drop(self, key: bytes) -> None:
        self._tickets.pop(key, None)
        if entry := self._entries.pop(key, None):
            self._bytes -= entry[-1]

    def forget(self, *keys: bytes) -> None:
        with self._lock:
            for key in keys:
                self._drop(key)

    def clear(self) -> None:
        with self._lock:
            self._tickets.clear()
            self._entries.clear()
            self._bytes = 0
