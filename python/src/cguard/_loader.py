"""Runs the application's loader under leases, and ends each with a fill, a failure or a release."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import redis

from cguard._api.keys import printable
from cguard._api.serializer import serialize
from cguard._policy import Load, Policy
from cguard._router import Router
from cguard._runtime import Command, Runtime
from cguard._settings import Settings, log
from cguard._stats import Stats
from cguard._watchdog import Hold, Watchdog
from cguard.errors import CguardError


async def timed_load(load: Load, stats: Stats) -> Mapping[bytes, Any]:
    stats.loads += 1
    started = time.monotonic()
    try:
        return await load()
    except Exception:
        stats.load_errors += 1
        raise
    finally:
        stats.load_seconds += time.monotonic() - started


class Leases:
    """Leases that one load will end. The watchdog keeps them alive until then."""

    def __init__(self, router: Router, watchdog: Watchdog, policy: Policy, stats: Stats) -> None:
        self._router, self._watchdog, self._policy, self._stats = router, watchdog, policy, stats
        self.holds: list[Hold] = []

    def add(self, key: bytes, token: int) -> None:
        self.holds.append(self._watchdog.watch(key, token, self._policy.lease, self._policy.max_load))

    async def load(self, load: Load) -> dict[bytes, bytes | None]:
        try:
            rows = await timed_load(load, self._stats)
        except Exception:
            await self._end([(b"CGUARD.FAIL", h.key, h.token, *self._policy.fail_args) for h in self.holds])
            raise
        except BaseException:  # Cancelled: the origin did not fail, so a waiter may go on at once.
            await self.release()
            raise
        return await self._fill(rows)

    async def _fill(self, rows: Mapping[bytes, Any]) -> dict[bytes, bytes | None]:
        policy, holds = self._policy, self.holds
        try:
            data = {hold.key: serialize(policy.serializer, hold.key, rows.get(hold.key)) for hold in holds}
        except BaseException:
            await self.release()
            raise
        replies = await self._end([policy.fill(hold.key, data[hold.key], hold.token) for hold in holds])
        self._stats.fills_refused += replies.count(0)
        # The caller has its rows whatever became of the fills.
        self.holds = [
            hold for hold, reply in zip(holds, replies, strict=True) if isinstance(reply, Exception)
        ]
        if self.holds:
            error = next(reply for reply in replies if isinstance(reply, Exception))
            log.warning("could not cache %r: %s", printable(self.holds[0].key), error)
            await self.release()
        return data

    async def release(self) -> None:
        await self._end([(b"CGUARD.UNLOCK", hold.key, hold.token) for hold in self.holds])

    async def _end(self, commands: Sequence[Command]) -> list[Any]:
        holds, self.holds = self.holds, []
        try:
            return await self._router.pipeline(commands, urgent=True)
        except (CguardError, redis.RedisError) as error:
            return [error] * len(commands)
        finally:
            for hold in holds:
                self._watchdog.forget(hold)


class Refresher:
    """Loads in the background what callers were served an older value of."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings = runtime, settings
        self._backlog: deque[tuple[Leases, Load, contextvars.Context]] = deque()
        self._working = 0
        self._lock = threading.Lock()

    async def submit(self, leases: Leases, load: Load) -> None:
        with self._lock:
            accepted = len(self._backlog) < self._settings.refresh_backlog
            if accepted:
                self._backlog.append((leases, load, contextvars.copy_context()))
        if accepted:
            self._start_next()
        else:  # A later reader is offered the lease again.
            await leases.release()

    def _start_next(self) -> None:
        with self._lock:
            if not self._backlog or self._working >= self._settings.refresh_workers:
                return
            self._working += 1
            leases, load, context = self._backlog.popleft()
        # Each load runs in its own caller's context: a tenant, say, must not leak into another's.
        context.run(self._runtime.spawn, partial(self._work, leases, load), "refresh")

    async def _work(self, leases: Leases, load: Load) -> None:
        try:
            await refresh(leases, load)
        finally:
            with self._lock:
                self._working -= 1
        self._start_next()

    async def close(self) -> None:
        deadline = time.monotonic() + self._settings.close_wait
        while (self._working or self._backlog) and time.monotonic() < deadline:
            await self._runtime.sleep(0.005)
        with self._lock:
            backlog, self._backlog = self._backlog, deque()
        for leases, _, _ in backlog:
            await leases.release()


async def refresh(leases: Leases, load: Load) -> dict[bytes, bytes | None]:
    """Its callers have a value already, so a failure is logged rather than raised."""
    key = printable(leases.holds[0].key)
    try:
        return await leases.load(load)
    except Exception:
        log.exception("could not refresh %r", key)
        return {}
