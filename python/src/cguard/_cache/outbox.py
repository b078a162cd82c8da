"""Invalidations, and their replay when Redis could not be reached."""

import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import redis

from cguard import _protocol as protocol
from cguard._cache.settings import Settings, log, printable
from cguard._cache.tags import Broadcaster, PendingTags, TagWork
from cguard._runtime import Command, Runtime
from cguard._transport import Router, error_code
from cguard.errors import CguardError, NotDelivered, Unavailable

KeyWork = dict[bytes, tuple[Command, ...]]
"""The commands for each cache key, in order."""

RESEND_SECONDS = 0.025
RETRY_SECONDS = 0.1
CLOSE_SECONDS = 1.0


@dataclass
class Pending:
    """What a guard has yet to deliver. It outlives event loops, and a forked child inherits it."""

    prefix: bytes
    keys: KeyWork = field(default_factory=dict)
    tags: PendingTags = field(default_factory=PendingTags)


class Outbox:
    def __init__(self, pending: Pending, router: Router, runtime: Runtime, settings: Settings) -> None:
        self._pending, self._pending_tags, self._prefix = pending.keys, pending.tags.work, pending.prefix
        self._router, self._runtime, self._settings = router, runtime, settings
        self._tags = Broadcaster(pending.tags, router, runtime)
        self._draining = self._closed = False

    async def _insist(self, attempt: Callable[[], Awaitable[bool]]) -> None:
        """Repeats the attempt until it meets no outage, for a short while.

        An outage's first invalidations wait long enough for a quick failover. Later ones do not.
        """
        began, timeout = time.monotonic(), self._settings.timeout
        if await attempt():
            return
        deadline = max(time.monotonic() + timeout / 8, 0 if self._has_work() else began + timeout)
        self._router.probe_now()  # Redis may be back although the breaker has yet to notice.
        while time.monotonic() < deadline:
            await self._runtime.sleep(RESEND_SECONDS)
            if await attempt():
                return

    async def deliver(self, work: KeyWork) -> None:
        late, errors = dict(work), dict[bytes, Exception]()

        async def attempt() -> bool:
            failed = await self._send(late)
            errors.update(failed)
            for key in [key for key in late if not isinstance(failed.get(key), Unavailable)]:
                del late[key]
            return not late

        try:
            await self._insist(attempt)
        except BaseException as error:
            if not isinstance(error, redis.RedisError | CguardError):
                self._queue(late)  # It was cancelled, perhaps before it was sent.
            raise
        queued = self._queue(late)
        for cause in errors.values():
            if not isinstance(cause, Unavailable):
                raise cause
        for key in late:
            raise NotDelivered(printable(key.removeprefix(self._prefix)), queued) from errors[key]

    async def deliver_tags(self, commands: dict[bytes, Command]) -> None:
        work: TagWork = {command: set() for command in commands.values()}
        errors: list[Exception] = []

        async def attempt() -> bool:
            errors[:] = [e for e in errors if not isinstance(e, Unavailable)] + await self._tags.send(work)
            return not _outage_in(errors)

        try:
            await self._insist(attempt)
        except BaseException as error:
            if not isinstance(error, redis.RedisError | CguardError):
                self._queue_tags(work)
            raise
        if outage := _outage_in(errors):
            name = printable(next(iter(commands)).removeprefix(self._prefix))
            raise NotDelivered(name, self._queue_tags(work)) from outage
        if errors:
            raise errors[0]

    def _queue_tags(self, work: TagWork) -> bool:
        fits = self._tags.queue(work, self._settings.undelivered)
        self.drain_soon()
        return fits

    async def _send(self, work: KeyWork) -> dict[bytes, Exception]:
        """The error of each key that had one. A key's next command is sent once its last has run."""
        errors: dict[bytes, Exception] = {}
        for step in itertools.count():
            due = {key: all_[step] for key, all_ in work.items() if step < len(all_) and key not in errors}
            if not due:
                break
            replies = await self._router.pipeline(list(due.values()))
            for (key, command), reply in zip(due.items(), replies, strict=True):
                if error := _error_in(command, reply):
                    errors[key] = error
        return errors

    def _queue(self, work: KeyWork) -> bool:
        """False if some did not fit."""
        fits = True
        for key, commands in work.items():
            if key in self._pending or len(self._pending) < self._settings.undelivered:
                earlier = (command for command in self._pending.get(key, ()) if command not in commands)
                self._pending[key] = (*earlier, *commands)
            else:
                fits = False
        self.drain_soon()
        return fits

    def is_current(self, key: bytes) -> bool:
        """Whether Redis has heard all that this process has said of the key."""
        return key not in self._pending and self._tags.is_current(key)

    async def replay(self, keys: Sequence[bytes]) -> list[bytes]:
        """Delivers what is queued for the keys. Returns those whose entries still cannot be trusted."""
        if not self._has_work():
            return []
        self.drain_soon()
        behind = {key for key in keys if not await self._tags.replay(key)}
        work = {key: commands for key in keys if (commands := self._pending.get(key))}
        errors = await self._send(work)
        late = {key for key, error in errors.items() if isinstance(error, Unavailable)}
        for key in work.keys() - late:
            if key in errors:
                log.error("the server refused the invalidation of %r: %s", printable(key), errors[key])
            if self._pending.get(key) is work[key]:
                self._pending.pop(key, None)
        return list(late | behind)

    def _has_work(self) -> bool:
        return bool(self._pending or self._pending_tags)

    def drain_soon(self) -> None:
        if self._has_work() and not (self._draining or self._closed):
            self._draining = True
            if not self._runtime.spawn(self._drain_until_empty, "outbox"):
                self._draining = False

    async def _drain_until_empty(self) -> None:
        try:
            while self._has_work() and not self._closed:
                count = len(self._pending) + len(self._pending_tags)
                await self._runtime.sleep(RETRY_SECONDS + count / 20_000)
                await self._drain()
        finally:
            self._draining = False
        self.drain_soon()

    async def _drain(self) -> None:
        with contextlib.suppress(CguardError, redis.RedisError):
            await self._tags.drain()
        keys = list(self._pending)
        for at in range(0, len(keys), 1000):
            with contextlib.suppress(CguardError, redis.RedisError):
                await self.replay(keys[at : at + 1000])
            await self._runtime.sleep(0)  # An open breaker fails at once, so let other tasks run.

    async def close(self) -> None:
        """Redis may be back although the breaker has yet to notice, so it is probed now."""
        self._closed, deadline = True, time.monotonic() + CLOSE_SECONDS
        with contextlib.suppress(CguardError, redis.RedisError):
            while self._has_work() and (left := deadline - time.monotonic()) > 0:
                await self._router.wait_until_up(next(iter(self._pending.copy()), b""), left)
                await self._drain()
                await self._runtime.sleep(RETRY_SECONDS * self._has_work())
        if count := len(self._pending) + len(self._pending_tags):
            log.error("closing with %d invalidations that never reached Redis", count)


def _outage_in(errors: list[Exception]) -> Exception | None:
    return next((error for error in errors if isinstance(error, Unavailable)), None)


def _error_in(command: Command, reply: Any) -> Exception | None:
    if command[0] == protocol.FILTER_ADD:
        reply = reply[0] if isinstance(reply, list) else reply
        if isinstance(reply, redis.ResponseError) and error_code(reply) in ("ERR", "OOM"):
            # A filter that cannot take an id has stopped gating, so the row is not hidden.
            log.warning("the filter %r needs a rebuild: %s", command[1], reply)
            return None
    if isinstance(reply, redis.exceptions.OutOfMemoryError):
        return Unavailable(str(reply))
    return reply if isinstance(reply, Exception) else None
