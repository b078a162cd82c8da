"""Single flight: the callers of one process share one wait, or one load."""

import itertools
import math
import threading
import time
from collections.abc import Hashable
from typing import Any

from cguard._runtime import Event, Runtime

RECHECK_SECONDS = 0.25
tick = itertools.count().__next__
"""Orders the starts of calls and flights, where a clock could tie."""


class Flight:
    """A request to the server, or a load, that one caller makes and others follow.

    Callers who began before it started may share its outcome. Later ones may not: an invalidation could
    fall between.
    """

    def __init__(self, name: Hashable, done: Event) -> None:
        self.name, self.done = name, done
        self.started = tick()
        self.overdue_at = math.inf
        self.has_latecomers = False
        self.outcome: Any = None

    def start_load(self, max_load: float) -> None:
        self.started, self.overdue_at = tick(), time.monotonic() + max_load

    async def follow(self, call_began: int, deadline: float) -> Any:
        """The outcome, or None if the caller must try for itself."""
        if call_began > self.started:
            self.has_latecomers = True
        while (left := min(deadline, self.overdue_at) - time.monotonic()) > 0:
            if await self.done.wait(min(left, RECHECK_SECONDS)):
                return self.outcome if call_began < self.started else None
        return None


class Flights:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._open: dict[Hashable, Flight] = {}

    def join(self, name: Hashable) -> tuple[Flight, bool]:
        """The flight, and whether the caller leads it. A leader must `finish` it."""
        with self._lock:
            flight = self._open.get(name)
            if flight and time.monotonic() < flight.overdue_at:
                return flight, False
            flight = self._open[name] = Flight(name, self._runtime.event())
            return flight, True

    def close(self, flight: Flight) -> None:
        """Later callers start a flight of their own."""
        with self._lock:
            if self._open.get(flight.name) is flight:
                del self._open[flight.name]

    def finish(self, flight: Flight, outcome: Any = None) -> None:
        if not flight.done.is_set():
            self.close(flight)
            flight.outcome = outcome
            flight.done.set()
