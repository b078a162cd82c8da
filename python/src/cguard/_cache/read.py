"""One call of `get`, `get_many` or a cached function: what it asks for, and how far it has come."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cguard._cache.flights import tick
from cguard._cache.settings import printable
from cguard._cache.stats import Stats
from cguard._cache.watchdog import Hold
from cguard._protocol import Expiry, Rate, Reply
from cguard._runtime import Command
from cguard.errors import Refused, SerializationError

Replies = dict[bytes, Reply]
DEGRADED = Reply(b"degraded")
"""The client's own verdict: Redis could give neither a value nor a lease."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """A read's options, checked. Many reads share one."""

    stats: Stats
    read_options: Command
    packed_read: bytes
    names_other_keys: bool
    """Whether a read names a filter or a limiter, which on a cluster may be in another slot."""
    ttl: float
    expiry: Expiry
    takes_stale: bool
    stale_on_error: bool
    background: bool
    around: Callable[[], Any] | None
    wait: float | None
    lease: float
    max_load: float
    backoff: float | None
    filter: bytes | None
    audit: float
    budget: Rate | None
    local: float
    serializer: Any
    fallback: Callable[[Refused], Any] | None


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
    began: int = field(default_factory=tick)
    began_at: float = field(default_factory=time.monotonic)

    def keys_of(self, names: Sequence[Any]) -> list[bytes]:
        if isinstance(names[0], bytes):
            return list(names)
        return [name.encode("utf-8", "surrogateescape") for name in names]

    def items_of(self, keys: Sequence[bytes]) -> list[bytes]:
        return [self.item(self.names[key]) for key in keys] if self.item else []

    def is_outdated(self) -> bool:
        return self.in_background and self.is_current is not None and not self.is_current()

    def deadline(self, patience: float) -> float:
        """When a wait ends: `wait` after the call began, or by default `patience` from now."""
        wait = self.policy.wait
        return time.monotonic() + patience if wait is None else self.began_at + wait

    def serve(self, key: bytes, data: bytes | None) -> None:
        """Sets the key's result, always from bytes, so that the first caller gets what later ones do."""
        try:
            self.values[self.names[key]] = None if data is None else self.serializer.loads(data)
        except Exception as error:
            raise SerializationError(
                f"cannot read the value cached under {printable(key)!r}: {error}. "
                "Was it written with another serializer?"
            ) from error

    def dump(self, key: bytes, row: Any) -> bytes | None:
        """None is an absence, which has no bytes."""
        if row is None:
            return None
        try:
            data = self.serializer.dumps(row)
            return data.encode() if isinstance(data, str) else bytes(memoryview(data))
        except Exception as error:
            raise SerializationError(
                f"cannot serialize the {type(row).__name__} loaded for {printable(key)!r}: {error}"
            ) from error
