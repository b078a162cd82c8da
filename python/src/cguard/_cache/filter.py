"""Asking about a filter, adding to it and rebuilding it."""

import time
from collections.abc import Awaitable, Callable, Sequence, Sized
from typing import Any, TypedDict

import redis

from cguard import _protocol as protocol
from cguard._cache.engine import Engine
from cguard._cache.settings import check_count, log, printable
from cguard._cache.watchdog import Hold
from cguard._protocol import FilterInfo
from cguard._runtime import Command
from cguard._transport import checked
from cguard.errors import RebuildError, RebuildRunning, Unavailable

LEASE_SECONDS = 10
STALL_SECONDS = 600
"""A rebuild whose ids stop coming for this long lets another take over."""
DEFAULT_ERROR_RATE = 0.001
UNKNOWN_SIZE = 100_000
ADVICE = "pass a function that reads the ids"


class RebuildOptions(TypedDict, total=False):
    error_rate: float
    capacity: int
    batch: int
    progress: Callable[[int], Any]
    """Called after each batch, with the number of ids so far."""
    allow_empty: bool


def check_options(options: RebuildOptions) -> None:
    if unknown := options.keys() - RebuildOptions.__annotations__.keys():
        raise TypeError(f"unknown option {sorted(unknown)[0]!r}")
    check_count("batch", options.get("batch", 1))
    check_count("capacity", options.get("capacity", 1))
    if not (isinstance(rate := options.get("error_rate", DEFAULT_ERROR_RATE), float) and 0 < rate < 1):
        raise ValueError(f"error_rate must be between 0 and 1, not {rate!r}")


class FilterFlow:
    def __init__(self, engine: Engine, key: bytes, item_bytes: Callable[[object], bytes]) -> None:
        self.engine, self.key, self._item_bytes = engine, key, item_bytes
        self._call = engine.router.call
        self._most_ids = 0

    async def info(self) -> FilterInfo | None:
        try:
            return protocol.filter_fields(await self._call(protocol.filter_info(self.key)))
        except redis.ResponseError as error:
            if str(error) == protocol.NO_FILTER:
                return None
            raise

    async def add(self, items: Sequence[bytes]) -> None:
        if items:
            for reply in await self._call(protocol.filter_add(self.key, items)):
                checked(reply)

    async def rebuild(
        self,
        ids: Any,
        options: RebuildOptions,
        is_wanted: Callable[[], Awaitable[bool]] | None = None,
        before_commit: Command | None = None,
    ) -> int:
        check_options(options)
        if isinstance(ids, (str, bytes)):
            raise TypeError("ids must be an iterable of ids, or a function that returns one, not one string")
        size = await self._size(ids, options)
        token = await self._call(protocol.filter_rebuild(self.key, *size, is_current=callable(ids)))
        if not token:
            raise RebuildRunning(f"another rebuild of {printable(self.key)!r} is running")
        hold = self.engine.watchdog.watch(self.key, token, LEASE_SECONDS, STALL_SECONDS)
        try:
            await self._step(protocol.extend(self.key, token, LEASE_SECONDS))
            if is_wanted and not await is_wanted():
                raise RebuildRunning(f"{printable(self.key)!r} has just been rebuilt")
            if await self._step(protocol.filter_feed(self.key, token, [])) == protocol.MERGE:
                log.warning("no deleted id will leave the filter %r: %s", printable(self.key), ADVICE)
            # Only now: a row created after the ids are read must find the new generation open.
            source = await self.engine.runtime.call(ids) if callable(ids) else ids
            total = await self._feed(source, options.get("batch", 1000), hold, options.get("progress"))
            if not total and not options.get("allow_empty"):
                raise RebuildError("there were no ids, and an empty filter would turn every row away")
            if before_commit:
                await self._step(before_commit)
            await self._step(protocol.filter_commit(self.key, token))
        except BaseException:
            await self.engine.watchdog.release({self.key: hold})
            raise
        finally:
            self.engine.watchdog.forget(hold)
        return total

    async def _size(self, ids: Any, options: RebuildOptions) -> tuple[float, int]:
        """A filter that an add created says nothing of what is needed."""
        info = await self.info()
        planned = info if info and info.state != "partial" else None
        known = max(info.items if info else 0, len(ids) if isinstance(ids, Sized) else 0)
        least = planned.capacity if planned else 100 if isinstance(ids, Sized) else UNKNOWN_SIZE
        capacity = options.get("capacity", max(least, known + known // 4, 2 * self._most_ids))
        error_rate = options.get("error_rate", planned.error_rate if planned else DEFAULT_ERROR_RATE)
        return error_rate, capacity

    async def _feed(self, source: Any, size: int, hold: Hold, progress: Callable[[int], Any] | None) -> int:
        total = 0
        batch: list[bytes] = []

        async def flush() -> None:
            nonlocal total
            await self._step(protocol.filter_feed(self.key, hold.token, batch), total + len(batch))
            total += len(batch)
            batch.clear()
            hold.renew_until = time.monotonic() + STALL_SECONDS
            if progress:
                await self.engine.runtime.call(progress, total)

        async for item in self.engine.runtime.iterate(source):
            batch.append(self._item_bytes(item))
            if len(batch) == size:
                await flush()
        if batch:
            await flush()
        self._most_ids = total // 2
        return total

    async def _step(self, command: Command, ids_so_far: int = 0) -> Any:
        """It waits out a short outage, rather than throw away the ids that have been read."""
        try:
            try:
                return await self._call(command)
            except Unavailable:
                await self.engine.router.wait_until_up(self.key, LEASE_SECONDS / 2)
                return await self._call(command)
        except redis.ResponseError as error:
            # It may have been too small to take them: a keeper's next try is larger.
            self._most_ids = max(self._most_ids, ids_so_far)
            advice = f"; {ADVICE}" if str(error).startswith(protocol.IDS_TOO_OLD) else ""
            raise RebuildError(f"the rebuild of {printable(self.key)!r} failed: {error}{advice}") from error
