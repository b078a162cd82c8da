"""Bounds the loads that are under way: by permits over the whole fleet, or else in this process."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from cguard import _protocol as protocol
from cguard._cache.asker import CANNOT_LEASE
from cguard._cache.policy import Permits
from cguard._cache.read import Read, has_turn
from cguard._cache.settings import Settings
from cguard._cache.watchdog import Hold, Watchdog
from cguard._protocol import SHED, Reply
from cguard._runtime import Event, Runtime, Slots

NO_TURN = Reply(SHED, ms=1000)


@dataclass
class Turn:
    """Leave to load. It is empty where no bound applies."""

    permit: dict[bytes, Hold] = field(default_factory=dict)
    slots: Slots | None = None

    @property
    def is_counted(self) -> bool:
        return bool(self.permit or self.slots)


class Turns:
    def __init__(self, watchdog: Watchdog, runtime: Runtime, settings: Settings) -> None:
        self._watchdog, self._runtime, self._most = watchdog, runtime, settings.direct_loads
        self._slots: dict[int, Slots] = {}
        self._lines: dict[bytes, deque[Event]] = {}
        self._lock = threading.Lock()

    async def take(self, read: Read, *, outage: bool = False, queues: bool = True) -> Turn | None:
        """None if there was no turn in time. What a loader reads needs none: the loader has one."""
        policy, permits = read.policy, read.policy.permits
        if not (permits or outage) or has_turn() or (queues and not read.may_wait()):
            return Turn()
        deadline = read.deadline(policy.max_load) if queues else 0
        if permits:
            try:
                hold = await self._acquire(permits, policy.lease, deadline)
                return Turn({permits.key: hold}) if hold else None
            except CANNOT_LEASE:
                pass
        count = min(self._most, permits.limit) if permits else self._most
        slots = self._slots.setdefault(count, self._runtime.slots(count))
        if await slots.acquire(max(0, deadline - time.monotonic())):
            return Turn(slots=slots)
        # A caller who has asked for no bound goes ahead: loads that have taken this long are hung.
        return None if permits or policy.wait is not None else Turn()

    async def _acquire(self, permits: Permits, ttl: float, deadline: float) -> Hold | None:
        """Callers line up in the process, and only the first of them waits in the server."""
        command, watchdog = protocol.acquire(*permits, ttl), self._watchdog
        if permits.key not in self._lines and (hold := await watchdog.acquire(command, ttl, math.inf)):
            return hold
        if time.monotonic() >= deadline:
            return None
        is_first = self._runtime.event()
        with self._lock:
            line = self._lines.setdefault(permits.key, deque())
            line.append(is_first)
            line[0].set()
        try:
            if await is_first.wait(deadline - time.monotonic()):
                return await watchdog.acquire(command, ttl, math.inf, deadline)
            return None
        finally:
            with self._lock:
                line.remove(is_first)
                if line:
                    line[0].set()
                else:
                    del self._lines[permits.key]

    async def end(self, turn: Turn) -> None:
        if turn.slots:
            turn.slots.release()
        await self._watchdog.release(turn.permit)
