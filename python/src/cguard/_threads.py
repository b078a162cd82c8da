"""The runtime for threads."""

import contextlib
import contextvars
import inspect
import itertools
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

import redis

from cguard._runtime import PENDING, Command, Endpoint, Job

T = TypeVar("T")


def run(flow: Coroutine[Any, Any, T]) -> T:
    try:
        flow.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("the flow suspended without an event loop")


class ThreadWire:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._connection = endpoint.connection_class(
            **endpoint.options, socket_timeout=timeout, socket_connect_timeout=timeout
        )

    async def connect(self) -> None:
        self._connection.connect()
        if self._connection.protocol == 3:
            self._connection._parser.set_invalidation_push_handler(lambda message: message)

    async def is_usable(self) -> bool:
        return not self._connection.can_read()

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        connection = self._connection
        if len(commands) == 1:
            connection.send_packed_command(connection.pack_command(*commands[0]), False)
            return [self._receive()]
        connection.send_packed_command(connection.pack_commands(commands), False)
        return [self._receive() for _ in commands]

    async def resume(self) -> list[Any]:
        raise NotImplementedError

    def can_resume(self) -> bool:
        """A signal can interrupt the parser anywhere."""
        return False

    async def send(self, command: Command) -> None:
        self._connection.send_command(*command)

    async def poll(self, seconds: float) -> Any:
        # Not `can_read`, which takes a TLS session ticket for a reply.
        try:
            return self._connection.read_response(
                timeout=seconds, disconnect_on_error=False, push_request=True
            )
        except redis.TimeoutError:
            return PENDING
        except redis.ResponseError as error:
            return error

    def _receive(self) -> Any:
        try:
            return self._connection.read_response()
        except redis.ResponseError as error:
            return error

    async def close(self) -> None:
        self._connection.disconnect()


class ThreadEvent:
    """Each waiter wakes the next. `threading.Event` wakes all at once, to fight over the GIL."""

    def __init__(self) -> None:
        self._is_set = False
        self._baton: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._baton.put(None)

    def is_set(self) -> bool:
        return self._is_set

    async def wait(self, seconds: float) -> bool:
        if not self._is_set:
            with contextlib.suppress(queue.Empty):
                self._baton.put(self._baton.get(timeout=max(0, seconds)))
        return self._is_set


class ThreadSlots:
    """A queue of free slots: `threading.Semaphore` is written in Python, and much slower."""

    def __init__(self, count: int) -> None:
        self._unused = itertools.repeat(True, count)
        self._freed: queue.SimpleQueue[bool] = queue.SimpleQueue()

    async def acquire(self, seconds: float | None = None) -> bool:
        try:
            return next(self._unused, False) or self._freed.get(timeout=seconds)
        except queue.Empty:
            return False

    def release(self) -> None:
        self._freed.put(True)


class Threads:
    wire = staticmethod(ThreadWire)
    event = staticmethod(ThreadEvent)
    slots = staticmethod(ThreadSlots)

    def spawn(self, job: Job, name: str) -> None:
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(run, job()), name=f"cguard-{name}", daemon=True).start()

    async def together(self, jobs: Sequence[Job]) -> None:
        ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        async def report(job: Job) -> None:
            try:
                await job()
                ends.put(None)
            except BaseException as error:
                ends.put(error)

        for job in jobs[1:]:
            self.spawn(partial(report, job), "together")
        await report(jobs[0])
        for error in [ends.get() for _ in jobs]:
            if error:
                raise error

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{function!r} is async: use cguard.asyncio.Guard")
        return result

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        for item in items:
            yield item

    async def close(self) -> None:
        """A thread cannot be interrupted. Each job ends when it next sees that the guard is closed."""
