"""The read of many keys: one round trip for those that are cached, and one query for the rest."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redis.crc import key_slot
from redis.exceptions import TryAgainError

from cguard._api.keys import Key, to_bytes
from cguard._asker import CANNOT_LEASE
from cguard._flights import tick
from cguard._loader import Leases
from cguard._policy import BUSY, FAILED, FILTERED, MISS, SHED, STALE, Load, Policy, Read, Reply
from cguard._reader import Reader, count
from cguard._runtime import Command
from cguard._stats import Stats
from cguard.errors import Unavailable

KEYS_PER_COMMAND = 500


class Batch:
    def __init__(
        self,
        reader: Reader,
        keys: Sequence[Key],
        load_missing: Callable[[list[Any]], Any],
        items: Mapping[bytes, bytes],
        policy: Policy,
        stats: Stats,
    ) -> None:
        self._reader, self._load_missing, self._items = reader, load_missing, items
        self._policy, self._stats = policy, stats
        self._keys = keys
        self._names = {to_bytes(key): key for key in keys}
        self._replies: dict[bytes, Reply] = {}
        self._leaseless: set[bytes] = set()
        self._waited_for: bytes | None = None

    async def get(self) -> dict[Any, Any]:
        reader, policy = self._reader, self._policy
        values, tickets = {}, []
        try:
            for key in self._names if policy.local else ():
                if copy := reader.local.find(key, policy):
                    self._stats.local_hits += 1
                    values[key] = copy()
                elif ticket := await reader.tracker.reserve(key):
                    tickets.append(ticket)
            await self._resolve([key for key in self._names if key not in values])
            for ticket in tickets:
                reader.local.store_reply(ticket, policy, self._replies[ticket.key])
        finally:
            for ticket in tickets:
                reader.local.release(ticket)
        for key, reply in self._replies.items():
            values[key] = await reader.value_of(key, policy, reply)
        return {key: values[to_bytes(key)] for key in self._keys}

    def _load_of(self, keys: list[bytes]) -> Load:
        async def load() -> Mapping[bytes, Any]:
            names = [self._names[key] for key in keys]
            rows = await self._reader.runtime.call(self._load_missing, list(names))
            if not isinstance(rows, Mapping):
                raise TypeError(
                    f"load_missing must return a mapping of keys to values, not a {type(rows).__name__}"
                )
            # Ids in place of keys would otherwise have every row cached as absent.
            if stray := [
                name for name in rows if not isinstance(name, Key) or to_bytes(name) not in self._names
            ]:
                raise ValueError(
                    f"load_missing returned {stray[0]!r}, which is none of the keys, such as {names[0]!r}"
                )
            return {to_bytes(name): row for name, row in rows.items()}

        return load

    def _read_of(self, key: bytes) -> Read:
        return Read(key, self._policy, self._stats, self._load_of([key]), self._items.get(key))

    async def _resolve(self, keys: list[bytes]) -> None:
        reader, policy = self._reader, self._policy
        began, deadline = tick(), time.monotonic() + policy.wait
        keys = await self._gate([key for key in keys if await self._is_current(key)])
        answers = await self._without_budget(keys)
        while keys:
            answers |= await self._ask([key for key in keys if key not in answers])
            waits = time.monotonic() < deadline
            keys = [key for key, reply in answers.items() if waits and self._is_busy(key, reply)]
            await self._settle({key: answers[key] for key in answers.keys() - set(keys)})
            answers = await self._wait(keys[0], began, deadline) if keys else {}
            keys = [key for key in keys if key not in self._leaseless]
        if leaseless := [key for key in self._names if key in self._leaseless]:
            self._replies |= await reader.degrade(leaseless, self._items, self._load_of, policy, self._stats)

    def _is_busy(self, key: bytes, reply: Reply) -> bool:
        may_be_busy = self._policy.stale_on_error and reply.verdict == STALE and key != self._waited_for
        return reply.verdict == BUSY or may_be_busy

    async def _wait(self, key: bytes, began: int, deadline: float) -> dict[bytes, Reply]:
        """For one key, since others that are busy usually belong to the same load."""
        self._stats.waits += 1
        self._waited_for = key
        try:
            reply, flight = await self._reader.wait(self._read_of(key)._replace(item=None), began, deadline)
        except CANNOT_LEASE:
            self._leaseless.add(key)
            return {}
        if flight:
            self._reader.flights.land(flight)
        return {key: reply}

    async def _is_current(self, key: bytes) -> bool:
        try:
            await self._reader.outbox.replay(key)
        except CANNOT_LEASE:
            self._leaseless.add(key)
            return False
        return True

    async def _gate(self, keys: list[bytes]) -> list[bytes]:
        if self._policy.filter is None or not keys:
            return keys
        passes = await self._reader.asker.passes(self._policy.filter, [self._items[key] for key in keys])
        for key in (key for key, passed in zip(keys, passes, strict=True) if not passed):
            self._stats.filtered += 1
            audited = random.random() < self._policy.audit
            self._replies[key] = await self._reader.audit(self._read_of(key)) if audited else Reply(FILTERED)
        return [key for key in keys if key not in self._replies]

    async def _without_budget(self, keys: list[bytes]) -> dict[bytes, Reply]:
        """While the budget is known to be spent, reads take no lease, so that what is shed leaves no key."""
        asker, policy = self._reader.asker, self._policy
        if not (policy.budget and (ms := asker.spent_for(policy.budget))):
            return {}
        answers = await asker.look_at_all(keys, policy)
        for key, reply in answers.items():
            if reply.verdict in (MISS, FAILED):
                refusal = Reply(SHED, ms=ms) if reply.verdict == MISS else reply
                answers[key] = await asker.or_stale(self._read_of(key), refusal)
        return answers

    async def _ask(self, keys: list[bytes], apart: bool = False) -> dict[bytes, Reply]:
        router = self._reader.router
        try:
            await router.topology.ready()  # Only then is it known whether there are slots.
        except Unavailable:
            self._leaseless.update(keys)
            return {}
        slots: defaultdict[object, list[bytes]] = defaultdict(list)
        for key in keys:
            slots[key if apart else router.topology.is_cluster and key_slot(key)].append(key)
        groups = [
            s[at : at + KEYS_PER_COMMAND] for s in slots.values() for at in range(0, len(s), KEYS_PER_COMMAND)
        ]
        commands: list[Command] = [(b"CGUARD.MGET", len(g), *g, *self._policy.read_args) for g in groups]
        answers: dict[bytes, Reply] = {}
        error = None
        for group, reply in zip(groups, await router.pipeline(commands), strict=True):
            if isinstance(reply, TryAgainError) and not apart:
                answers |= await self._ask(group, apart=True)
            elif isinstance(reply, (*CANNOT_LEASE, TryAgainError)):
                self._leaseless.update(group)
            elif isinstance(reply, Exception):
                error = reply
            else:
                answers.update(zip(group, map(Reply._make, reply), strict=True))
        if error:  # The other groups have been granted their leases.
            await self._leases_in(answers).release()
            raise error
        return answers

    def _leases_in(self, answers: dict[bytes, Reply]) -> Leases:
        leases = self._reader.leases(self._policy, self._stats)
        for key, reply in answers.items():
            if reply.token:
                leases.add(key, reply.token)
        return leases

    async def _settle(self, answers: dict[bytes, Reply]) -> None:
        """Loads the keys that came with tokens. Those that are merely due go along with the missing."""
        reader, policy = self._reader, self._policy
        answers = {key: answers[key] for key in self._names if key in answers}
        leases = self._leases_in(answers)
        paid = any(hold.key == self._waited_for for hold in leases.holds)
        if leases.holds and not paid and (ms := await self._spend(leases)):
            for key in [key for key, reply in answers.items() if reply.verdict == MISS]:
                answers[key] = await reader.asker.or_stale(self._read_of(key), Reply(SHED, ms=ms))
        for reply in answers.values():
            count(self._stats, reply)
        self._replies |= answers
        load = self._load_of([hold.key for hold in leases.holds])
        if missing := [key for key, reply in answers.items() if reply.verdict == MISS]:
            try:
                self._replies |= {key: Reply.of_load(data) for key, data in (await leases.load(load)).items()}
            except Exception as error:
                self._replies |= await reader.stale_instead(error, missing, policy)
        elif leases.holds:
            self._replies |= await reader.refresh(leases, load, policy, self._stats)

    async def _spend(self, leases: Leases) -> int:
        """One query spends one load, however many keys it is for."""
        ms = 1
        try:
            ms = await self._reader.asker.spend(self._policy.budget) if self._policy.budget else 0
            return ms
        finally:
            if ms:
                await leases.release()
