"""Gets the server's verdict on each key of a read.

The server applies the filter and the budget itself where one command can name them. On a cluster they
may be in other slots, and a large batch takes several commands. Then `ask` applies them, in the server's
order: the entry, the filter, the budget.
"""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

from redis.exceptions import OutOfMemoryError, TryAgainError

from cguard import _protocol as protocol
from cguard._cache.outbox import Outbox
from cguard._cache.policy import Isolation
from cguard._cache.read import BYPASSED, DEGRADED, Read, Replies
from cguard._cache.watchdog import Watchdog
from cguard._protocol import FILTERED, HIT, MISS, NEGATIVE, SHED, STALE, Rate, Reply, reply_of
from cguard._transport import Router, checked
from cguard.errors import Unavailable

KEYS_PER_COMMAND = 500
KNOWN_KEYS = 10_000
CANNOT_LEASE = (Unavailable, OutOfMemoryError, TryAgainError)
ANSWERED = (HIT, STALE, NEGATIVE, FILTERED)

RawReplies = dict[bytes, Any]
"""Each key's reply as the server sent it. Making a `Reply` of each would double the cost of a batch."""


class Asker:
    def __init__(self, router: Router, outbox: Outbox, watchdog: Watchdog) -> None:
        self._router, self._outbox, self._watchdog = router, outbox, watchdog
        self._known: OrderedDict[bytes, None] = OrderedDict()
        """Keys that lately had a value. They skip a filter in another slot, so they are refreshed ahead."""
        self._spent_until: dict[bytes, float] = {}

    async def ask(self, read: Read, keys: Sequence[bytes], wait: float | None = None) -> RawReplies:
        """Any lease goes into `read.leases`. `wait` is for one key, which has passed the filter already."""
        if (isolation := read.isolation()) is not Isolation.SHARED:
            found = await self._screen(read, keys) if isolation is Isolation.SNAPSHOT else {}
            return dict.fromkeys(keys, BYPASSED) | found
        try:
            await self._router.ready()
        except Unavailable:
            return dict.fromkeys(keys, DEGRADED)
        replies: RawReplies = dict.fromkeys(await self._outbox.replay(keys), DEGRADED)
        gate = read.policy.filter if read.item and wait is None else None
        budget = None if read.paid else read.policy.budget

        if gate is not None and not self._reaches(gate, keys):
            unknown = [key for key in keys if key not in self._known and key not in replies]
            replies |= self._remember(await self._screen(read, unknown))
            gate = None
        if budget and not (len(keys) <= KEYS_PER_COMMAND and self._reaches(budget.key, keys)):
            if ms := self._spent_for(budget):  # No lease is taken, so what is shed leaves no key.
                found = await self._peek(read, [key for key in keys if key not in replies], gate is not None)
                replies |= {k: _shed(r, ms) for k, r in found.items() if r.verdict != protocol.BUSY}
            budget = None

        rest = [key for key in keys if key not in replies] if replies else keys
        asked = await self.accept(read, await self._send(read, self._group(rest), gate, budget, wait))
        if read.leases and (ms := await self.pay(read)):
            asked |= {key: _shed(reply_of(asked[key]), ms) for key in read.leases if key in asked}
            await self._watchdog.release(read.leases)
        return replies | asked if replies else asked

    def _reaches(self, other: bytes, keys: Sequence[bytes]) -> bool:
        return not self._router.is_cluster or all(self._router.together(key, other) for key in keys)

    def _group(self, keys: Sequence[bytes]) -> list[Sequence[bytes]]:
        """The keys of each command."""
        slots: defaultdict[int, list[bytes]] = defaultdict(list)
        for key in keys if self._router.is_cluster else ():
            slots[self._router.slot(key)].append(key)
        size = KEYS_PER_COMMAND
        return [same[at : at + size] for same in slots.values() or [keys] for at in range(0, len(same), size)]

    async def _send(
        self,
        read: Read,
        groups: list[Sequence[bytes]],
        gate: bytes | None,
        budget: Rate | None,
        wait: float | None = None,
    ) -> RawReplies:
        """A key whose command failed has the exception as its reply."""
        brief = wait is None and not read.policy.local
        commands = [
            protocol.read(keys, read.policy.read_options, gate, read.items_of(keys), budget, brief)
            for keys in groups
        ]
        try:
            if len(commands) == 1:
                results = [await self._router.call(commands[0], wait=wait)]
            else:
                results = await self._router.pipeline(commands)
        except CANNOT_LEASE as error:
            results = [error] * len(commands)
        replies: RawReplies = {}
        for keys, command, result in zip(groups, commands, results, strict=True):
            if isinstance(result, TryAgainError) and len(keys) > 1:  # Their slot is moving.
                replies |= await self._send(read, [[key] for key in keys], gate, None)
            elif isinstance(result, Exception):
                replies |= dict.fromkeys(keys, result)
            else:
                replies.update(zip(keys, protocol.replies_to(command, result), strict=True))
                read.paid |= bool(budget) and any(protocol.undo(command, result))
        return replies

    async def accept(self, read: Read, replies: RawReplies) -> RawReplies:
        """Takes up the leases. A server that cannot grant any is asked what it can tell without a write."""
        policy, errors = read.policy, {}
        for key, reply in replies.items():
            if type(reply) is bytes:
                continue
            if type(reply) is not list:
                errors[key] = reply
                continue
            if reply[1] is None:
                self._known.pop(key, None)
            if reply[2]:
                read.leases[key] = self._watchdog.watch(key, reply[2], policy.lease, policy.max_load)
        for error in errors.values():
            if not isinstance(error, CANNOT_LEASE):
                raise error
        if errors:
            replies |= dict.fromkeys(errors, DEGRADED) | await self._screen(read, list(errors))
        return replies

    async def _screen(self, read: Read, keys: Sequence[bytes]) -> Replies:
        """The keys that the entry or the filter settles, with no write."""
        found = await self._peek(read, keys, gated=True)
        return {key: reply for key, reply in found.items() if reply.verdict in ANSWERED}

    async def _peek(self, read: Read, keys: Sequence[bytes], gated: bool) -> Replies:
        replies = dict.fromkeys(keys, DEGRADED) | await self.peek(keys, read.policy.takes_stale)
        missing = [key for key in keys if replies[key].verdict not in ANSWERED]
        if gated and missing and read.item and (gate := read.policy.filter) is not None:
            (passes,) = await self._router.pipeline([protocol.filter_check(gate, read.items_of(missing))])
            if not isinstance(passes, Unavailable):  # A filter that cannot be asked turns nothing away.
                turned_away = (key for key, ok in zip(missing, checked(passes), strict=True) if not ok)
                replies |= dict.fromkeys(turned_away, Reply(FILTERED))
        return replies

    async def peek(self, keys: Sequence[bytes], takes_stale: bool) -> Replies:
        """The entries as they are, from the servers that serve reads and have heard of every invalidation."""
        keys = [key for key in keys if await self._router.serves_reads(key) and self._outbox.is_current(key)]
        results = await self._router.pipeline([protocol.peek(key, takes_stale) for key in keys])
        return {
            key: Reply(*checked(result))
            for key, result in zip(keys, results, strict=True)
            if not isinstance(result, Unavailable)
        }

    async def discard(self, values: Replies) -> list[Any]:
        """Drops each value if it is still there, so that readers do not revoke each other's leases."""
        return await self._router.pipeline(
            [protocol.discard(key, r.data or b"") for key, r in values.items()]
        )

    def _remember(self, replies: Replies) -> Replies:
        """A stale value is left out, so that it is asked for again and refreshed."""
        self._known.update((key, None) for key, reply in replies.items() if reply.verdict == HIT)
        for _ in range(len(self._known) - KNOWN_KEYS):
            self._known.popitem(last=False)
        return {key: reply for key, reply in replies.items() if reply.verdict != STALE}

    async def pay(self, read: Read) -> int:
        """Spends one load of the budget, unless that is done. 0, or the milliseconds until there is room."""
        if read.paid or not (budget := read.policy.budget):
            return 0
        try:
            admission = protocol.admission(await self._router.call(protocol.rate_limit(budget)))
        except CANNOT_LEASE:  # The lease still allows only one load a key.
            admission = protocol.Admission(True, 0, 0)
        self._spent_until[budget.key] = time.monotonic() + admission.retry_after
        read.paid = admission.allowed
        return 0 if read.paid else max(1, self._spent_for(budget))

    def _spent_for(self, budget: Rate) -> int:
        """Milliseconds for which the budget is known to have no room."""
        return max(0, round((self._spent_until.get(budget.key, 0) - time.monotonic()) * 1000))


def _shed(reply: Reply, ms: int) -> Reply:
    """The reply of a read that may not load."""
    return Reply(SHED, ms=ms) if reply.verdict == MISS else reply._replace(token=0)
