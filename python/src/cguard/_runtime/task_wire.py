"""A connection that many tasks can have commands in flight on."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, cast

from cguard._runtime.wire import (
    CHUNK,
    PENDING,
    TICKS,
    Broken,
    Command,
    Silent,
    new_reader,
    pack,
    readable,
    time_in_buffers,
)

CHECK_PERIOD = 0.25
"""How often an idle socket is looked at. A loop that stood still has not seen the server close it."""

Request = tuple["asyncio.Future[Any]", Command | bytes]
"""The future that gets a reply, and the command, which may be packed."""


class TaskWire(asyncio.BufferedProtocol):
    """One timer watches for silence, however many commands are in flight."""

    def __init__(self, timeout: float, buffer: bytearray) -> None:
        self.traffic = 0
        """Bytes in both directions. Its holder may reset it."""
        self.on_drained: Callable[[TaskWire], None] | None = None
        """Called once, when no more replies are owed."""
        self.on_unwanted: Callable[[Command | bytes, Any], None] = lambda command, reply: None
        """Called with the reply to a request whose future was cancelled."""
        self._timeout, self._buffer = timeout, buffer
        self._loop, self._reader = asyncio.get_running_loop(), new_reader()
        self.owed: deque[Request] = deque()
        self._unasked: deque[Any] = deque()
        self._unsent: deque[bytes | memoryview] = deque()
        self._polling: asyncio.Future[None] | None = None
        self._failure: Exception | None = None
        self._ticking = self._paused = False
        self._check_at = 0.0
        self._silent_ticks = 0
        self._allowed_ticks: float = TICKS

    def is_usable(self) -> bool:
        if self._failure or self._unasked:
            return False
        if (now := time.monotonic()) < self._check_at:
            return True
        self._check_at = now + CHECK_PERIOD
        return not (self._transport.is_closing() or readable(self._transport.get_extra_info("socket"))())

    def submit(self, data: bytes, requests: Sequence[Request]) -> None:
        if not self.owed:
            self._silent_ticks, self._allowed_ticks = 0, TICKS
        self.owed.extend(requests)
        self.traffic += len(data)
        if self._failure:
            return self._fail(self._failure)
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(self._timeout / TICKS, self._tick)
        if len(data) <= CHUNK and not self._unsent:
            return self._transport.write(data)
        self._allowed_ticks = max(
            self._allowed_ticks, TICKS * (1 + time_in_buffers(len(data)) / self._timeout)
        )
        self._unsent.extend(memoryview(data)[start : start + CHUNK] for start in range(0, len(data), CHUNK))
        self._write_unsent()

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        requests = [(self._loop.create_future(), command) for command in commands]
        self.submit(b"".join(map(pack, commands)), requests)
        return [await future for future, _ in requests]

    def send(self, command: Command) -> None:
        if not self._failure:
            self._transport.write(pack(command))

    async def poll(self, seconds: float) -> Any:
        heard = -1
        while not (self._unasked or self._failure):
            if heard == self.traffic:
                return PENDING
            heard, self._polling = self.traffic, self._loop.create_future()
            await asyncio.wait([self._polling], timeout=seconds)
        return self._unasked.popleft() if self._unasked else self._failure

    def abandon(
        self, command: Command, on_reply: Callable[[Command | bytes, Any], None], seconds: float
    ) -> None:
        """Close once the reply that was being polled for has come, or after this time."""
        if self._unasked:
            on_reply(command, self._unasked.popleft())
            return self.close()
        (unwanted := self._loop.create_future()).cancel()
        self.owed.append((unwanted, command))
        self.on_unwanted, self.on_drained = on_reply, TaskWire.close
        self._loop.call_later(seconds, self.close)

    def close(self) -> None:
        self._fail(Broken("the connection was closed"))

    interrupt = close

    def _tick(self) -> None:
        self._silent_ticks += 1
        self._ticking = bool(self.owed)
        if self.owed and self._silent_ticks > self._allowed_ticks:
            self._fail(Silent(f"no reply within {self._timeout * self._allowed_ticks / TICKS:g} s"))
        elif self.owed:
            self._loop.call_later(self._timeout / TICKS, self._tick)

    def _write_unsent(self) -> None:
        while self._unsent and not (self._paused or self._transport.is_closing()):
            self._transport.write(self._unsent.popleft())

    def _fail(self, failure: Exception) -> None:
        if not self._failure:
            self._failure = failure
            self._transport.abort()
        while self.owed:
            future, command = self.owed.popleft()
            self.on_unwanted(command, self._failure) if future.done() else future.set_result(self._failure)
        self._notify()

    def _notify(self) -> None:
        if polling := self._polling:
            self._polling = None
            polling.set_result(None)
        if not self.owed and (on_drained := self.on_drained):
            self.on_drained = None
            on_drained(self)

    # The event loop calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(Broken(error or "the server closed the connection"))

    def eof_received(self) -> None:
        self.connection_lost(None)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused, self._silent_ticks = False, 0
        self._write_unsent()

    def get_buffer(self, hint: int) -> memoryview:
        return memoryview(self._buffer)

    def buffer_updated(self, size: int) -> None:
        self._silent_ticks = 0
        self.traffic += size
        self._reader.feed(self._buffer, 0, size)
        owed, gets = self.owed, self._reader.gets
        try:
            while (reply := gets()) is not PENDING:
                if not owed:
                    self._unasked.append(reply)
                    continue
                future, command = owed.popleft()
                try:
                    future.set_result(reply)
                except asyncio.InvalidStateError:
                    self.on_unwanted(command, reply)
        except Broken as error:
            self._fail(error)
        self._notify()
