"""The runtime for asyncio."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import redis

from cguard._runtime import PENDING, Command, Endpoint, Job

if sys.version_info >= (3, 11):
    from asyncio import Timeout, timeout
else:
    from cguard._timeout import Timeout, timeout

T = TypeVar("T")
TICKS = 10


async def _in_time(work: Awaitable[object], seconds: float | None) -> bool:
    try:
        async with timeout(seconds):
            await work
    except asyncio.TimeoutError:
        return False
    return True


async def _unchanged(message: object) -> object:
    return message


class TaskWire:
    """Silence is counted in ticks of the event loop, so a loop that was blocked is not taken for an outage.

    One timer serves all the exchanges that follow each other closely, which also makes a hit cheaper.
    """

    def __init__(self, endpoint: Endpoint, seconds: float) -> None:
        self._connection = endpoint.connection_class(
            **endpoint.options, socket_timeout=None, socket_connect_timeout=None
        )
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._limit: Timeout | None = None
        self._ticking = False
        self._silent_ticks = 0
        self._replies: list[Any] = []
        self._owed = 0

    async def _bounded(self, work: Awaitable[T]) -> T:
        try:
            async with timeout(None) as self._limit:
                self._silent_ticks = 0
                if not self._ticking:
                    self._ticking = True
                    self._loop.call_later(self._seconds / TICKS, self._tick)
                return await work
        except asyncio.TimeoutError:
            raise redis.TimeoutError(f"no reply within {self._seconds:g} s") from None
        finally:
            self._limit = None

    def _tick(self) -> None:
        self._silent_ticks += 1
        self._ticking = self._limit is not None and self._silent_ticks <= TICKS
        if self._ticking:
            self._loop.call_later(self._seconds / TICKS, self._tick)
        elif self._limit:
            self._limit.reschedule(0)

    async def connect(self) -> None:
        await self._bounded(self._connection.connect())
        # Any bytes end a silence, or a long reply on a slow link would pass for an outage.
        reader = self._connection._reader
        reader.feed_data = partial(self._hear, reader.feed_data)
        if self._connection.protocol == 3:
            self._connection._parser.set_invalidation_push_handler(_unchanged)

    def _hear(self, feed: Callable[[bytes], None], data: bytes) -> None:
        self._silent_ticks = 0
        feed(data)

    async def is_usable(self) -> bool:
        return not await self._connection.can_read()

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        return await self._bounded(self._exchange(commands))

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        await self._connection.send_packed_command(self._connection.pack_commands(commands), False)
        self._owed = len(commands)
        return await self._collect()

    async def _collect(self) -> list[Any]:
        while self._owed:
            self._replies.append(await self._receive())
            self._owed -= 1
        replies, self._replies = self._replies, []
        return replies

    async def resume(self) -> list[Any]:
        return await self._bounded(self._collect())

    def can_resume(self) -> bool:
        return self._owed > 0

    async def send(self, command: Command) -> None:
        await self._bounded(self._connection.send_command(*command))

    async def poll(self, seconds: float) -> Any:
        # Nothing that is polled for is nil, so None is the timeout.
        reply = await self._receive(seconds, pushes=True)
        if reply is None and await self._connection.can_read():  # It came while the loop was blocked.
            reply = await self._receive(seconds, pushes=True)
        return PENDING if reply is None else reply

    async def _receive(self, seconds: float | None = None, pushes: bool = False) -> Any:
        try:
            return await self._connection.read_response(
                timeout=seconds, disconnect_on_error=False, push_request=pushes
            )
        except redis.ResponseError as error:
            return error

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)


class TaskEvent:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, seconds: float) -> bool:
        return await _in_time(self._event.wait(), seconds)


class TaskSlots:
    def __init__(self, count: int) -> None:
        self._semaphore = asyncio.Semaphore(count)

    async def acquire(self, seconds: float | None = None) -> bool:
        if seconds is None:
            return await self._semaphore.acquire()
        return await _in_time(self._semaphore.acquire(), seconds)

    def release(self) -> None:
        self._semaphore.release()


class Tasks:
    wire = staticmethod(TaskWire)
    event = staticmethod(TaskEvent)
    slots = staticmethod(TaskSlots)

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, job: Job, name: str) -> None:
        task = asyncio.create_task(job(), name=f"cguard-{name}")
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def together(self, jobs: Sequence[Job]) -> None:
        for error in await asyncio.gather(*(job() for job in jobs), return_exceptions=True):
            if error:
                raise error

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        return await result if inspect.isawaitable(result) else result

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    async def close(self) -> None:
        while others := self._running - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            self._running -= others
