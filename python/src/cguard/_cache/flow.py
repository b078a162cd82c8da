"""The read of any number of keys: act on each verdict until every key has a result.

| Verdict                       | Then                                                  |
| a value, an absence, filtered | serve it; discard a value that cannot be read         |
| a lease                       | load, fill and serve                                  |
| busy                          | wait for one key, then ask again                      |
| no lease to be had            | a stale value, a load without a lease, or a refusal   |
"""

import dataclasses
import itertools
import random
import time
from collections.abc import Sequence
from typing import Any

from cguard import _protocol as protocol
from cguard._cache.asker import ANSWERED
from cguard._cache.cycles import closes_cycle, next_check_in
from cguard._cache.engine import Engine
from cguard._cache.flights import Flight
from cguard._cache.loader import DISMISSAL
from cguard._cache.local_reads import ask_locally
from cguard._cache.policy import Isolation
from cguard._cache.read import BYPASSED, DEGRADED, Read, Replies, could_deadlock, loading
from cguard._cache.settings import log, printable
from cguard._cache.stats import Stats
from cguard._cache.turns import NO_TURN
from cguard._protocol import BUSY, FAILED, FILTERED, HIT, MISS, SHED, Reply, reply_of
from cguard.errors import Busy, Failed, Refused, SerializationError, Shed, Unavailable

KEYS_AT_ONCE = 5000
"""A larger batch takes more round trips, so that its raw replies are never all in memory."""
MOST_DISCARDS = 2
"""Old and new code may each replace what the other stores. After so many rounds a call loads for itself."""
LOCAL = b"local_hits"
REFUSALS: dict[bytes, type[Refused]] = {BUSY: Busy, FAILED: Failed, SHED: Shed}


