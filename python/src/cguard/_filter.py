"""Rebuilding a filter, by hand or by a keeper."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypedDict

import redis

from cguard._api.keys import Key, item_bytes, printable, to_bytes
from cguard._engine import Engine
from cguard._router import checked
from cguard._runtime import Command
from cguard._settings import check_count, check_seconds, log
from cguard._watchdog import Hold
from cguard.errors import CguardError, RebuildError, RebuildRunning, Unavailable

LEASE_SECONDS = 10
STALL_SECONDS = 600
"""A rebuild whose ids stop coming for this long lets another take over."""
DEFAULT_ERROR_RATE = 0.001
UNKNOWN_SIZE = 100_000
LONGEST_BACKOFF = 60


@dataclass(frozen=True)
class FilterInfo:
    gating: bool
    state: str
    items: int
    capacity: int
    bytes: int
    error_rate: float
    estimated_error_rate: float
    rebuild: str


class RebuildOptions(TypedDict, total=False):
    error_rate: float
    capacity: int
    batch: int
    progress: Callable[[int], Any]
    """Called after each batch, with the number of ids so far."""
    allow_empty: bool


def _check(options: RebuildOptions) -> None:
    if unknown := options.keys() - RebuildOptions.__annotations__.keys():
        raise TypeError(f"unknown option {sorted(unknown)[0]!r}")
    check_count("batch", options.get("batch", 1))
    check_count("capacity", options.get("capacity", 1))
    if not (isinstance(rate := options.get("error_rate", DEFAULT_ERROR_RATE), float) and 0 < rate < 1):
        raise ValueError(f"error_rate must be between 0 and 1, not {rate!r}")


class FilterFlow:
    def __init__(self, engine: Engine, key: bytes) -> None:
        self.engine, self.key = engine, key
        self._call = engine.router.call
        self._most_ids = 0

    async def info(self) -> FilterInfo | None:
        try:
            reply = await self._call((b"CGUARD.BF.INFO", self.key))
        except redis.ResponseError as error:
            if str(error) == "not found":
                return None
            raise
        field = dict(zip(reply[::2], reply[1::2], strict=True))
        return FilterInfo(
            gating=bool(field[b"Gating"]),
            state=field[b"State"].decode(),
            items=field[b"Number of items inserted"],
            capacity=field[b"Capacity"],
            bytes=field[b"Size"],
            error_rate=float(field[b"Error rate"]),
            estimated_error_rate=float(field[b"Estimated error rate"]),
            rebuild=field[b"Rebuild"].decode(),
        )

    async def add(self, items: Sequence[bytes]) -> None:
        if items:
            for reply in await self._call((b"CGUARD.BF.MADD", self.key, *items)):
                checked(reply)

    async def rebuild(
        self,
        ids: Any,
        options: RebuildOptions,
        is_wanted: Callable[[], Awaitable[bool]] | None = None,
        before_commit: Command | None = None,
    ) -> int:
        _check(options)
        if isinstance(ids, (str, bytes)):
            raise TypeError("ids must be an iterable of ids, or a function that returns one, not one string")
        token = await self._call((b"CGUARD.BF.REBUILD", self.key, *await self._size(ids, options)))
        if not token:
            raise RebuildRunning(f"another rebuild of {printable(self.key)!r} is running")
        hold = self.engine.watchdog.watch(self.key, token, LEASE_SECONDS, STALL_SECONDS)
        try:
            await self._call((b"CGUARD.EXTEND", self.key, token, LEASE_SECONDS))
            if is_wanted and not await is_wanted():
                raise RebuildRunning(f"{printable(self.key)!r} has just been rebuilt")
            # Only now: a row created after the ids are read must find the new generation open.
            source = await self.engine.runtime.call(ids) if callable(ids) else ids
            total = await self._feed(source, options.get("batch", 1000), hold, options.get("progress"))
            if not total and not options.get("allow_empty"):
                raise RebuildError("there were no ids, and an empty filter would turn every row away")
            if before_commit:
                await self._call(before_commit)
            await self._step(self._call((b"CGUARD.BF.COMMIT", self.key, token)))
        except BaseException:
            with contextlib.suppress(CguardError, redis.RedisError):
                await self._call((b"CGUARD.UNLOCK", self.key, token), urgent=True)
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
            await self._step(self.add(batch), total + len(batch))
            total += len(batch)
            batch.clear()
            hold.renew_until = time.monotonic() + STALL_SECONDS
            if progress:
                await self.engine.runtime.call(progress, total)

        async for item in self.engine.runtime.iterate(source):
            batch.append(item_bytes(item))
            if len(batch) == size:
                await flush()
        if batch:
            await flush()
        self._most_ids = total // 2
        return total

    async def _step(self, step: Awaitable[Any], ids_so_far: int = 0) -> None:
        try:
            await step
        except redis.ResponseError as error:
            # It may have been too small to take them: a keeper's next try is larger.
            self._most_ids = max(self._most_ids, ids_so_far)
            raise RebuildError(f"the rebuild of {printable(self.key)!r} failed: {error}") from error


class BaseFilter:
    def __init__(self, engine: Callable[[], Engine], name: Key) -> None:
        self._engine, self._key = engine, to_bytes(name)

    def _flow(self) -> FilterFlow:
        return FilterFlow(self._engine(), self._key)


class Keeper:
    """Rebuilds a filter on a schedule and whenever it stops gating. Every process may run one."""

    def __init__(
        self, flow: FilterFlow, ids: Callable[[], Any], every: float, check: float, options: RebuildOptions
    ) -> None:
        if not callable(ids):
            raise TypeError("a keeper reads the ids anew each time, so it needs a function that returns them")
        _check(options)
        self.rebuilds = 0
        """How many this process has made."""
        self.last_error: Exception | None = None
        self._flow, self._ids, self._options = flow, ids, options
        self._every, self._check = check_seconds("every", every), check_seconds("check", check)
        self._schedule = flow.key + b":rebuilt"
        self._stopped = flow.engine.runtime.event()
        flow.engine.runtime.spawn(self._run, "keeper")

    def stop(self) -> None:
        """A rebuild that is under way is finished first."""
        self._stopped.set()

    async def _is_due(self) -> bool:
        info = await self._flow.info()
        return not (info and info.gating and await self._flow.engine.router.call((b"GET", self._schedule)))

    async def _run(self) -> None:
        pause = self._check
        while not (self._stopped.is_set() or self._flow.engine.closed):
            try:
                if await self._is_due():
                    await self._rebuild()
                pause = self._check
            except RebuildRunning:
                pause = self._check
            except Unavailable as error:
                pause, self.last_error = self._check, error
            except Exception as error:
                log.exception("could not rebuild the filter %r", printable(self._flow.key))
                pause, self.last_error = max(self._check, min(2 * pause, LONGEST_BACKOFF)), error
            await self._stopped.wait(pause)

    async def _rebuild(self) -> None:
        # Marked before the commit frees the rebuild's lease, or a second keeper could slip in between.
        mark = (b"SET", self._schedule, b"1", b"PX", round(self._every * 1000))
        try:
            await self._flow.rebuild(self._ids, self._options, self._is_due, mark)
        except RebuildRunning:
            raise
        except RebuildError:
            await self._flow.engine.router.call((b"DEL", self._schedule))
            raise
        self.rebuilds, self.last_error = self.rebuilds + 1, None
