"""Calls the application's loader, and ends each of its leases with a fill, a failure or a release."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cguard import _protocol as protocol
from cguard._cache.failures import Failures
from cguard._cache.read import Read, Replies
from cguard._cache.settings import log, printable
from cguard._cache.watchdog import Watchdog
from cguard._protocol import HIT, NEGATIVE, Reply
from cguard._runtime import Runtime


@dataclass(eq=False)
class Load:
    """A running loader. This is emptied when it returns, as tasks that it started may live on."""

    loader: "Loader"
    keys: Collection[bytes]
    has_turn: bool


enclosing: contextvars.ContextVar[tuple[Load, ...]] = contextvars.ContextVar("cguard_loads", default=())
"""The loads that this code runs inside of."""


async def enter(stack: contextlib.AsyncExitStack, around: Callable[[], Any] | None) -> None:
    """Enters the application's context manager for background work, which may be async."""
    if around:
        manager = around()
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)


class Loader:
    def __init__(self, watchdog: Watchdog, runtime: Runtime) -> None:
        self._watchdog, self._runtime = watchdog, runtime
        self.failures = Failures()

    def refuse_recursion(self, keys: Sequence[bytes]) -> None:
        for load in enclosing.get():
            if load.loader is self and (own := [key for key in keys if key in load.keys]):
                raise RecursionError(f"the loader of {printable(own[0])!r} reads that same key: a recursion")

    async def call(self, read: Read, keys: Sequence[bytes], has_turn: bool = False) -> dict[bytes, Any]:
        """The row of each key, or None."""
        stats, started = read.policy.stats, time.monotonic()
        load = Load(self, frozenset(keys), has_turn)
        outer = enclosing.set((*enclosing.get(), load))
        stats.loads += 1
        read.paid = False
        try:
            if not read.in_background:
                return await self._rows(read, keys)
            async with contextlib.AsyncExitStack() as stack:
                await enter(stack, read.policy.around)
                return await self._rows(read, keys)
            raise RuntimeError("`around` suppressed the loader's exception, so there is nothing to store")
        except Exception:
            stats.load_errors += 1
            raise
        finally:
            stats.load_seconds += time.monotonic() - started
            load.keys, load.has_turn = (), False
            enclosing.reset(outer)

    async def _rows(self, read: Read, keys: Sequence[bytes]) -> dict[bytes, Any]:
        if not read.is_batch:
            return {keys[0]: await self._runtime.call(read.load)}
        names = [read.names[key] for key in keys]
        rows = await self._runtime.call(read.load, list(names))
        if not isinstance(rows, Mapping):
            raise TypeError(
                f"load_missing must return a mapping of keys to values, not a {type(rows).__name__}"
            )
        # Ids in place of keys would otherwise have every row cached as absent.
        if stray := [name for name in rows if name not in read.values]:
            raise ValueError(
                f"load_missing returned {stray[0]!r}, which is none of the keys, such as {names[0]!r}"
            )
        return {key: rows.get(name) for key, name in zip(keys, names, strict=True)}

    def serve(self, read: Read, rows: Mapping[bytes, Any]) -> Replies:
        """Gives the rows to the caller, and returns them as replies for callers who share the load."""
        replies = {}
        for key, row in rows.items():
            data = read.dump(key, row)
            read.serve(key, data)
            replies[key] = Reply(NEGATIVE if data is None else HIT, data)
        return replies

    async def fill(self, read: Read) -> Replies:
        """Loads the keys that the read has leases for, in one query, and stores them."""
        policy, leases, started = read.policy, read.leases, time.monotonic()
        keys = list(leases)
        try:
            try:
                rows = await self.call(read, keys)
            except Exception as error:
                self.failures.renew(keys, error, started)
                await self._watchdog.end(leases, lambda key, token: protocol.fail(key, token, policy.backoff))
                raise
            self.failures.forget(keys)
            replies = self.serve(read, rows)
            if read.is_outdated():
                return {}
            results = await self._watchdog.end(
                leases,
                lambda key, token: protocol.fill(key, replies[key].data, token, policy.ttl, policy.expiry),
            )
            policy.stats.fills_refused += results.count(0)
            if leases:  # The caller has its rows whatever became of the fills.
                error_ = next(result for result in results if isinstance(result, Exception))
                log.warning("could not cache %r: %s", printable(next(iter(leases))), error_)
            return replies
        finally:  # The origin is not to blame for what is left, so a waiter may go on at once.
            await self._watchdog.release(leases)

    async def refresh(self, read: Read) -> None:
        """`fill` for a caller who has the old values, so a failure is logged rather than raised."""
        key = printable(next(iter(read.leases)))
        read.policy.stats.refreshes += len(read.leases)
        try:
            await self.fill(read)
        except Exception:
            log.exception("could not refresh %r", key)
