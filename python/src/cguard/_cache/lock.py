"""A lock that the watchdog keeps alive, and that tells its holder when it is lost."""

import contextlib
import contextvars
import os
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from cguard import _protocol as protocol
from cguard._cache.engine import Engine
from cguard._cache.loader import enter
from cguard._cache.settings import Duration, check_seconds, log, printable
from cguard._cache.watchdog import Hold
from cguard.errors import LockLost, LockNotAcquired, Unavailable

_taken: contextvars.ContextVar[tuple["BaseLock", ...]] = contextvars.ContextVar("cguard_locks", default=())


class BaseLock:
    """One holder's use of a lock. It is not re-entrant, and not for several threads or tasks to share."""

    def __init__(
        self,
        engine: Callable[[], Engine],
        key: bytes,
        ttl: Duration,
        wait: Duration,
        max_hold: Duration,
        on_lost: Callable[[], Any] | None,
        around: Callable[[], Any] | None,
    ) -> None:
        self._engine, self._key, self._on_lost, self._around = engine, key, on_lost, around
        self._ttl, self._max_hold = check_seconds("ttl", ttl), check_seconds("max_hold", max_hold)
        self._wait = check_seconds("wait", wait, least=0)
        self._hold: Hold | None = None
        self._holder: Hashable = None
        self._holder_pid = 0

    @property
    def token(self) -> int:
        """The fencing token, which grows with each holder. 0 while the lock is not held."""
        return self._hold.token if self._hold else 0

    @property
    def lost(self) -> bool:
        return self._hold is not None and (self._hold.lost or self._holder_pid != os.getpid())

    def check(self) -> None:
        """Raise LockLost unless the lock is still held, as far as this process knows."""
        if self._hold is None or self.lost:
            raise LockLost(f"the lock {printable(self._key)!r} is not held")

    async def _acquire(self) -> None:
        if self._hold:
            raise RuntimeError("this lock object is in use: call guard.lock() again for another holder")
        engine, name = self._engine(), printable(self._key)
        # The context and the thread must both match: a task inherits its parent's context, and a
        # pool's thread serves many requests.
        holder = (engine, engine.runtime.current(), self._key)
        held = [lock for lock in _taken.get() if lock._hold and not lock.lost]
        if any(lock._holder == holder for lock in held):
            raise LockNotAcquired(f"the lock {name!r} is held by this same caller: a recursion")
        command, deadline = protocol.lock(self._key, self._ttl), time.monotonic() + self._wait
        acquire = partial(engine.watchdog.acquire, command, self._ttl, self._max_hold)
        # A wait takes a connection of its own, which a free lock does not need.
        if not (hold := await acquire() or (await acquire(deadline) if self._wait else None)):
            raise LockNotAcquired(f"the lock {name!r} was not free within {self._wait:g} s")

        async def tell_holder() -> None:
            log.warning("lost the lock %r", name)
            if self._on_lost:
                async with contextlib.AsyncExitStack() as stack:
                    await enter(stack, self._around)
                    await engine.runtime.call(self._on_lost)

        # In the holder's context: the watchdog has that of whoever started it.
        hold.on_lost = partial(
            contextvars.copy_context().run, engine.runtime.spawn_or_run, tell_holder, "lock"
        )
        self._hold, self._holder, self._holder_pid = hold, holder, os.getpid()
        _taken.set((*held, self))

    async def _release(self, failing: bool) -> None:
        """Raises LockLost for a lock that was not held throughout, unless another exception is under way."""
        hold, lost, self._hold, self._holder = self._hold, self.lost, None, None
        if hold is None or self._holder_pid != os.getpid():  # After a fork, it is the parent's to release.
            return
        engine = self._engine()
        engine.watchdog.forget(hold)
        try:
            lost |= not await engine.router.call(protocol.unlock(self._key, hold.token), urgent=True)
        except Unavailable as error:
            log.warning("the lock %r is left to run out: %s", printable(self._key), error)
        if lost and not failing:
            raise LockLost(f"the lock {printable(self._key)!r} was lost while it was held")
