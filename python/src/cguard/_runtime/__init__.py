"""What the flow needs from threads or asyncio.

The flow is written once, as coroutines. Under asyncio they suspend as usual. With threads these
primitives block instead, so a coroutine runs to its end in one step, with no event loop.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Command = tuple[bytes | str | int | float, ...]
Job = Callable[[], Coroutine[Any, Any, None]]

PENDING = object()
"""`Wire.poll`'s answer when nothing has arrived."""


class Endpoint(NamedTuple):
    """How to make a redis-py connection."""

    connection_class: Callable[..., Any]
    options: Mapping[str, Any]


class Wire(Protocol):
    """One connection. A server's error is returned as a reply; only a broken or silent link raises."""

    async def connect(self) -> None: ...

    async def is_usable(self) -> bool:
        """False if the server has closed it while it was idle."""

    async def exchange(self, commands: Sequence[Command]) -> list[Any]: ...

    async def resume(self) -> list[Any]:
        """The replies to an exchange that was cancelled. Only if `can_resume`."""

    def can_resume(self) -> bool: ...

    async def send(self, command: Command) -> None: ...

    async def poll(self, seconds: float) -> Any:
        """The next reply or invalidation, or PENDING."""

    async def close(self) -> None: ...


class Event(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, seconds: float) -> bool: ...


class Slots(Protocol):
    """A semaphore."""

    async def acquire(self, seconds: float | None = None) -> bool: ...

    def release(self) -> None: ...


class Runtime(Protocol):
    def wire(self, endpoint: Endpoint, timeout: float) -> Wire: ...

    def event(self) -> Event: ...

    def slots(self, count: int) -> Slots: ...

    def spawn(self, job: Job, name: str) -> None:
        """Run a job in the background, with a copy of the caller's context variables."""

    async def together(self, jobs: Sequence[Job]) -> None:
        """Run jobs at once, and raise an exception of theirs once all have ended."""

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the application's code."""

    def iterate(self, items: Any) -> AsyncIterator[Any]: ...

    async def close(self) -> None:
        """End the jobs that are still running, where that is possible."""
