"""The runtime for asyncio."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

import redis

from cguard._runtime import PENDING, Command, Endpoint, Job

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout

T = TypeVar("T")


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
    def __init__(self, endpoint: Endpoint, seconds: float) -> None:
        # One deadline for a whole exchange costs less than redis-py's for each read and write.
        self._connection = endpoint.connection_class(
            **endpoint.options, socket_timeout=None, socket_connect_timeout=seconds
        )
        self._seconds = seconds

    async def _bounded(self, work: Awaitable[T]) -> T:
        try:
            async with timeout(self._seconds):
                return await work
        except asyncio.TimeoutError:
            raise redis.TimeoutError(f"no reply within {self._seconds:g} s") from None

    async def connect(self) -> None:
        await self._bounded(self._connection.connect())
        if self._connection.protocol == 3:
            self._connection._parser.set_invalidation_push_handler(_unchanged)

    async def is_usable(self) -> bool:
        return not await self._connection.can_read()

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        return await self._bounded(self._exchange(commands))

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        await self._connection.send_packed_command(self._connection.pack_commands(commands), False)
        return [await self._receive() for _ in commands]

    async def send(self, command: Command) -> None:
        await self._bounded(self._connection.send_command(*command))

    async def poll(self, seconds: float) -> Any:
        # Nothing that is polled for is nil, so None is the timeout.
        reply = await self._receive(timeout=seconds, push_request=True)
        return PENDING if reply is None else reply

    async def _receive(self, **options: Any) -> Any:
        try:
            return await self._connection.read_response(**options)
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
