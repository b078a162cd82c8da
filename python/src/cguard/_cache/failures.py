"""The exceptions of loads that keep failing.

While the server backs off from a key, a process tries the origin once by itself. If that fails too, its
other callers get the same exception until the backoff ends, so they neither queue nor add load.

An exception keeps its loader's variables alive, a database connection perhaps. So one is kept only if
another caller is likely to need it, and only for that long.
"""

import threading
import time
from collections.abc import Sequence
from types import TracebackType
from typing import NamedTuple

from cguard._cache.read import Read
from cguard._runtime import Runtime

SWEEP_SECONDS = 0.25


class Failure(NamedTuple):
    error: Exception
    traceback: TracebackType | None
    """As it was at first. Each raise would otherwise lengthen it."""
    at: float
    took: float
    backoff: float
    """0 until a load has failed during a backoff."""

    @property
    def ends_at(self) -> float:
        """One load after the backoff, for callers who wait for the fleet's next try."""
        return self.at + self.backoff + self.took


class Failures:
    """By function, and by all the keys of the load: one bad row of a batch says nothing of the others."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock, self._is_sweeping = runtime, threading.Lock(), False
        self._failures: dict[str, dict[tuple[bytes, ...], Failure]] = {}

    def note(self, read: Read, keys: Sequence[bytes], error: Exception, took: float, backoff: float) -> None:
        if known := self._find(read, keys):
            backoff = max(backoff, known.backoff)
        if backoff or read.has_waited:
            failure = Failure(error, error.__traceback__, time.monotonic(), took, backoff)
            with self._lock:
                self._failures.setdefault(read.policy.function, {})[tuple(keys)] = failure
                if not self._is_sweeping:
                    self._is_sweeping = self._runtime.spawn(self._sweep, "failures")

    def _find(self, read: Read, keys: Sequence[bytes]) -> Failure | None:
        return self._failures.get(read.policy.function, {}).get(tuple(keys))

    async def _sweep(self) -> None:
        while True:
            await self._runtime.sleep(SWEEP_SECONDS)
            oldest = time.monotonic() - SWEEP_SECONDS
            with self._lock:
                self._failures = {
                    function: kept
                    for function, failures in self._failures.items()
                    if (kept := {keys: f for keys, f in failures.items() if f.ends_at > oldest})
                }
                self._is_sweeping = bool(self._failures)
                if not self._is_sweeping:
                    return

    def forget(self, read: Read) -> None:
        """One of the function's loads has worked, so the origin is up."""
        with self._lock:
            self._failures.pop(read.policy.function, None)

    def clear(self) -> None:
        self._failures = {}

    def raise_recent(self, read: Read, keys: Sequence[bytes]) -> None:
        """Raises the exception of a load that this call has waited for, or of this backoff's try."""
        failure = self._find(read, keys)
        if failure and (
            failure.at > read.began_at or (failure.backoff and time.monotonic() < failure.ends_at)
        ):
            raise failure.error.with_traceback(failure.traceback)