class Flow:
    def __init__(self, engine: Engine, read: Read) -> None:
        self._engine, self._read, self._policy = engine, read, read.policy
        self._refusals: Replies = {}
        self._verdicts: dict[bytes, int] = {}
        self._discards = 0
        self._deadline: float | None = None
        self._led: tuple[bytes, Flight] | None = None
        """A wait of this process whose lease this caller has inherited."""

    async def run(self, first: Any = None) -> dict[Any, Any]:
        """`first` is the reply, or the exception, that the hit path got for the read's one key."""
        if not (tracer := self._policy.tracer):
            return await self._run(first)
        with tracer.read(len(self._read.values), self._verdicts):
            return await self._run(first)

    def _count(self, verdict: bytes, count: int = 1) -> None:
        self._policy.stats.count(verdict, count)
        self._verdicts[verdict] = self._verdicts.get(verdict, 0) + count

    async def _run(self, first: Any) -> dict[Any, Any]:
        engine, read = self._engine, self._read
        try:
            replies = await self._serve_hits(first)
            while replies:
                replies = await self._act(replies)
        finally:
            self._finish_flight({})
            await engine.watchdog.release(read.leases)
        for key in [key for key in read.names if key in self._refusals] if self._refusals else ():
            reply = self._refusals[key]
            refusal = REFUSALS[reply.verdict](
                printable(key.removeprefix(self._policy.prefix)), reply.ms / 1000
            )
            if self._policy.fallback is None or read.in_background:
                raise refusal
            read.values[read.names[key]] = await engine.runtime.call(self._policy.fallback, refusal)
        return read.values

    async def _serve_hits(self, first: Any) -> Replies:
        """Asks for every key once, and returns the replies that take more work."""
        engine, read = self._engine, self._read
        values, names, rest, unasked = read.values, read.names, {}, iter(read.values)
        while some := list(itertools.islice(unasked, KEYS_AT_ONCE)):
            keys = read.keys_of(some)
            names.update(zip(keys, some, strict=True))
            if first is not None:
                read.paid = type(first) is list and bool(first[2])
                replies = await engine.asker.accept(read, {keys[0]: first})
            elif self._policy.local:
                replies = await ask_locally(engine, read, keys)
                self._count(LOCAL, len(keys) - len(replies))
            else:
                replies = await engine.asker.ask(read, keys)
            loads, hits = read.serializer.loads, 0
            for key, reply in replies.items():
                if type(reply) is bytes:
                    try:
                        values[names[key]] = loads(reply)
                    except Exception:
                        pass
                    else:
                        del names[key]
                        hits += 1
                        continue
                rest[key] = reply_of(reply)
            self._count(HIT, hits)
        return {key: rest[key] for key in names if key in rest}

    async def _act(self, replies: Replies) -> Replies:
        """Settles what it can, and returns new replies for the keys that were busy."""
        read, busy, unserved = self._read, [], {}
        unread = replies
        while bad := {k: r for k, r in unread.items() if r.verdict in ANSWERED and not read.serve(k, r.data)}:
            replies |= (unread := await self._replace(bad))
        for key, reply in replies.items():
            if reply.verdict == BUSY:
                if could_deadlock() or not read.may_wait():
                    reply = BYPASSED
                elif self._has_time():
                    busy.append(key)
                    continue
            elif reply.verdict == FAILED and reply.ms <= 1000 * DISMISSAL:
                reply = BYPASSED
            self._count(reply.verdict)
            if reply.verdict not in ANSWERED and not reply.token:
                unserved[key] = reply
        # Its own leases come first, or two batches could wait for each other.
        if read.leases:
            await self._load([key for key in read.leases if replies[key].verdict == MISS])
        if unserved:
            await self._do_without_lease(unserved)
        for key, reply in replies.items() if self._policy.audit else ():
            if reply.verdict == FILTERED and random.random() < self._policy.audit:
                await self._audit(key)
        return await self._wait(busy) if busy else {}

    async def _ask(self, keys: list[bytes]) -> Replies:
        asked = await self._engine.asker.ask(self._read, keys) if keys else {}
        return {key: reply_of(asked[key]) for key in keys}

    async def _replace(self, unreadable: Replies) -> Replies:
        """Discards values that cannot be read, and returns new replies for their keys."""
        stats, replies = self._policy.stats, {}
        self._discards += 1
        results = await self._engine.asker.discard(unreadable)
        for (key, reply), result in zip(unreadable.items(), results, strict=True):
            if result == 1:
                stats.unreadable += 1
                if stats.unreadable == 1:
                    log.warning(
                        "replacing %r, which cannot be read: %s",
                        printable(key),
                        self._read.unreadable_because,
                    )
            if reply.token:
                replies[key] = Reply(MISS, token=reply.token)
            elif isinstance(result, Exception) or self._discards > MOST_DISCARDS:
                replies[key] = DEGRADED if isinstance(result, Unavailable) else BYPASSED
        return replies | await self._ask([key for key in unreadable if key not in replies])

    def _has_time(self) -> bool:
        if self._deadline is None:
            # By default, for the load that is under way and for one more, in case that one hangs.
            self._deadline = self._read.deadline(2 * (self._policy.max_load + self._policy.lease))
            self._policy.stats.waits += self._policy.wait != 0
        return time.monotonic() < self._deadline

    async def _wait(self, busy: list[bytes]) -> Replies:
        """Waits for one key, since the others usually belong to the same load."""
        engine, (key, *others) = self._engine, busy
        engine.loader.refuse_recursion(busy)
        read, deadline = self._read, self._deadline or 0
        if own := loading():
            wait = next_check_in(time.monotonic() - read.began_at)
            if read.has_waited and await closes_cycle(engine.router, self._policy.prefix, own, key, wait):
                return {key: BYPASSED} | await self._ask(others)
            deadline = min(deadline, time.monotonic() + wait)
        read.has_waited = True
        reply, flight = await engine.waits.wait(read, key, deadline)
        self._led = (key, flight) if flight else None
        return {key: reply} | await self._ask(others)

    async def _load(self, missing: list[bytes]) -> None:
        """Keys that are merely due for a refresh go along with the missing, in one query."""
        engine, read = self._engine, self._read
        if not missing:
            later = self._policy.background and not read.in_background
            return await (
                engine.refresher.submit(read)
                if later
                else engine.loader.refresh(read, queues=read.in_background)
            )
        try:
            loaded = await engine.loader.fill(read)
        except Exception as error:
            self._finish_flight({})
            if await self._serves_stale_despite(missing, error):
                return None
            raise
        self._finish_flight(loaded or {})
        if loaded is None:
            await self._refuse(missing, NO_TURN)

    async def _refuse(self, keys: list[bytes], refusal: Reply) -> None:
        """For keys that were about to be loaded."""
        self._count(refusal.verdict, len(keys))
        self._refusals |= dict.fromkeys(set(keys) - await self._serve_stale(keys), refusal)

    def _finish_flight(self, loaded: Replies) -> None:
        if self._led:
            (key, flight), self._led = self._led, None
            self._engine.waits.flights.finish(flight, loaded.get(key))

    async def _do_without_lease(self, unserved: Replies) -> None:
        served = await self._serve_stale(
            [key for key, reply in unserved.items() if reply.verdict in REFUSALS]
        )
        for verdict in (DEGRADED.verdict, BYPASSED.verdict, FAILED, BUSY, SHED):
            keys = [key for key, reply in unserved.items() if reply.verdict == verdict and key not in served]
            if keys and not self._loads_despite(verdict):
                self._refusals |= {key: unserved[key] for key in keys}
            elif keys:
                try:
                    if refusal := await self._engine.unleased.load(self._read, keys, unserved[keys[0]]):
                        await self._refuse(keys, refusal)
                except Exception as error:
                    if not await self._serves_stale_despite(keys, error):
                        raise

    def _loads_despite(self, verdict: bytes) -> bool:
        """A caller is refused only if it has set an option that asks for that."""
        policy = self._policy
        if self._read.in_background:
            if verdict == DEGRADED.verdict:
                raise Unavailable("Redis cannot store anything now")
            return verdict == BYPASSED.verdict
        if verdict == FAILED:
            return policy.backoff is None and policy.fallback is None
        return policy.wait is None if verdict == BUSY else verdict != SHED

    async def _serve_stale(self, keys: Sequence[bytes]) -> set[bytes]:
        """With `stale_on_error`, serves the keys that have a stale value, and returns them."""
        read = self._read
        if not self._policy.stale_on_error or read.isolation() is Isolation.PRIVATE:
            return set()
        found = await self._engine.asker.peek(keys, takes_stale=True)
        return {
            key for key, reply in found.items() if reply.verdict in ANSWERED and read.serve(key, reply.data)
        }

    async def _serves_stale_despite(self, keys: Sequence[bytes], error: Exception) -> bool:
        """Raising `error` here would make a cycle, which keeps the loader's variables alive."""
        if isinstance(error, SerializationError) or len(await self._serve_stale(keys)) < len(keys):
            return False
        log.error("could not load %r; serving its stale value", printable(keys[0]), exc_info=error)
        return True

    async def _audit(self, key: bytes) -> None:
        """Asks the origin about an id that the filter turned away, and adds the id if it exists."""
        read, stats, name = self._read, self._policy.stats, self._read.names[key]
        policy = dataclasses.replace(self._policy, stats=Stats(), fallback=None, local=0, tracer=None)
        audit = dataclasses.replace(
            read, policy=policy, item=None, values=dict.fromkeys([name]), names={}, leases={}
        )
        stats.audits += 1
        try:
            read.values[name] = (await Flow(self._engine, audit).run())[name]
            if read.values[name] is not None and policy.filter is not None:
                stats.healed += 1
                log.warning("the filter %r lacked the id of %r, which exists", policy.filter, printable(key))
                await self._engine.outbox.deliver(
                    {key: (protocol.filter_add(policy.filter, read.items_of([key])),)}
                )
        except Exception:
            log.exception("could not audit %r", printable(key))
        finally:
            stats.loads += policy.stats.loads
