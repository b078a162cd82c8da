"""Threads and asyncio behind one interface. With threads, a coroutine blocks where it would suspend."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import cguard
import cguard.asyncio
import redis
import redis.asyncio

Job = Callable[..., Coroutine[Any, Any, Any]]
Timetable = Iterable[tuple[float, Job]]
"""Jobs in order, each with its time on `time.monotonic`."""

MOST_THREADS = 1000


class Runtime(Protocol):
    name: str
    redis: Any
    guard: Any

    def run(self, job: Job) -> Any: ...

    def function(self, job: Job) -> Callable[..., Any]:
        """The job as an application on this runtime would write it."""

    async def result(self, call: Any) -> Any:
        """Of a call to a library."""

    async def sleep(self, seconds: float) -> None: ...

    async def follow(self, timetable: Timetable) -> None:
        """Starts each job on time, whether or not earlier ones have ended, and waits for all."""


class Threads:
    name, guard = "threads", cguard.Guard
    redis: Any = redis

    def run(self, job: Job, *args: Any) -> Any:
        try:
            job(*args).send(None)
        except StopIteration as end:
            return end.value
        raise RuntimeError(f"{job} suspended, with no event loop")

    def function(self, job: Job) -> Callable[..., Any]:
        return lambda *args: self.run(job, *args)

    async def result(self, call: Any) -> Any:
        return call

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def follow(self, timetable: Timetable) -> None:
        with ThreadPoolExecutor(MOST_THREADS) as pool:
            started = []
            for at, job in timetable:
                time.sleep(max(0, at - time.monotonic()))
                started.append(pool.submit(self.run, job))
        for future in started:
            future.result()


class Tasks:
    name, guard = "asyncio", cguard.asyncio.Guard
    redis: Any = redis.asyncio

    def run(self, job: Job) -> Any:
        return asyncio.run(job())

    def function(self, job: Job) -> Callable[..., Any]:
        return job

    async def result(self, call: Any) -> Any:
        return await call

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def follow(self, timetable: Timetable) -> None:
        started = []
        for at, job in timetable:
            await asyncio.sleep(at - time.monotonic())
            started.append(asyncio.create_task(job()))
        await asyncio.gather(*started)


RUNTIMES: list[Runtime] = [Threads(), Tasks()]
