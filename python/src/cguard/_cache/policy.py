"""What many reads share: their options, checked and ready for use."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cguard._cache.settings import Duration
from cguard._cache.stats import Stats
from cguard._protocol import Expiry, Rate
from cguard._runtime import Command
from cguard.errors import Refused


class Permits(NamedTuple):
    key: bytes
    limit: int


class Isolation(enum.Enum):
    """How the caller's view of the origin differs from everyone else's."""

    SHARED = "shared"
    """It does not."""
    SNAPSHOT = "snapshot"
    """It may be older. The caller takes what is cached, but what it loads is for itself."""
    PRIVATE = "private"
    """It has writes that are not committed. The caller neither reads nor fills the cache."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    function: str
    """A cached function's template, or the name of the guard's method."""
    stats: Stats
    prefix: bytes
    read_options: Command
    packed_read: bytes
    names_other_keys: bool
    """Whether a read names a filter or a limiter, which on a cluster may be in another slot."""
    ttl: float | Callable[[Any], Duration]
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
    permits: Permits | None
    local: float
    serializer: Any
    fallback: Callable[[Refused], Any] | None
    tracer: Any
    isolation: Callable[..., Isolation] | None
    may_wait: Callable[[], bool] | None
    call_loader: Callable[..., Any] | None
    skips_hit_path: Callable[[], bool] | None
