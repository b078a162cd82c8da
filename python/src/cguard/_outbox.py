"""Invalidations, and their replay when Redis could not be reached."""

import redis

from cguard._api.keys import printable
from cguard._router import Router
from cguard._runtime import Command, Runtime
from cguard._settings import Settings, log
from cguard.errors import CguardError, NotDelivered, Unavailable

Pending = dict[bytes, tuple[Command, ...]]
"""By cache key. It outlives event loops, and a forked child inherits it."""

RETRY_SECONDS = 0.1


class Outbox:
    def __init__(self, pending: Pending, router: Router, runtime: Runtime, settings: Settings) -> None:
        self.pending = pending
        self._router, self._runtime, self._settings = router, runtime, settings
        self._draining = self._closed = False

    async def deliver(self, key: bytes, *commands: Command) -> None:
        try:
            for command in commands:
                await self._send(command)
        except (redis.ResponseError, redis.AuthenticationError):
            raise
        except Unavailable as error:
            raise NotDelivered(printable(key), self._queue(key, commands)) from error
        except CguardError:
            raise
        except BaseException:  # Cancelled, perhaps before it was sent.
            self._queue(key, commands)
            raise

    async def _send(self, command: Command) -> None:
        try:
            await self._router.call(command)
        except redis.ResponseError as error:
            if command[0] == b"CGUARD.BF.ADD" and error.status_code in ("ERR", "OOM"):
                # A filter that cannot take an id has stopped gating, so the row is not hidden.
                log.warning("the filter %r needs a rebuild: %s", command[1], error)
            elif isinstance(error, redis.OutOfMemoryError):
                raise Unavailable(str(error)) from error
            else:
                raise

    def _queue(self, key: bytes, commands: tuple[Command, ...]) -> bool:
        if key not in self.pending and len(self.pending) >= self._settings.undelivered:
            return False
        earlier = (command for command in self.pending.get(key, ()) if command not in commands)
        self.pending[key] = (*earlier, *commands)
        self.drain_soon()
        return True

    async def replay(self, key: bytes) -> None:
        """Raises Unavailable if the key's entry in Redis still cannot be trusted."""
        if commands := self.pending.get(key):
            for command in commands:
                try:
                    await self._send(command)
                except redis.ResponseError as error:
                    log.error("the server refused the replay of %r: %s", command, error)
            if self.pending.get(key) is commands:
                self.pending.pop(key, None)

    def drain_soon(self) -> None:
        if not self._draining:
            self._draining = True
            self._runtime.spawn(self._drain_until_empty, "outbox")

    async def _drain_until_empty(self) -> None:
        while self.pending and not self._closed:
            await self._runtime.sleep(RETRY_SECONDS + len(self.pending) / 20_000)
            await self._drain()
        self._draining = False
        if self.pending and not self._closed:
            self.drain_soon()

    async def _drain(self) -> None:
        for count, key in enumerate(list(self.pending), 1):
            try:
                await self.replay(key)
            except (CguardError, redis.RedisError):
                if count % 100 == 0:  # An open breaker fails at once, so let other tasks run.
                    await self._runtime.sleep(0)

    async def close(self) -> None:
        self._closed = True
        await self._drain()
        if self.pending:
            log.error("closing with %d invalidations that never reached Redis", len(self.pending))
