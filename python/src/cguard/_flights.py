"""Lets the callers of one process share one wait, or one load, for a key."""

import itertools
import math
import threading
import time
from collections.abc import Hashable

from cguard._policy import Reply
from cguard._runtime import Event, Runtime

_ticks = itertools.count()
RECHECK_SECONDS = 0.25


def tick() -> int:
    """Orders the starts of calls and flights, where a clock could tie."""
    return next(_ticks)


class Flight:
    """A request to the server, or a load, that one caller makes and others follow."""

    def __init__(self, name: Hashable, done: Event) -> None:
        self.name = name
        self.done = done
        self.began: float = tick()
        """Its outcome is only for calls that began before this: a later one may follow an invalidation."""
        self.hopeless_at = math.inf
        self.has_latecomers = False
        self.outcome: Reply | None = None

    async def follow(self, call_began: int, deadline: float) -> Reply | None:
        """None if the caller must ask for itself."""
        if call_began > self.began:
            self.has_latecomers = True
        while (left := min(deadline, self.hopeless_at) - time.monotonic()) > 0:
            if await self.done.wait(min(left, RECHECK_SECONDS)):
                return self.outcome if call_began < self.began else None
        return None


class Flights:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self.open: dict[Hashable, Flight] = {}

    def board(self, name: Hashable) -> tuple[Flight, bool]:
        """The flight, and whether the caller leads it. A leader must `land` it."""
        with self._lock:
            flight = self.open.get(name)
            if flight and time.monotonic() < flight.hopeless_at:
                return flight, False
            flight = self.open[name] = Flight(name, self._runtime.event())
            return flight, True

    def close_doors(self, flight: Flight) -> None:
        with self._lock:
            if self.open.get(flight.name) is flight:
                del self.open[flight.name]

    def land(self, flight: Flight, outcome: Reply | None = None) -> None:
        if not flight.done.is_set():
            self.close_doors(flight)
            flight.outcome = outcome
            flight.done.set()
