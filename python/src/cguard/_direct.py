"""Loading while Redis cannot grant leases: one load for a key, and a bounded number at once."""

import contextvars
import math
import time
from collections.abc import Callable, Sequence

from cguard._api.serializer import serialize
from cguard._flights import Flight, Flights
from cguard._loader import timed_load
from cguard._local import LocalCache
from cguard._policy import BUSY, FAILED, SHED, Load, Policy, Reply
from cguard._router import Router
from cguard._runtime import Runtime
from cguard._settings import Settings
from cguard._stats import Stats

RETRY_MS = 1000
_holding_slot = contextvars.ContextVar("cguard_holding_slot", default=False)


class DirectLoads:
    def __init__(self, router: Router, local: LocalCache, runtime: Runtime, settings: Settings) -> None:
        self._router, self._local = router, local
        self._flights = Flights(runtime)
        self._slots = runtime.slots(settings.direct_loads)

    def invalidate(self, key: bytes) -> None:
        """Later callers do not join a load that is under way."""
        for nested in (False, True):
            if flight := self._flights.open.get((key, nested)):
                self._flights.close_doors(flight)

    async def load(
        self, keys: Sequence[bytes], loader: Callable[[list[bytes]], Load], policy: Policy, stats: Stats
    ) -> dict[bytes, Reply]:
        deadline = time.monotonic() + policy.wait
        replies: dict[bytes, Reply] = {}
        stats.degraded += len(keys)
        while unanswered := [key for key in keys if key not in replies]:
            # A caller who holds a slot must not follow one who is waiting for it.
            boarded = {key: self._flights.board((key, _holding_slot.get())) for key in unanswered}
            if led := {key: flight for key, (flight, leads) in boarded.items() if leads}:
                replies |= await self._lead(led, loader(list(led)), policy, stats, deadline)
            for key in boarded.keys() - led.keys():
                reply = await boarded[key][0].follow(0, deadline)
                if reply or time.monotonic() >= deadline:
                    replies[key] = reply or Reply(BUSY, ms=RETRY_MS)
        return replies

    async def _lead(
        self, flights: dict[bytes, Flight], load: Load, policy: Policy, stats: Stats, deadline: float
    ) -> dict[bytes, Reply]:
        replies: dict[bytes, Reply] = {}
        tickets = []
        try:
            # Kept locally only in an outage, whose end empties that cache. A server that is merely
            # full would never tell of the key's invalidation, as it has no such key.
            for key in flights if policy.local else ():
                tickets.append(self._local.reserve(key))  # First, so that a recovery from now on voids it.
                if await self._router.is_up(key):
                    self._local.release(tickets.pop())
            for flight in flights.values():
                # Nobody can tell of other processes' writes now, so joining late loses nothing.
                flight.began = math.inf
                flight.hopeless_at = deadline + policy.max_load
            replies = await self._load_in_slot(list(flights), load, policy, stats, deadline)
            for ticket in tickets:
                if (reply := replies[ticket.key]).verdict != SHED:
                    ttl = policy.ttl if reply.data is not None else min(policy.ttl, policy.absence_ttl or 60)
                    self._local.store(ticket, policy, reply.data, ttl)
            return replies
        except Exception:
            replies = dict.fromkeys(flights, Reply(FAILED, ms=RETRY_MS))
            raise
        finally:
            for ticket in tickets:
                self._local.release(ticket)
            for key, flight in flights.items():
                self._flights.land(flight, replies.get(key))

    async def _load_in_slot(
        self, keys: list[bytes], load: Load, policy: Policy, stats: Stats, deadline: float
    ) -> dict[bytes, Reply]:
        # A loader that calls another cached function must not wait for a second slot.
        nested = _holding_slot.get()
        if not nested and not await self._slots.acquire(max(deadline - time.monotonic(), 0.001)):
            return dict.fromkeys(keys, Reply(SHED, ms=RETRY_MS))
        mark = _holding_slot.set(True)
        try:
            rows = await timed_load(load, stats)
        finally:
            _holding_slot.reset(mark)
            if not nested:
                self._slots.release()
        return {key: Reply.of_load(serialize(policy.serializer, key, rows.get(key))) for key in keys}
