"""The runtime for asyncio."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import math
import socket
import ssl
import threading
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from cguard._runtime import Job, Wire
from cguard._runtime.task_wire import TaskWire

T = TypeVar("T")
Waiters = dict["asyncio.Future[bool]", None]
"""In order of arrival."""


def _wake(waiters: Waiters, waiter: "asyncio.Future[bool]", result: bool) -> bool:
    """False if it was cancelled or woken already."""
    waiters.pop(waiter, None)
    if waiter.done():
        return False
    waiter.set_result(result)
    return True


async def _wait(waiters: Waiters, waiter: "asyncio.Future[bool]", seconds: float | None) -> bool:
    """False once the time is over. Python 3.10 lacks `asyncio.timeout`, and `wait_for` loses wake-ups."""
    waiters[waiter] = None
    endless = seconds is None or seconds == math.inf
    timer = None if endless else waiter.get_loop().call_later(seconds or 0, _wake, waiters, waiter, False)
    try:
        return await waiter
    finally:
        waiters.pop(waiter, None)
        if timer:
            timer.cancel()


class TaskEvent:
    def __init__(self) -> None:
        self._is_set = False
        self._waiters: Waiters = {}

    def set(self) -> None:
        self._is_set = True
        for waiter in list(self._waiters):
            _wake(self._waiters, waiter, True)

    def is_set(self) -> bool:
        return self._is_set

    async def wait(self, seconds: float) -> bool:
        if not self._is_set:
            await _wait(self._waiters, asyncio.get_running_loop().create_future(), seconds)
        return self._is_set


class TaskSlots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters: Waiters = OrderedDict()  # A plain dict is slow to find its first key after deletions.

    async def acquire(self, seconds: float | None = None) -> bool:
        if self._free:
            self._free -= 1
            return True
        if seconds == 0:
            return False
        waiter = asyncio.get_running_loop().create_future()
        try:
            return await _wait(self._waiters, waiter, seconds)
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and waiter.result():
                self.release()
            raise

    def release(self) -> None:
        while self._waiters:
            if _wake(self._waiters, next(iter(self._waiters)), True):
                return
        self._free += 1


class Tasks:
    is_async = True
    event = staticmethod(TaskEvent)
    slots = staticmethod(TaskSlots)

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._buffer = bytearray(1 << 18)
        """All connections read into it. Each empties it before the next reads."""

    async def wire(self, sock: socket.socket, tls: ssl.SSLContext | None, host: str, timeout: float) -> Wire:
        # Callers do not wait for this timeout, which a blocked event loop would use up.
        options: Any = (
            {"ssl": tls, "server_hostname": host, "ssl_handshake_timeout": 10 * timeout} if tls else {}
        )
        make = partial(TaskWire, timeout, self._buffer)
        return (await asyncio.get_running_loop().create_connection(make, sock=sock, **options))[1]

    def spawn(self, job: Job, name: str) -> bool:
        """Not by the loop's task factory: an eager one would start the job inside its caller's lock."""
        task = asyncio.Task(job(), name=f"cguard-{name}")
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return True

    def spawn_or_run(self, job: Job, name: str) -> None:
        self.spawn(job, name)

    def current(self) -> object:
        return asyncio.current_task()

    async def within(self, context: contextvars.Context, job: Job) -> None:
        await context.run(asyncio.create_task, job())

    async def together(self, jobs: Sequence[Job], must_overlap: bool = False) -> None:
        if len(jobs) == 1:
            return await jobs[0]()
        for error in await asyncio.gather(*(job() for job in jobs), return_exceptions=True):
            if error:
                raise error

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        return await result if inspect.isawaitable(result) else result

    async def offload(self, function: Callable[[], T]) -> T:
        """In a new thread. The loop's executor may be full of the application's work, and delays exit."""
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, name="cguard-offload", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    async def close(self) -> None:
        while others := self._running - {asyncio.current_task()}:
            await asyncio.sleep(0)  # A task that is cancelled before it starts never runs its `finally`.
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            self._running -= others
