"""What the client needs from threads or asyncio.

The client is written once, as coroutines. Under asyncio they suspend as usual. With threads these
primitives block instead, so a coroutine runs to its end in one step, with no event loop.
"""

import contextvars
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from cguard._runtime.wire import PENDING, Command, Wire

__all__ = ["PENDING", "Command", "Event", "Job", "Runtime", "Slots", "Wire"]

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]


class Event(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, seconds: float) -> bool: ...


class Slots(Protocol):
    """A semaphore."""

    async def acquire(self, seconds: float | None = None) -> bool: ...

    def release(self) -> None: ...


class Runtime(Protocol):
    is_async: bool

    async def wire(self, sock: socket.socket, tls: ssl.SSLContext | None, host: str, timeout: float) -> Wire:
        """Take over a connected socket. `timeout` is how long it may be silent."""

    def event(self) -> Event: ...

    def slots(self, count: int) -> Slots: ...

    def spawn(self, job: Job, name: str) -> bool:
        """Run a job in the background, with a copy of the caller's context variables.

        False if no thread can be started: at the system's limit, or while Python 3.12 exits.
        """

    def spawn_or_run(self, job: Job, name: str) -> None:
        """`spawn` for a short job, which the caller runs itself if need be."""

    def current(self) -> object:
        """This thread or task."""

    async def within(self, context: contextvars.Context, job: Job) -> None:
        """Run a job to its end, with these context variables."""

    async def together(self, jobs: Sequence[Job], must_overlap: bool = False) -> None:
        """Run jobs at once if possible, and raise an exception of theirs once all have ended."""

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the application's code."""

    async def offload(self, function: Callable[[], T]) -> T:
        """Call a function that blocks, without blocking an event loop."""

    def iterate(self, items: Any) -> AsyncIterator[Any]: ...

    async def close(self) -> None:
        """End the jobs that are still running, where that is possible."""
