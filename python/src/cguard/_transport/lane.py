"""Under asyncio, the commands of many tasks share a connection, and are written once per turn of the loop.

That makes a command several times cheaper, for the client and for the server. Replies come in order, so
whatever can hold up those behind it is kept apart: see `Node` for writes, and `CROWDED` for large values.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from cguard._runtime import Command, Runtime, Wire
from cguard._runtime.task_wire import Request, TaskWire
from cguard._transport.pool import Pool
from cguard.errors import Unavailable

CROWDED = 1 << 18
"""Bytes after which a connection takes no new commands until it has delivered its replies."""
WINDOW = 256
"""Commands in flight on a lane. The leases of a larger burst would run out before their tasks got a turn."""


class Lane:
    """Borrows a connection from the pool for as long as replies are owed on it."""

    def __init__(
        self,
        pool: Pool,
        borrow: Callable[[], Awaitable[Wire | Exception]],
        on_unwanted: Callable[[Command | bytes, Any], None],
        runtime: Runtime,
        window: int,
    ) -> None:
        self._pool, self._borrow, self._on_unwanted, self._runtime = pool, borrow, on_unwanted, runtime
        self._loop = asyncio.get_running_loop()
        self._wire: TaskWire | None = None
        self._window, self._generation = window, 0
        self._is_full = self._is_quiet = False
        self._packed: list[bytes] = []
        self._requests: list[Request] = []

    def submit(self, command: Command | bytes, packed: bytes, single: bool = True) -> "asyncio.Future[Any]":
        future: asyncio.Future[Any] = asyncio.Future(loop=self._loop)
        if not self._requests:
            # While commands come one at a time, waiting a turn for company would only delay them.
            if single and self._is_quiet and not self._wire and (idle := self._pool.take()):
                self._hold(idle).submit(packed, ((future, command),))
                return future
            self._loop.call_soon(self._flush)
        self._packed.append(packed)
        self._requests.append((future, command))
        return future

    def _flush(self) -> None:
        wire, pool = self._wire, self._pool
        if wire and wire.traffic < CROWDED and self._generation == pool.generation and not pool.is_short():
            self._write(wire)
        elif idle := pool.take():
            self._write(self._hold(idle))
        else:
            self._runtime.spawn(self._flush_when_connected, "lane")

    async def _flush_when_connected(self) -> None:
        outcome: Wire | Exception = Unavailable("the guard was closed")
        try:
            outcome = await self._borrow()
        finally:
            if isinstance(outcome, Exception):
                requests, self._requests, self._packed = self._requests, [], []
                for future, _ in requests:
                    if not future.done():
                        future.set_result(outcome)
            else:
                self._write(self._hold(outcome))

    def _hold(self, borrowed: Wire) -> TaskWire:
        wire = self._wire = cast(TaskWire, borrowed)
        wire.traffic, wire.on_drained, wire.on_unwanted = 0, self._release, self._on_unwanted
        self._generation = self._pool.generation
        return wire

    def _write(self, wire: TaskWire) -> None:
        room = self._window - len(wire.owed)
        packed, requests = self._packed[:room], self._requests[:room]
        del self._packed[:room], self._requests[:room]
        self._is_full, self._is_quiet = bool(self._requests), len(requests) == 1
        wire.submit(b"".join(packed), requests)

    def _release(self, wire: TaskWire) -> None:
        if self._wire is wire:
            self._wire = None
            if self._is_full:
                self._is_full = False
                self._loop.call_soon(self._flush)
        self._pool.give_back(wire)
