"""Waiting for another caller's load. One caller of a process waits in the server for all the others."""

import time

from cguard._cache.asker import Asker
from cguard._cache.flights import Flight, Flights, tick
from cguard._cache.read import DEGRADED, Read
from cguard._protocol import BUSY, HIT, MISS, NEGATIVE, Reply, reply_of
from cguard._runtime import Runtime


class Waits:
    def __init__(self, asker: Asker, runtime: Runtime) -> None:
        self._asker = asker
        self.flights = Flights(runtime)

    async def wait(self, read: Read, key: bytes, deadline: float) -> tuple[Reply, Flight | None]:
        """A caller who inherits the lease gets the flight, and must finish it with what it loads."""
        while (left := deadline - time.monotonic()) > 0:
            flight, leads = self.flights.join((key, read.policy.read_options, read.policy.budget))
            if not leads:
                if shared := await flight.follow(read.began, deadline):
                    return shared, None
                continue
            try:
                reply = await self._ask(read, key, left)
                if flight.has_latecomers and reply.verdict in (HIT, NEGATIVE) and not reply.token:
                    reply = await self._confirm(read, key, flight) or reply
            except BaseException:
                self.flights.finish(flight)
                raise
            if reply.verdict == MISS:
                self.flights.close(flight)
                flight.start_load(read.policy.max_load)
                return reply, flight
            # The end of this caller's wait is no answer for the others.
            self.flights.finish(flight, None if reply.verdict == BUSY else reply._replace(token=0))
            if reply.verdict != BUSY:
                return reply, None
        return await self._ask(read, key, None), None

    async def _ask(self, read: Read, key: bytes, wait: float | None) -> Reply:
        return reply_of((await self._asker.ask(read, [key], wait))[key])

    async def _confirm(self, read: Read, key: bytes, flight: Flight) -> Reply | None:
        """Reads again for those who joined after the wait was sent, so that all are woken only once."""
        started = tick()
        reply = (await self._asker.peek([key], takes_stale=False)).get(key, DEGRADED)
        if reply.verdict not in (HIT, NEGATIVE):
            return None
        flight.started = started
        return reply
