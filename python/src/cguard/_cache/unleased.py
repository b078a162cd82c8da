"""Loads without a lease, whose rows are not stored in Redis.

They keep callers answered during an outage, during a backoff, and after a wait that has lasted too long.
"""

import math
import time
from collections.abc import Sequence

from cguard._cache.asker import Asker
from cguard._cache.flights import Flight, Flights
from cguard._cache.loader import Loader, enclosing
from cguard._cache.local import LocalCache, Ticket
from cguard._cache.read import DEGRADED, Read, Replies
from cguard._cache.settings import Settings
from cguard._protocol import BUSY, FAILED, SHED, Reply
from cguard._runtime import Runtime
from cguard._transport import Router

RETRY_MS = 1000
SHARED_TRIES = 3
"""A caller takes the exception once so many loads that it shared have failed."""


class UnleasedLoads:
    def __init__(
        self,
        router: Router,
        asker: Asker,
        loader: Loader,
        local: LocalCache,
        runtime: Runtime,
        settings: Settings,
    ) -> None:
        self._router, self._asker, self._loader, self._local = router, asker, loader, local
        self._flights = Flights(runtime)
        self._slots = runtime.slots(settings.direct_loads)

    async def load(self, read: Read, keys: Sequence[bytes], cause: Reply) -> Reply | None:
        """Serves the keys, raises the loader's exception, or returns a refusal."""
        self._loader.refuse_recursion(keys)
        # A caller who has a turn must not follow one who is waiting for it.
        has_turn = any(load.has_turn for load in enclosing.get())
        name = (*keys, cause.verdict, has_turn, id(read.serializer))
        deadline, failures = read.deadline(math.inf), 0
        while True:
            if cause.verdict == FAILED:
                self._loader.failures.raise_recent(keys)
            flight, leads = self._flights.join(name)
            if leads:
                try:
                    return await self._lead(read, keys, cause, flight, has_turn)
                except Exception as error:
                    self._flights.finish(flight, error)
                    raise
                finally:
                    self._flights.finish(flight)
            outcome = await flight.follow(read.began, deadline)
            if isinstance(outcome, dict):
                for key in keys:
                    read.serve(key, outcome[key].data)
                return None
            if outcome and (failures := failures + 1) == SHARED_TRIES:
                raise outcome
            if time.monotonic() >= deadline:
                return Reply(BUSY, ms=RETRY_MS)

    async def _lead(
        self, read: Read, keys: Sequence[bytes], cause: Reply, flight: Flight, has_turn: bool
    ) -> Reply | None:
        policy, outage = read.policy, cause == DEGRADED
        if not outage and (ms := await self._asker.pay(read)):
            return Reply(SHED, ms=ms)
        if outage and not has_turn:
            has_turn = await self._slots.acquire(
                max(read.deadline(policy.max_load) - time.monotonic(), 0.001)
            )
            if not has_turn and policy.wait is not None:
                return Reply(SHED, ms=RETRY_MS)
            # By default the caller goes ahead even so: loads that take this long are hung.
            release = has_turn
        else:
            release = False
        tickets: list[Ticket] = []
        try:
            for key in keys if outage and policy.local else ():
                await self._reserve(key, tickets)
            flight.start_load(policy.max_load)
            replies = await self._call(read, keys, cause, flight, has_turn)
            for ticket in tickets:
                data = replies[ticket.key].data
                absence_ttl = policy.expiry.absence_ttl if data is None else None
                self._local.store(ticket, read, data, absence_ttl or policy.ttl)
            self._flights.finish(flight, replies)
            return None
        finally:
            self._local.release(tickets)
            if release:
                self._slots.release()

    async def _reserve(self, key: bytes, tickets: list[Ticket]) -> None:
        """A row is kept locally only while its server is out, as the server's return empties that cache.

        One that is merely full would never tell of the key's invalidation, since it has no such key.
        """
        tickets.append(self._local.reserve(key))  # First, so that a recovery from now on voids it.
        if await self._router.is_up(key):
            self._local.release([tickets.pop()])

    async def _call(
        self, read: Read, keys: Sequence[bytes], cause: Reply, flight: Flight, has_turn: bool
    ) -> Replies:
        # Later callers may not share this load. They start their own, unless the origin is failing.
        if cause.verdict != FAILED:
            self._flights.close(flight)
        started = time.monotonic()
        try:
            rows = await self._loader.call(read, keys, has_turn)
        except Exception as error:
            if cause.verdict == FAILED:
                self._loader.failures.note(keys, error, started, cause.ms / 1000)
            raise
        self._loader.failures.forget(keys)
        return self._loader.serve(read, rows)
