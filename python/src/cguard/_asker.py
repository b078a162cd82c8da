"""Asks the server what to do about a key, in as many commands as its filter and budget need.

One is enough where they share the key's slot. On a cluster without hash tags they are asked apart.
"""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import redis

from cguard._policy import BUSY, FILTERED, HIT, MISS, NEGATIVE, SHED, STALE, Budget, Policy, Read, Reply
from cguard._router import Router, checked
from cguard._runtime import Command
from cguard.errors import Unavailable

KNOWN_KEYS = 10_000
CANNOT_LEASE = (Unavailable, redis.OutOfMemoryError)
_reply = Reply._make


class Asker:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._topology = router.topology
        self._known: OrderedDict[bytes, None] = OrderedDict()
        """Keys that lately had a value. They skip the filter, and so can be refreshed ahead."""
        self._spent_until: dict[bytes, float] = {}

    async def ask(self, read: Read, wait: float | None = None) -> Reply:
        key, policy, _, _, item = read
        command = (b"CGUARD.GET", key, *policy.read_args)
        if item is None and policy.budget is None:
            return _reply(await self._router.call(command, wait=wait))
        await self._topology.ready()
        # These two are left set only if they must be asked apart.
        gate, budget = policy.filter if item is not None else None, policy.budget
        if gate is not None and item is not None and self._topology.together(key, gate):
            command, gate = (*command, b"FILTER", gate, item), None
        if budget and self._topology.together(key, budget.key):
            command, budget = (*command, b"BUDGET", *budget), None
        if wait is not None or key in self._known:
            gate = None
        may_be_turned_away = gate is not None or (budget and self.spent_for(budget))
        if may_be_turned_away and (reply := await self._screen(read, gate, budget)):
            return reply
        reply = _reply(await self._router.call(command, wait=wait))
        if reply.data is None:
            self._known.pop(key, None)
        return await self._pay(read, reply, budget) if budget and reply.token else reply

    async def look(self, read: Read) -> Reply:
        return _reply(await self._router.call((b"CGUARD.GET_RO", read.key, *read.policy.peek_args)))

    async def _screen(self, read: Read, gate: bytes | None, budget: Budget | None) -> Reply | None:
        """Settles a read without a write, if it can, so that what is turned away leaves no key."""
        reply = await self.look(read)
        if reply.verdict == HIT and gate is not None:
            self._known[read.key] = None
            if len(self._known) > KNOWN_KEYS:
                self._known.popitem(last=False)
        if reply.verdict in (HIT, NEGATIVE):
            return reply
        if (
            reply.verdict == MISS
            and gate is not None
            and not (await self.passes(gate, [read.item or b""]))[0]
        ):
            return Reply(FILTERED)
        if reply.verdict != BUSY and budget and (ms := self.spent_for(budget)):
            return await self.or_stale(read, Reply(SHED, ms=ms)) if reply.verdict == MISS else reply
        return None

    async def _pay(self, read: Read, reply: Reply, budget: Budget) -> Reply:
        ms = 1
        try:
            if not (ms := await self.spend(budget)):
                return reply
        finally:
            if ms:
                with contextlib.suppress(Unavailable):
                    await self._router.call((b"CGUARD.UNLOCK", read.key, reply.token), urgent=True)
        return (
            await self.or_stale(read, Reply(SHED, ms=ms))
            if reply.verdict == MISS
            else reply._replace(token=0)
        )

    def spent_for(self, budget: Budget) -> int:
        """Milliseconds for which the budget is known to have no room."""
        return max(0, round((self._spent_until.get(budget.key, 0) - time.monotonic()) * 1000))

    async def spend(self, budget: Budget) -> int:
        """0 if one load may go ahead, else the milliseconds until there is room."""
        try:
            allowed, _, retry_ms = await self._router.call((b"CGUARD.RATELIMIT", *budget))
        except CANNOT_LEASE:  # The lease still allows only one load a key.
            return 0
        if allowed:
            self._spent_until.pop(budget.key, None)
        else:
            self._spent_until[budget.key] = time.monotonic() + retry_ms / 1000
        return int(retry_ms)

    async def passes(self, gate: bytes, items: Sequence[bytes]) -> list[int]:
        """A filter that cannot be asked turns nothing away."""
        try:
            return list(await self._router.call((b"CGUARD.BF.CHECK", gate, *items)))
        except Unavailable:
            return [1] * len(items)

    async def or_stale(self, read: Read, refusal: Reply) -> Reply:
        if read.policy.stale_on_error and (found := await self.peek([read.key], read.policy, on_error=True)):
            return found[read.key]
        return refusal

    async def peek(self, keys: Sequence[bytes], policy: Policy, on_error: bool = False) -> dict[bytes, Reply]:
        """What can be served with no write, from servers that still serve reads."""
        replies = await self.look_at_all(keys, policy, on_error)
        return {key: reply for key, reply in replies.items() if reply.verdict in (HIT, STALE, NEGATIVE)}

    async def look_at_all(
        self, keys: Sequence[bytes], policy: Policy, on_error: bool = False
    ) -> dict[bytes, Reply]:
        args: Command = () if on_error and policy.stale_on_error else policy.peek_args
        keys = [key for key in keys if await self._router.serves_reads(key)]
        answers: list[Any] = await self._router.pipeline([(b"CGUARD.GET_RO", key, *args) for key in keys])
        return {
            key: _reply(checked(answer))
            for key, answer in zip(keys, answers, strict=True)
            if not isinstance(answer, Unavailable)
        }
