"""The exceptions of loads that keep failing.

While the server backs off from a key, a process tries the origin once by itself. If that fails too, its
other callers get the same exception until the backoff ends, so they neither queue nor add load.
"""

import time
from collections.abc import Sequence
from types import TracebackType
from typing import NamedTuple

MOST_KEPT = 4096


class Failure(NamedTuple):
    error: Exception
    traceback: TracebackType | None
    """As it was at first. Each raise would otherwise lengthen it."""
    backoff: float
    until: float


class Failures:
    """By all the keys of the load: one bad row of a batch says nothing of the others."""

    def __init__(self) -> None:
        self._failures: dict[tuple[bytes, ...], Failure] = {}

    def note(self, keys: Sequence[bytes], error: Exception, started: float, backoff: float) -> None:
        """It is kept for a load longer than the backoff, for callers who wait on the fleet's next try."""
        now = time.monotonic()
        if len(self._failures) >= MOST_KEPT:
            self._failures.clear()
        backoff = max(backoff, known.backoff) if (known := self._failures.get(tuple(keys))) else backoff
        self._failures[tuple(keys)] = Failure(
            error, error.__traceback__, backoff, 2 * now - started + backoff
        )

    def renew(self, keys: Sequence[bytes], error: Exception, started: float) -> None:
        """A leased load of keys that were failing already is this process's try for the next backoff."""
        if tuple(keys) in self._failures:
            self.note(keys, error, started, 0)

    def forget(self, keys: Sequence[bytes]) -> None:
        if self._failures:
            self._failures.pop(tuple(keys), None)

    def raise_recent(self, keys: Sequence[bytes]) -> None:
        if (failure := self._failures.get(tuple(keys))) and time.monotonic() < failure.until:
            raise failure.error.with_traceback(failure.traceback)
