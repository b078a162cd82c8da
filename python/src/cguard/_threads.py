"""The runtime for threads."""

import contextvars
import inspect
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from redis import ResponseError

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

    async def send(self, command: Command) -> None:
        self._connection.send_command(*command)

    async def poll(self, seconds: float) -> Any:
        return self._receive(pushes=True) if self._connection.can_read(seconds) else PENDING

    def _receive(self, pushes: bool = False) -> Any:
        try:
            return self._connection.read_response(push_request=pushes)
        except ResponseError as error:
            return error

    async def close(self) -> None:
        self._connection.disconnect()


class ThreadEvent:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, seconds: float) -> bool:
        return self._event.wait(seconds)


class ThreadSlots:
    def __init__(self, count: int) -> None:
        self._semaphore = threading.Semaphore(count)

    async def acquire(self, seconds: float | None = None) -> bool:
        return self._semaphore.acquire(timeout=seconds)

    def release(self) -> None:
        self._semaphore.release()


class Threads:
    wire = staticmethod(ThreadWire)
    event = staticmethod(ThreadEvent)
    slots = staticmethod(ThreadSlots)

    def spawn(self, job: Job, name: str) -> None:
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(run, job()), name=f"cguard-{name}", daemon=True).start()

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
