"""Commands that wait in the server, each on a connection of its own."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, cast

from cguard._runtime import PENDING, Command, Wire
from cguard._runtime.task_wire import TaskWire
from cguard._runtime.wire import Silent
from cguard._transport.breaker import PROBE_PERIOD, Breaker, Health
from cguard._transport.contract import Context
from cguard._transport.pool import Pool

MAX_WAIT = 60


class Waits:
    def __init__(
        self,
        pool: Pool,
        breaker: Breaker,
        run: Callable[..., Awaitable[object]],
        on_unwanted: Callable[[Command | bytes, Any], None],
        context: Context,
    ) -> None:
        self._pool, self._breaker, self._run, self._on_unwanted = pool, breaker, run, on_unwanted
        self._runtime, limits, self._dialect = context
        self._timeout, self._slots = limits.timeout, self._runtime.slots(limits.waiting_connections)
        self._keys: dict[Wire, bytes] = {}
        self._abandoned: weakref.WeakSet[Wire] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._watching = False

    async def wait(self, commands: Sequence[Command], seconds: float) -> Any:
        """The last command's reply after its wait, or PENDING if there is no connection for it."""
        if seconds < 0.001 or not await self._slots.acquire(0):
            return PENDING
        try:
            wire = await self._pool.detach(min(seconds, self._timeout / 8))
            return await self._wait_on(wire, commands, round(min(seconds, MAX_WAIT), 3)) if wire else PENDING
        finally:
            self._slots.release()

    async def _wait_on(self, wire: Wire, commands: Sequence[Command], seconds: float) -> Any:
        *preamble, command = commands
        generation, reply, end = self._pool.generation, PENDING, wire.close
        try:
            with self._lock:
                self._keys[wire] = self._dialect.key_of(command)
                if not self._watching:
                    self._watching = self._runtime.spawn(self._run_watch, "waits")
            if preamble and isinstance(failure := (await wire.exchange(preamble))[-1], Exception):
                return failure
            wire.send(self._dialect.with_wait(command, seconds))
            try:
                reply = await wire.poll(seconds + self._timeout)
            except asyncio.CancelledError:  # A grant may be on its way.
                end = partial(cast(TaskWire, wire).abandon, command, self._on_unwanted, self._timeout / 8)
                self._abandoned.add(wire)
                raise
            return Silent("no reply to a wait that is over") if reply is PENDING else reply
        finally:
            with self._lock:
                reusable = self._keys.pop(wire, None) is not None and generation == self._pool.generation
            self._pool.adopt(wire) if reusable and reply is not PENDING else end()

    def close(self) -> None:
        for wire in list(self._abandoned):
            wire.close()

    async def _run_watch(self) -> None:
        try:
            await self._watch()
        except BaseException:  # Cancelled, so the next wait starts it again.
            self._watching = False
            raise

    async def _watch(self) -> None:
        """A wait is as silent as a frozen or paused server, so another connection tries writes meanwhile."""
        while True:
            await self._runtime.sleep(min(PROBE_PERIOD, self._timeout / 8))
            if keys := list(self._keys.values()):
                with contextlib.suppress(Exception):
                    await self._run([self._dialect.idle_write(keys[0])], urgent=True)
            with self._lock:
                while self._keys and self._breaker.health is not Health.UP:
                    self._keys.popitem()[0].interrupt()
                if not self._keys:
                    self._watching = False
                    return
