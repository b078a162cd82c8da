"""The read of one key: act on the server's verdict."""

import contextlib
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cguard._api.keys import printable
from cguard._api.serializer import deserialize
from cguard._asker import CANNOT_LEASE, Asker
from cguard._direct import DirectLoads
from cguard._flights import Flight, Flights, tick
from cguard._loader import Leases, Refresher, refresh
from cguard._local import LocalCache
from cguard._outbox import Outbox
from cguard._policy import BUSY, FAILED, FILTERED, HIT, MISS, NEGATIVE, SHED, STALE, Load, Policy, Read, Reply
from cguard._router import Router
from cguard._runtime import Runtime
from cguard._settings import Settings, log
from cguard._stats import Stats
from cguard._tracker import Tracker
from cguard._watchdog import Watchdog
from cguard.errors import Busy, Failed, NotDelivered, Refused, SerializationError, Shed, Unavailable

REFUSALS: dict[bytes, type[Refused]] = {BUSY: Busy, FAILED: Failed, SHED: Shed}


def count(stats: Stats, reply: Reply) -> None:
    if reply.verdict == HIT:
        stats.hit += 1
    else:
        name = reply.verdict.decode()
        setattr(stats, name, getattr(stats, name) + 1)


class Reader:
    def __init__(
        self,
        router: Router,
        watchdog: Watchdog,
        outbox: Outbox,
        local: LocalCache,
        runtime: Runtime,
        settings: Settings,
    ) -> None:
        self.router, self.outbox, self.local, self.runtime = router, outbox, local, runtime
        self.asker = Asker(router)
        self.flights = Flights(runtime)
        self.direct = DirectLoads(router, local, runtime, settings)
        self.refresher = Refresher(runtime, settings)
        self.tracker = Tracker(local, router.topology, runtime, settings)
        self._watchdog = watchdog

    async def get(self, read: Read) -> Any:
        key, policy = read.key, read.policy
        ticket = await self.tracker.reserve(key) if policy.local else None
        try:
            reply = await self.resolve(read)
            if ticket:
                self.local.store_reply(ticket, policy, reply)
        finally:
            if ticket:
                self.local.release(ticket)
        if reply.verdict == HIT:
            return deserialize(policy.serializer, key, reply.data)
        return await self.value_of(key, policy, reply)

    async def value_of(self, key: bytes, policy: Policy, reply: Reply) -> Any:
        """Always from bytes: the first caller gets what later ones will, and each gets its own copy."""
        if (refusal := REFUSALS.get(reply.verdict)) is None:
            return deserialize(policy.serializer, key, reply.data)
        error = refusal(printable(key), reply.ms / 1000)
        if policy.fallback is None:
            raise error
        return await self.runtime.call(policy.fallback, error)

    async def resolve(self, read: Read, may_degrade: bool = True) -> Reply:
        key, policy, stats, _, _ = read
        reply = flight = None
        try:
            if self.outbox.pending:
                self.outbox.drain_soon()
                await self.outbox.replay(key)
            began = tick()
            others_wait = self.flights.open and (key, policy.read_args) in self.flights.open
            first = Reply(BUSY) if others_wait and policy.wait else await self.asker.ask(read)
            # With stale_on_error, a stale value without a token may stand for "busy".
            if policy.wait and (first.verdict == BUSY or (policy.stale_on_error and first.verdict == STALE)):
                stats.waits += 1
                reply, flight = await self.wait(read, began, time.monotonic() + policy.wait)
            else:
                reply = first
        except CANNOT_LEASE:
            if not may_degrade:
                raise
        if reply is None:
            items = {} if read.item is None else {key: read.item}
            return (await self.degrade([key], items, lambda _: read.load, policy, stats))[key]
        count(stats, reply)
        if reply.token:
            return await self._load(read, reply, flight)
        if reply.verdict == FILTERED and policy.audit and random.random() < policy.audit:
            return await self.audit(read)
        return reply

    async def wait(self, read: Read, began: int, deadline: float) -> tuple[Reply, Flight | None]:
        """One caller waits in the server for all. If it is told to load, it gets the flight to land."""
        while (left := deadline - time.monotonic()) > 0:
            flight, leads = self.flights.board((read.key, read.policy.read_args))
            if not leads:
                if reply := await flight.follow(began, deadline):
                    return reply, None
                continue
            try:
                reply = await self.asker.ask(read, left)
                if flight.has_latecomers and reply.verdict in (HIT, NEGATIVE) and not reply.token:
                    reply = await self._confirm(read, flight) or reply
            except BaseException:
                self.flights.land(flight)
                raise
            if reply.verdict == MISS:
                # The load has yet to begin, so it is good for all who are aboard, and for nobody later.
                self.flights.close_doors(flight)
                flight.began, flight.hopeless_at = tick(), time.monotonic() + read.policy.max_load
                return reply, flight
            # The end of this caller's time is no answer for the others.
            is_answer = reply.verdict != BUSY and (reply.verdict != STALE or time.monotonic() < deadline)
            self.flights.land(flight, reply._replace(token=0) if is_answer else None)
            if reply.verdict != BUSY:
                return reply, None
        return await self.asker.ask(read), None

    async def _confirm(self, read: Read, flight: Flight) -> Reply | None:
        """Reads again for those who boarded after the wait was sent, so that all are woken only once."""
        began = tick()
        with contextlib.suppress(Unavailable):
            reply = await self.asker.look(read)
            if reply.verdict in (HIT, NEGATIVE):
                flight.began = began
                return reply
        return None

    def leases(self, policy: Policy, stats: Stats) -> Leases:
        return Leases(self.router, self._watchdog, policy, stats)

    async def _load(self, read: Read, reply: Reply, flight: Flight | None) -> Reply:
        leases = self.leases(read.policy, read.stats)
        leases.add(read.key, reply.token)
        if reply.verdict != MISS:
            return (await self.refresh(leases, read.load, read.policy, read.stats)).get(read.key, reply)
        loaded = None
        try:
            loaded = Reply.of_load((await leases.load(read.load))[read.key])
            return loaded
        except Exception as error:
            return (await self.stale_instead(error, [read.key], read.policy))[read.key]
        finally:
            if flight:
                self.flights.land(flight, loaded)

    async def refresh(self, leases: Leases, load: Load, policy: Policy, stats: Stats) -> dict[bytes, Reply]:
        """The new values, if they were loaded here and now."""
        stats.refreshes += len(leases.holds)
        if policy.background:
            await self.refresher.submit(leases, load)
            return {}
        return {key: Reply.of_load(data) for key, data in (await refresh(leases, load)).items()}

    async def stale_instead(
        self, error: Exception, keys: Sequence[bytes], policy: Policy
    ) -> dict[bytes, Reply]:
        """Raises a loader's exception, unless every key has a stale value that may be served."""
        if not policy.stale_on_error or isinstance(error, SerializationError):
            raise error
        found = await self.asker.peek(
            [k for k in keys if k not in self.outbox.pending], policy, on_error=True
        )
        if len(found) < len(keys):
            raise error
        log.error("could not load %r; serving its stale value", printable(keys[0]), exc_info=error)
        return found

    async def degrade(
        self,
        keys: Sequence[bytes],
        items: Mapping[bytes, bytes],
        loader: Callable[[list[bytes]], Load],
        policy: Policy,
        stats: Stats,
    ) -> dict[bytes, Reply]:
        """Without leases: what a read-only server can tell, and the origin for the rest."""
        trusted = [key for key in keys if key not in self.outbox.pending]
        replies = await self.asker.peek(trusted, policy)
        gated = [key for key in trusted if key in items and key not in replies]
        if gated and policy.filter is not None:
            passes = await self.asker.passes(policy.filter, [items[key] for key in gated])
            replies |= {key: Reply(FILTERED) for key, passed in zip(gated, passes, strict=True) if not passed}
        for reply in replies.values():
            count(stats, reply)
        missing = [key for key in keys if key not in replies]
        try:
            return replies | await self.direct.load(missing, loader, policy, stats)
        except Exception as error:
            return replies | await self.stale_instead(error, missing, policy)

    async def audit(self, read: Read) -> Reply:
        """Asks the origin about an id that the filter turned away, and adds the id if it exists."""
        read.stats.audits += 1
        try:
            reply = await self.resolve(read._replace(item=None, stats=(tally := Stats())))
        except Exception:
            log.exception("could not audit %r", printable(read.key))
            return Reply(FILTERED)
        finally:
            read.stats.loads += tally.loads
        if reply.data is None or read.policy.filter is None or read.item is None:
            return Reply(FILTERED)
        read.stats.healed += 1
        log.warning(
            "the filter %r lacked the id of %r, which exists", read.policy.filter, printable(read.key)
        )
        try:
            await self.outbox.deliver(read.key, (b"CGUARD.BF.ADD", read.policy.filter, read.item))
        except NotDelivered as error:
            log.warning("%s", error)
        return reply
