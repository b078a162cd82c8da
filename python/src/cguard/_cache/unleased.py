"""Loads without a lease, whose rows are not stored in Redis.

They keep callers answered during an outage, during a backoff, and where a wait is unsafe or too long.
"""

import math
import time
from collections.abc import Sequence

from cguard._cache.asker import Asker
from cguard._cache.flights import Flight, Flights
from cguard._cache.loader import Loader
from cguard._cache.local import LocalCache, Ticket
from cguard._cache.read import DEGRADED, Read, has_turn, loading
from cguard._cache.turns import NO_TURN, Turns
from cguard._protocol import BUSY, FAILED, SHED, Reply
from cguard._runtime import Runtime
from cguard._transport import Router

SHARED_TRIES = 3
"""A caller takes the exception once so many loads that it shared have failed."""


class UnleasedLoads:
    def __init__(
        self, router: Router, asker: Asker, loader: Loader, turns: Turns, local: LocalCache, runtime: Runtime
    ) -> None:
        self._router, self._asker, self._loader = router, asker, loader
        self._turns, self._local, self._flights = turns, local, Flights(runtime)

    async def load(self, read: Read, keys: Sequence[bytes], cause: Reply) -> Reply | None:
        """Serves the keys, raises the loader's exception, or returns a refusal."""
        self._loader.refuse_recursion(keys)
        # A caller who has a turn must not follow one who is waiting for it. In a backoff, callers follow
        # a load that has started, and that load may need a key which this caller is loading.
        name = (*keys, cause.verdict, has_turn(), id(read.serializer), cause.verdict == FAILED and loading())
        deadline, failures = read.deadline(math.inf), 0
        while True:
            if cause.verdict == FAILED:
                self._loader.failures.raise_recent(read, keys)
            if not read.may_wait():
                read.serve_rows(await self._loader.call(read, keys))
                return None
            flight, leads = self._flights.join(name)
            if leads:
                try:
                    return await self._lead(read, keys, cause, flight)
                except Exception as error:
                    self._flights.finish(flight, error)
                    raise
                finally:
                    self._flights.finish(flight)
                    del flight  # Or an exception and its own traceback would keep each other alive.
            outcome = await flight.follow(read.began, deadline)
            if isinstance(outcome, dict) and all(read.serve(key, outcome[key].data) for key in keys):
                return None
            if isinstance(flight.outcome, Exception) and cause.verdict == FAILED:
                raise flight.outcome
            if isinstance(outcome, Exception) and (failures := failures + 1) == SHARED_TRIES:
                raise outcome
            if time.monotonic() >= deadline:
                return NO_TURN._replace(verdict=BUSY)

    async def _lead(self, read: Read, keys: Sequence[bytes], cause: Reply, flight: Flight) -> Reply | None:
        policy, outage, backs_off = read.policy, cause == DEGRADED, cause.verdict == FAILED
        if not outage and (ms := await self._asker.pay(read)):
            return Reply(SHED, ms=ms)
        if not (turn := await self._turns.take(read, outage=outage)):
            return NO_TURN
        tickets: list[Ticket] = []
        try:
            for key in keys if outage and policy.local else ():
                await self._reserve(key, tickets)
            # Later callers may not share this load. They start their own, unless the origin is failing.
            flight.start_load(policy.max_load)
            if not backs_off:
                self._flights.close(flight)
            rows = await self._loader.call(read, keys, turn.is_counted, backs_off * cause.ms / 1000)
            replies = read.serve_rows(rows)
            if read.may_share():
                for ticket in tickets:
                    row, data = rows[ticket.key], replies[ticket.key].data
                    ttl = (policy.expiry.absence_ttl if row is None else None) or read.ttl_of(row)
                    self._local.store(ticket, read, data, math.inf if ttl is None else ttl, read.tags_of(row))
                self._flights.finish(flight, replies)
            return None
        finally:
            self._local.release(tickets)
            del flight  # As in `load`.
            await self._turns.end(turn)

    async def _reserve(self, key: bytes, tickets: list[Ticket]) -> None:
        """A row is kept locally only while its server is out, as the server's return empties that cache.

        One that is merely full would never tell of the key's invalidation, since it has no such key.
        """
        tickets.append(self._local.reserve(key))  # First, so that a recovery from now on voids it.
        if await self._router.is_up(key):
            self._local.release([tickets.pop()])
