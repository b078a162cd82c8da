"""One call of `get`, `get_many` or a cached function: what it asks for, and how far it has come."""

import contextvars
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cguard._cache.flights import tick
from cguard._cache.policy import Isolation, Policy
from cguard._cache.sessions import holds_dry_pool
from cguard._cache.settings import check_seconds, printable
from cguard._cache.watchdog import Hold
from cguard._protocol import HIT, NEGATIVE, Reply
from cguard.errors import SerializationError

Replies = dict[bytes, Reply]

# The client's own verdicts.
DEGRADED = Reply(b"degraded")
"""Redis could give neither a value nor a lease."""
BYPASSED = Reply(b"bypassed")
"""The caller can neither use what is cached nor wait for it."""


@dataclass(eq=False)
class Load:
    """A running loader. This is emptied when it returns, as tasks that it started may live on."""

    owner: object
    keys: frozenset[bytes]
    has_turn: bool


enclosing: contextvars.ContextVar[tuple[Load, ...]] = contextvars.ContextVar("cguard_loads", default=())
"""The loads that this code runs inside of."""


def has_turn() -> bool:
    return any(load.has_turn for load in enclosing.get())


def loading() -> frozenset[bytes]:
    """The keys whose loaders this code runs inside of."""
    return frozenset(key for load in enclosing.get() for key in load.keys)


def could_deadlock() -> bool:
    """Whether a lease's holder may be waiting for this caller: for its turn, or for a key of its batch."""
    return any(load.has_turn or len(load.keys) > 1 for load in enclosing.get())


@dataclass(slots=True, eq=False)
class Read:
    policy: Policy
    serializer: Any
    values: dict[Any, Any]
    """The result, under the caller's own names for the keys. Each starts as None."""
    load: Callable[..., Any]
    """The application's loader. A batch's takes a list of names and returns a mapping."""
    item: Callable[[Any], bytes] | None = None
    """From a name to the id that the filter is asked about."""
    tags: Callable[[Any], list[bytes]] | None = None
    """From a row, or None, to the tags of its entry."""
    is_current: Callable[[], bool] | None = None
    """Whether the loader's arguments still make the key. The caller may change them once it has returned."""
    is_batch: bool = False
    in_background: bool = False
    """Nobody awaits the value: the read is only there to fill the cache."""

    names: dict[bytes, Any] = field(default_factory=dict)
    """The caller's name for each key that is being worked on."""
    leases: dict[bytes, Hold] = field(default_factory=dict)
    paid: bool = False
    """Whether the budget has been spent for the next load."""
    has_waited: bool = False
    unreadable_because: str = ""
    began: int = field(default_factory=tick)
    began_at: float = field(default_factory=time.monotonic)

    def keys_of(self, names: Sequence[Any]) -> list[bytes]:
        prefix = self.policy.prefix
        if isinstance(names[0], bytes):
            return [prefix + name for name in names]
        return [prefix + name.encode("utf-8", "surrogateescape") for name in names]

    def items_of(self, keys: Sequence[bytes]) -> list[bytes]:
        return [self.item(self.names[key]) for key in keys] if self.item else []

    def tags_of(self, row: Any) -> list[bytes]:
        return self.tags(row) if self.tags else []

    def ttl_of(self, row: Any) -> float | None:
        """0 for a row that is not to be stored. A function of the value says nothing of an absence."""
        if not callable(ttl := self.policy.ttl):
            return ttl
        if row is None:
            return None
        seconds = check_seconds("the result of ttl", ttl(row), least=-3e9)
        return seconds if seconds >= 0.001 else 0

    def isolation(self) -> Isolation:
        return self.policy.isolation() if self.policy.isolation else Isolation.SHARED

    def may_wait(self) -> bool:
        """Whether the caller may wait for others, and so also load for them."""
        if self.isolation() is not Isolation.SHARED or holds_dry_pool(self.load):
            return False
        return not self.policy.may_wait or self.policy.may_wait()

    def may_share(self) -> bool:
        """Whether what has just been loaded is right for others."""
        isolation = self.policy.isolation
        return not (self.is_outdated() or (isolation and isolation(loaded=True) is Isolation.PRIVATE))

    def is_outdated(self) -> bool:
        return self.in_background and self.is_current is not None and not self.is_current()

    def deadline(self, patience: float) -> float:
        """When a wait ends: `wait` after the call began, or by default `patience` from now."""
        wait = self.policy.wait
        return time.monotonic() + patience if wait is None else self.began_at + wait

    def serve(self, key: bytes, data: bytes | None) -> bool:
        """Sets the key's result. False if the bytes cannot be read, as after a deploy."""
        try:
            self.values[self.names[key]] = None if data is None else self.serializer.loads(data)
        except Exception as error:
            self.unreadable_because = repr(error)
            return False
        return True

    def serve_rows(self, rows: Mapping[bytes, Any]) -> Replies:
        """Sets the results by way of bytes, so that this caller gets what later ones do."""
        replies = {}
        for key, row in rows.items():
            try:
                data = None if row is None else _as_bytes(self.serializer.dumps(row))
                self.values[self.names[key]] = None if data is None else self.serializer.loads(data)
            except Exception as error:
                raise SerializationError(
                    f"cannot serialize the {type(row).__name__} loaded for {printable(key)!r}: {error}"
                ) from error
            replies[key] = Reply(NEGATIVE if data is None else HIT, data)
        return replies


def _as_bytes(data: Any) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))
