"""The exceptions of loads that keep failing.

While the server backs off from a key, a process tries the origin once by itself. If that fails too, its
other callers get the same exception until the backoff ends, so they neither queue nor add load.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from types import TracebackType
from typing import NamedTuple

from cguard._cache.read import Read

MOST_KEPT = 4096


class Failure(NamedTuple):
    error: Exception
    traceback: TracebackType | None
    """As it was at first. Each raise would otherwise lengthen it."""
    at: float
    took: float
    backoff: float
    """0 until a load has failed during a backoff."""


class Failures:
    """By function, and by all the keys of the load: one bad row of a batch says nothing of the others."""

    def __init__(self) -> None:
        self._failures: defaultdict[str, dict[tuple[bytes, ...], Failure]] = defaultdict(dict)

    def note(self, read: Read, keys: Sequence[bytes], error: Exception, took: float, backoff: float) -> None:
        failures, name = self._failures[read.policy.function], tuple(keys)
        if known := failures.get(name):
            backoff = max(backoff, known.backoff)
        elif len(failures) >= MOST_KEPT:
            failures.clear()
        failures[name] = Failure(error, error.__traceback__, time.monotonic(), took, backoff)

    def forget(self, read: Read) -> None:
        """One of the function's loads has worked, so the origin is up."""
        self._failures.pop(read.policy.function, None)

    def raise_recent(self, read: Read, keys: Sequence[bytes]) -> None:
        """Raises the exception of a load that this call has waited for, or of this backoff's try."""
        if failure := self._failures[read.policy.function].get(tuple(keys)):
            # It lasts one load longer than the backoff, for callers who wait for the fleet's next try.
            is_recent = failure.backoff and time.monotonic() < failure.at + failure.backoff + failure.took
            if is_recent or failure.at > read.began_at:
                raise failure.error.with_traceback(failure.traceback)
