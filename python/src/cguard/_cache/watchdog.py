"""Keeps leases, locks and rebuilds alive while their holders are, up to a limit."""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import redis

from cguard import _protocol as protocol
from cguard._runtime import Command, Runtime
from cguard._transport import Router
from cguard.errors import CguardError

IDLE_SECONDS = 2.0


@dataclass(eq=False)
class Hold:
    """A token that is being kept alive."""

    key: bytes
    token: int
    ttl: float
    renew_until: float
    renewed_at: float
    on_lost: Callable[[], None] | None = None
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
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()
        """One that an interrupt has taken from its holder runs out."""
        self._closed = False
        self._lock = threading.Lock()
        self._alarm = runtime.event()
        self._wakes_at: float | None = None
        """None while it is not running."""

    async def acquire(self, command: Command, ttl: float, limit: float, deadline: float = 0) -> Hold | None:
        """Sends a command that grants a token for `ttl`, and waits for it until the deadline.

        The hold is dated when the command was sent, as the server cannot have granted it earlier. If that
        is long ago, after a wait or a pause of this process, it is renewed before it is trusted.
        """
        key, wait = protocol.key_of(command), deadline - time.monotonic()
        while True:
            sent_at = time.monotonic()
            token = await self._router.call(command, wait=wait if wait > 0 else None)
            if token and time.monotonic() - sent_at > ttl / 3:
                sent_at, renewed = time.monotonic(), False
                try:
                    renewed = await self._router.call(protocol.extend(key, token, ttl), urgent=True)
                finally:
                    if not renewed:
                        await self._send([protocol.unlock(key, token)])
                token *= renewed
            if token:
                return self.watch(key, token, ttl, limit, sent_at)
            if (wait := deadline - time.monotonic()) <= 0:
                return None

    def watch(self, key: bytes, token: int, ttl: float, limit: float, since: float | None = None) -> Hold:
        """Renews the token for `limit` seconds."""
        now = time.monotonic()
        hold = Hold(key, token, ttl, now + limit, since or now)
        with self._lock:
            self._holds.add(hold)
            if self._wakes_at is None:
                self._wakes_at = 0.0 if self._runtime.spawn(self._run, "watchdog") else None
            elif hold.due_at < self._wakes_at:
                self._alarm.set()
        return hold

    def forget(self, hold: Hold) -> None:
        with self._lock:
            self._holds.discard(hold)

    async def end(self, holds: dict[bytes, Hold], command: Callable[[bytes, int], Command]) -> list[Any]:
        """Sends a command that ends each hold. Those whose command failed stay in `holds`."""
        ending = list(holds.values())
        replies = await self._send([command(hold.key, hold.token) for hold in ending])
        for hold, reply in zip(ending, replies, strict=True):
            if not isinstance(reply, Exception):
                self.forget(holds.pop(hold.key))
        return replies

    async def release(self, holds: dict[bytes, Hold]) -> None:
        """Gives up every hold. One that Redis cannot be told of runs out."""
        if holds:
            commands = [protocol.unlock(hold.key, hold.token) for hold in holds.values()]
            while holds:
                self.forget(holds.popitem()[1])
            await self._send(commands)

    async def _send(self, commands: list[Command]) -> list[Any]:
        try:
            return await self._router.pipeline(commands, urgent=True)
        except (CguardError, redis.RedisError) as error:
            return [error] * len(commands)

    async def _run(self) -> None:
        try:
            await self._renew_until_idle()
        except BaseException:  # Cancelled, so the next hold starts it again.
            self._wakes_at = None
            raise

    async def _renew_until_idle(self) -> None:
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
        replies = await self._send([protocol.extend(hold.key, hold.token, hold.ttl) for hold in alive])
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
