"""Calls the application's loader, and ends each of its leases with a fill, a failure or a release."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from redis.exceptions import OutOfMemoryError

from cguard import _protocol as protocol
from cguard._cache.failures import Failures
from cguard._cache.read import BYPASSED, Load, Read, Replies, enclosing
from cguard._cache.settings import log, printable
from cguard._cache.turns import Turns
from cguard._cache.watchdog import Watchdog
from cguard._runtime import Command, Runtime

WARNING_PERIOD = 10
DISMISSAL = 0.001
"""A backoff this short only ends every wait, so that the waiters load side by side and not in turn."""


async def enter(stack: contextlib.AsyncExitStack, around: Callable[[], Any] | None) -> None:
    """Enters the application's context manager for background work, which may be async."""
    if around:
        manager = around()
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)


class Loader:
    def __init__(self, watchdog: Watchdog, turns: Turns, runtime: Runtime) -> None:
        self._watchdog, self._turns, self._runtime = watchdog, turns, runtime
        self._warned_at = -math.inf
        self.failures = Failures(runtime)

    def refuse_recursion(self, keys: Sequence[bytes]) -> None:
        """A batch's loader may read some of its keys, as when one row is another's parent, but not all."""
        for load in enclosing.get():
            if load.owner is self and load.keys and load.keys <= set(keys):
                raise RecursionError(
                    f"the loader of {printable(min(load.keys))!r} reads that same key: a recursion"
                )

    async def call(
        self, read: Read, keys: Sequence[bytes], has_turn: bool = False, backoff: float = 0
    ) -> dict[bytes, Any]:
        """The row of each key, or None. `backoff` is what is left of one that the server has begun."""
        policy, started = read.policy, time.monotonic()
        load = Load(self, frozenset(keys), has_turn)
        outer = enclosing.set((*enclosing.get(), load))
        policy.stats.loads += 1
        read.paid = False
        try:
            async with contextlib.AsyncExitStack() as stack:
                await enter(stack, policy.around if read.in_background else None)
                with policy.tracer.load(len(keys)) if policy.tracer else contextlib.nullcontext():
                    rows = await self._rows(read, keys)
                self.failures.forget(read)
                return rows
            raise RuntimeError("`around` suppressed the loader's exception, so there is nothing to store")
        except Exception as error:
            policy.stats.load_errors += 1
            self.failures.note(read, keys, error, time.monotonic() - started, backoff)
            raise
        finally:
            policy.stats.load_seconds += time.monotonic() - started
            load.keys, load.has_turn = frozenset(), False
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

    async def fill(self, read: Read, *, queues: bool = True) -> Replies | None:
        """Loads the keys that the read has leases for, in one query, and stores them.

        Returns the rows, as replies for callers who share the load, or None if it got no turn.
        """
        policy, leases = read.policy, read.leases
        try:
            _renew(read, math.inf)  # Time in the queue for a turn does not count as time spent loading.
            if not (turn := await self._turns.take(read, queues=queues)):
                return None
            _renew(read, time.monotonic() + policy.max_load)
            try:
                rows = await self.call(read, [key for key in read.names if key in leases], turn.is_counted)
            except Exception:
                await self._watchdog.end(leases, partial(protocol.fail, backoff=policy.backoff))
                raise
            finally:  # Before the fill, so that the origin's next load starts sooner.
                await self._turns.end(turn)
            try:
                replies = await self._store(read, rows)
            except Exception:  # The origin is well, so only a run of these starts a backoff.
                await self._watchdog.end(leases, protocol.fail)
                raise
            if leases:
                await self._watchdog.end(leases, partial(_give_up, read))
            return replies
        finally:  # It was cancelled, or got no turn, so a waiter may go on at once.
            await self._watchdog.release(leases)

    async def _store(self, read: Read, rows: Mapping[bytes, Any]) -> Replies:
        """The caller has its rows whatever becomes of the fills."""
        replies = read.serve_rows(rows)
        if not read.may_share():
            return dict.fromkeys(rows, BYPASSED)

        def fill(key: bytes, token: int) -> Command:
            if (ttl := read.ttl_of(rows[key])) == 0:
                return _give_up(read, key, token)
            return protocol.fill(
                key, replies[key].data, token, ttl, read.policy.expiry, read.tags_of(rows[key])
            )

        results = await self._watchdog.end(read.leases, fill)
        read.policy.stats.fills_refused += results.count(0)
        if errors := [result for result in results if isinstance(result, Exception)]:
            if time.monotonic() > self._warned_at + WARNING_PERIOD:
                self._warned_at = time.monotonic()
                log.warning("could not cache %r: %s", printable(next(iter(read.leases))), errors[0])
            # With no placeholder, waiters learn that the server is full. Otherwise they would load in turn.
            if isinstance(errors[0], OutOfMemoryError):
                await self._watchdog.end(read.leases, lambda key, _: protocol.invalidate(key, True, None))
        return replies

    async def refresh(self, read: Read, *, queues: bool = False) -> None:
        """`fill` for a caller who has the old values, so a failure is only logged."""
        key, count = printable(next(iter(read.leases))), len(read.leases)
        try:
            if await self.fill(read, queues=queues) is None:
                return
        except Exception:
            log.exception("could not refresh %r", key)
        read.policy.stats.refreshes += count


def _give_up(read: Read, key: bytes, token: int) -> Command:
    """Ends a lease whose row is not stored. If it was inherited, the next row is unlikely to be either."""
    return protocol.fail(key, token, DISMISSAL) if read.has_waited else protocol.unlock(key, token)


def _renew(read: Read, until: float) -> None:
    for hold in read.leases.values():
        hold.renew_until = until
