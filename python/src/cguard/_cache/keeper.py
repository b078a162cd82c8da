"""Rebuilds a filter in the background."""

import contextlib
from collections.abc import Callable
from typing import Any

from cguard._cache.filter import FilterFlow, RebuildOptions, check_options
from cguard._cache.loader import enter
from cguard._cache.settings import Duration, check_seconds, log, printable
from cguard.errors import RebuildError, RebuildRunning, Unavailable

LONGEST_BACKOFF = 60


class Keeper:
    """Rebuilds a filter on a schedule and whenever it stops gating. Every process may run one."""

    def __init__(
        self,
        flow: FilterFlow,
        ids: Callable[[], Any],
        every: Duration,
        check: Duration,
        around: Callable[[], Any] | None,
        options: RebuildOptions,
    ) -> None:
        if not callable(ids):
            raise TypeError("a keeper reads the ids anew each time, so it needs a function that returns them")
        check_options(options)
        self.rebuilds = 0
        """How many this process has made."""
        self.last_error: Exception | None = None
        self._flow, self._ids, self._around, self._options = flow, ids, around, options
        self._every, self._check = check_seconds("every", every), check_seconds("check", check)
        self._schedule = flow.key + b":rebuilt"
        self._stopped = flow.engine.runtime.event()
        if flow.engine.has_servers and not flow.engine.runtime.spawn(self._run, "keeper"):
            raise RuntimeError("no thread can be started for the keeper")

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
                    async with contextlib.AsyncExitStack() as stack:
                        await enter(stack, self._around)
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
