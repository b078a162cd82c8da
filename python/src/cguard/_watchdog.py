"""Keeps leases, locks and rebuilds alive while their holders are, up to a limit."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import redis

from cguard._router import Router
from cguard._runtime import Runtime
from cguard._settings import log
from cguard.errors import CguardError

IDLE_SECONDS = 2.0


@dataclass(eq=False)
class Hold:
    key: bytes
    token: int
    ttl: float
    renew_until: float
    on_lost: Callable[[], None] | None = None
    renewed_at: float = field(default_factory=time.monotonic)
    tried_at: float = 0.0
    revoked: bool = False

    @property
    def lost(self) -> bool:
        """Also true if the watchdog itself was held up for too long."""
        return self.revoked or time.monotonic() >= self.renewed_at + self.ttl

    @property
    def due_at(self) -> float:
        """A failed renewal is tried again sooner than a good one is repeated."""
        renew_at = max(self.renewed_at + self.ttl / 3, self.tried_at + self.ttl / 10)
        end = self.renewed_at + self.ttl
        return min(renew_at, end) if renew_at < self.renew_until else end


class Watchdog:
    def __init__(self, router: Router, runtime: Runtime) -> None:
        self._router, self._runtime = router, runtime
        self._holds: set[Hold] = set()
        self._closed = False
        self._lock = threading.Lock()
        self._alarm = runtime.event()
        self._wakes_at: float | None = None
        """None while it is not running."""

    def watch(
        self, key: bytes, token: int, ttl: float, limit: float, on_lost: Callable[[], None] | None = None
    ) -> Hold:
        hold = Hold(key, token, ttl, time.monotonic() + limit, on_lost)
        with self._lock:
            self._holds.add(hold)
            if self._wakes_at is None:
                self._wakes_at = 0.0
                self._runtime.spawn(self._run, "watchdog")
            elif hold.due_at < self._wakes_at:
                self._alarm.set()
        return hold

    def forget(self, hold: Hold) -> None:
        with self._lock:
            self._holds.discard(hold)

    async def _run(self) -> None:
        idle = False
        while True:
            now = time.monotonic()
            with self._lock:
                if (idle or self._closed) and not self._holds:
                    self._wakes_at = None
                    return
                idle = not self._holds
                wakes_at = self._wakes_at = min((h.due_at for h in self._holds), default=now + IDLE_SECONDS)
                alarm = self._alarm = self._runtime.event()
            if wakes_at > now and await alarm.wait(wakes_at - now):
                idle = False
            await self._renew()

    async def _renew(self) -> None:
        now = time.monotonic()
        with self._lock:
            # Those nearly due go along, so that many holds cost few round trips.
            due = [hold for hold in self._holds if hold.due_at <= now + hold.ttl / 12]
        alive = [hold for hold in due if not hold.lost and now < hold.renew_until]
        try:
            commands = [(b"CGUARD.EXTEND", hold.key, hold.token, hold.ttl) for hold in alive]
            replies = await self._router.pipeline(commands, urgent=True)
        except (CguardError, redis.RedisError) as error:
            log.warning("cannot renew leases and locks: %s", error)
            replies = [error] * len(alive)
        for hold, reply in zip(alive, replies, strict=True):
            if reply == 1 and not hold.lost:
                hold.renewed_at = now
            hold.revoked |= reply == 0 or isinstance(reply, redis.ResponseError)
        for hold in due:
            hold.tried_at = now  # Also for one that is past its limit, which would otherwise stay due.
            if hold.lost and hold in self._holds:
                self.forget(hold)
                if hold.on_lost:
                    hold.on_lost()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._holds.clear()
            self._alarm.set()
