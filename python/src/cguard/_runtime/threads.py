"""The runtime for threads."""

import contextlib
import contextvars
import inspect
import itertools
import queue
import socket
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

from cguard._runtime import Job, Wire
from cguard._runtime.thread_wire import ThreadWire

T = TypeVar("T")


def run(flow: Coroutine[Any, Any, T]) -> T:
    try:
        flow.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("the flow suspended without an event loop")


def _bounded(seconds: float | None) -> float | None:
    """A timeout that a queue accepts."""
    return None if seconds is None or seconds > threading.TIMEOUT_MAX / 2 else max(0, seconds)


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
                self._baton.put(self._baton.get(timeout=_bounded(seconds)))
        return self._is_set


class ThreadSlots:
    """A queue of free slots: `threading.Semaphore` is written in Python, and much slower."""

    def __init__(self, count: int) -> None:
        self._unused = itertools.repeat(True, count)
        self._freed: queue.SimpleQueue[bool] = queue.SimpleQueue()

    async def acquire(self, seconds: float | None = None) -> bool:
        try:
            return next(self._unused, False) or self._freed.get(timeout=_bounded(seconds))
        except queue.Empty:
            return False

    def release(self) -> None:
        self._freed.put(True)


class Threads:
    is_async = False
    event = staticmethod(ThreadEvent)
    slots = staticmethod(ThreadSlots)

    async def wire(self, sock: socket.socket, tls: ssl.SSLContext | None, host: str, timeout: float) -> Wire:
        sock.settimeout(timeout)
        return ThreadWire(tls.wrap_socket(sock, server_hostname=host) if tls else sock, timeout)

    def spawn(self, job: Job, name: str) -> bool:
        context = contextvars.copy_context()
        try:
            threading.Thread(
                target=lambda: context.run(run, job()), name=f"cguard-{name}", daemon=True
            ).start()
        except RuntimeError:
            return False
        return True

    def spawn_or_run(self, job: Job, name: str) -> None:
        if not self.spawn(job, name):
            run(job())

    def current(self) -> object:
        return threading.get_ident()

    async def within(self, context: contextvars.Context, job: Job) -> None:
        context.run(run, job())

    async def together(self, jobs: Sequence[Job], must_overlap: bool = False) -> None:
        ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        async def report(job: Job) -> None:
            try:
                await job()
                ends.put(None)
            except BaseException as error:
                ends.put(error)

        left = [job for job in jobs[1:] if not self.spawn(partial(report, job), "together")]
        if must_overlap and left and len(left) == len(jobs) - 1:
            raise RuntimeError("no thread can be started")
        for job in [*jobs[:1], *left]:
            await report(job)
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

    async def offload(self, function: Callable[[], T]) -> T:
        return function()

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        for item in items:
            yield item

    async def close(self) -> None:
        """A thread cannot be interrupted. Each job ends when it next sees that the guard is closed."""
