"""The in-process cache. The transport's `Tracker` keeps it in step with the servers."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from cguard._cache.read import Read
from cguard._protocol import SIGNALS, TAG_SIGNAL

ENTRY_OVERHEAD = 400
TAG_OVERHEAD = 300
RECENT_TAGS = 10_000
_IMMUTABLE = {str, bytes, int, float, bool, type(None)}


Kept = tuple[Callable[[], Any], float, float, object, int, Sequence[bytes]]
"""Its copier, when it was stored and expires, its serializer, size and tags. A tuple unpacks fastest."""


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
        self.needs_tags = False
        """A read does not tell an entry's tags. They are asked for once some tag has been invalidated."""
        self._tagged: dict[bytes, set[bytes]] = {}
        self._invalidated_at: dict[bytes, float] = {}

    def find(self, key: bytes, max_age: float, serializer: object) -> Callable[[], Any] | None:
        try:
            copy, stored_at, expires_at, stored_with, _, _ = self._entries[key]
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

    def store(
        self, ticket: Ticket, read: Read, data: bytes | None, seconds: float, tags: Sequence[bytes]
    ) -> None:
        key, taken_at = ticket
        size = ENTRY_OVERHEAD + len(key) + len(data or b"") + sum(TAG_OVERHEAD + len(tag) for tag in tags)
        if size > self._max_bytes or self._tickets.get(key) is not ticket:
            return
        try:
            copy = _copier(read.serializer, data)
        except Exception:  # The read deals with a value that cannot be read.
            return
        with self._lock:
            is_dead = any(self._invalidated_at.get(tag, 0) >= taken_at for tag in tags)
            if is_dead or self._tickets.get(key) is not ticket:
                return
            self._drop(key)
            expires_at = taken_at + min(seconds, read.policy.local)
            self._entries[key] = (copy, taken_at, expires_at, read.serializer, size, tags)
            self._bytes += size
            for tag in tags:
                self._tagged.setdefault(tag, set()).add(key)
            while self._bytes > self._max_bytes:
                self._unlist(*self._entries.popitem(last=False))

    def _drop(self, key: bytes) -> None:
        self._tickets.pop(key, None)
        if entry := self._entries.pop(key, None):
            self._unlist(key, entry)

    def _unlist(self, key: bytes, entry: Kept) -> None:
        *_, size, tags = entry
        self._bytes -= size
        for tag in tags:
            self._tagged[tag].discard(key)
            if not self._tagged[tag]:
                del self._tagged[tag]

    def forget(self, *names: bytes) -> None:
        """Each is a key, or one of the module's signals."""
        with self._lock:
            for name in names:
                if not name.startswith(SIGNALS):
                    self._drop(name)
                elif self.needs_tags and name.startswith(TAG_SIGNAL):
                    self._drop_tag(name.removeprefix(TAG_SIGNAL))
                else:
                    self.needs_tags |= name.startswith(TAG_SIGNAL)
                    self._clear()

    def _drop_tag(self, tag: bytes) -> None:
        if len(self._invalidated_at) >= RECENT_TAGS:  # Only reads that are under way need these.
            self._invalidated_at.clear()
            self._tickets.clear()
        self._invalidated_at[tag] = time.monotonic()
        for key in list(self._tagged.get(tag, ())):
            self._drop(key)

    def clear(self) -> None:
        with self._lock:
            self._clear()

    def _clear(self) -> None:
        self._tickets.clear()
        self._entries.clear()
        self._tagged.clear()
        self._bytes = 0
