"""A lock that the watchdog keeps alive, and that tells its holder when it is lost."""

import contextvars
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from cguard._api.keys import Key, printable, to_bytes
from cguard._engine import Engine
from cguard._settings import check_seconds, log
from cguard._watchdog import Hold
from cguard.errors import LockLost, LockNotAcquired, Unavailable


class BaseLock:
    """One holder's use of a lock. It is not re-entrant, and not for several threads or tasks to share."""

    def __init__(
        self,
        engine: Callable[[], Engine],
        name: Key,
        ttl: float,
        wait: float,
        max_hold: float,
        on_lost: Callable[[], Any] | None,
    ) -> None:
        self._engine, self._key, self._on_lost = engine, to_bytes(name), on_lost
        self._ttl, self._max_hold = check_seconds("ttl", ttl), check_seconds("max_hold", max_hold)
        self._wait = check_seconds("wait", wait, least=0)
        self._hold: Hold | None = None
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
        engine, deadline = self._engine(), time.monotonic() + self._wait
        command = (b"CGUARD.LOCK", self._key, self._ttl)
        token = await engine.router.call(command)
        while not token and (left := deadline - time.monotonic()) > 0:
            token = await engine.router.call(command, wait=left)
        if not token:
            raise LockNotAcquired(f"the lock {printable(self._key)!r} was not free within {self._wait:g} s")

        async def tell_holder() -> None:
            log.warning("lost the lock %r", printable(self._key))
            if self._on_lost:
                await engine.runtime.call(self._on_lost)

        self._holder_pid = os.getpid()
        # In the holder's context: the watchdog has that of whoever started it.
        tell = partial(contextvars.copy_context().run, engine.runtime.spawn, tell_holder, "lock")
        self._hold = engine.watchdog.watch(self._key, token, self._ttl, self._max_hold, tell)

    async def _release(self, failing: bool) -> None:
        """Raises LockLost for a lock that was not held throughout, unless another exception is under way."""
        hold, lost, self._hold = self._hold, self.lost, None
        if hold is None or self._holder_pid != os.getpid():  # After a fork, it is the parent's to release.
            return
        engine = self._engine()
        engine.watchdog.forget(hold)
        try:
            lost |= not await engine.router.call((b"CGUARD.UNLOCK", self._key, hold.token), urgent=True)
        except Unavailable as error:
            log.warning("the lock %r is left to run out: %s", printable(self._key), error)
        if lost and not failing:
            raise LockLost(f"the lock {printable(self._key)!r} was lost while it was held")
