"""A pool of workers for refreshes with `background=True`.

A refresh that has to queue gives its leases back, and asks for them again when its turn comes. A lease
held by work that has not started would keep other callers waiting for nothing.
"""

import contextvars
import dataclasses
import math
import threading
import time
from collections import deque
from functools import partial

from cguard._cache.asker import Asker
from cguard._cache.loader import Loader
from cguard._cache.read import Read, enclosing
from cguard._cache.settings import Settings, log, printable
from cguard._cache.watchdog import Watchdog
from cguard._runtime import Event, Runtime

Keys = tuple[bytes, ...]


class Refresher:
    def __init__(
        self, asker: Asker, loader: Loader, watchdog: Watchdog, runtime: Runtime, settings: Settings
    ) -> None:
        self._asker, self._loader, self._watchdog = asker, loader, watchdog
        self._runtime, self._settings = runtime, settings
        self._lock = threading.Lock()
        self._backlog: deque[tuple[Keys, Read, contextvars.Context]] = deque()
        self._queued: set[Keys] = set()
        self._idle: list[Event] = []
        self._workers = self._unfinished = 0
        self._closed = False

    async def submit(self, read: Read) -> None:
        """Takes the read's leases. The load runs in a copy of the caller's context variables."""
        keys, context = tuple(read.leases), contextvars.copy_context()
        context.run(enclosing.set, ())
        later = dataclasses.replace(read, values=dict.fromkeys(read.values), leases={}, in_background=True)
        with self._lock:
            if self._unfinished < self._settings.refresh_workers and not self._closed:
                later.leases, read.leases = read.leases, {}
                return self._enqueue(keys, later, context)
        await self._watchdog.release(read.leases)
        with self._lock:  # One that does not fit is left to a later read.
            if keys not in self._queued and len(self._backlog) < self._settings.refresh_backlog:
                self._enqueue(keys, later, context)

    def _enqueue(self, keys: Keys, read: Read, context: contextvars.Context) -> None:
        self._backlog.append((keys, read, context))
        self._queued.add(keys)
        self._unfinished += 1
        if self._idle:
            self._idle.pop().set()
        elif self._workers < self._settings.refresh_workers:
            self._workers += contextvars.Context().run(self._runtime.spawn, self._work, "refresh")

    async def _work(self) -> None:
        """A worker lives as long as the guard, so a pool of threads keeps few database connections."""
        try:
            while not self._closed:
                await self._do_next()
        finally:
            with self._lock:
                self._workers -= 1

    async def _do_next(self) -> None:
        woken = self._runtime.event()
        with self._lock:
            if not (job := self._backlog.popleft() if self._backlog else None) and not self._closed:
                self._idle.append(woken)
        if not job:
            await woken.wait(0 if self._closed else math.inf)
            return
        keys, read, context = job
        self._queued.discard(keys)
        try:
            await self._runtime.within(context, partial(self._refresh, keys, read))
        finally:
            with self._lock:
                self._unfinished -= 1

    async def _refresh(self, keys: Keys, read: Read) -> None:
        try:
            if read.is_outdated():
                return
            if not read.leases:
                await self._asker.ask(read, keys)
            if read.leases:
                await self._loader.refresh(read)
        except Exception:
            log.exception("could not refresh %r", printable(keys[0]))
        finally:
            await self._watchdog.release(read.leases)

    async def close(self) -> None:
        deadline = time.monotonic() + self._settings.close_wait
        while self._unfinished and time.monotonic() < deadline:
            await self._runtime.sleep(0.005)
        with self._lock:
            self._closed = True
            for worker in self._idle:
                worker.set()
