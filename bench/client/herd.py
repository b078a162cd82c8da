"""Callers in several processes, who all read one missing key at the same moment."""

import asyncio
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from bench.step import WrongReply

PROCESSES = 4
CALLERS_EACH = 25
ROW = {"id": 1, "name": "A customer"}
# A first stampede, off the clock, opens the connections that a running application would have.
REHEARSAL, MEASURED = 0, 1
REHEARSAL_SECONDS = 0.02
LEAD_SECONDS = 0.05
TIMEOUT = 60

FORK = multiprocessing.get_context("fork")


class OriginDown(Exception):
    pass


@dataclass(frozen=True)
class Trouble:
    """How the origin behaves."""

    load_seconds: float = 0.05
    raises: bool = False
    kills_first_loader: bool = False


class Origin:
    """Shared between the processes. It notes when each load ends."""

    def __init__(self, trouble: Trouble) -> None:
        self._trouble = trouble
        self._count = FORK.Value("i", 0)
        self._ends = FORK.RawArray("d", PROCESSES * CALLERS_EACH)

    def load(self, user: int) -> Any:
        time.sleep(self._seconds(user))
        return self._finish(user)

    async def load_async(self, user: int) -> Any:
        await asyncio.sleep(self._seconds(user))
        return self._finish(user)

    def ends(self) -> list[float]:
        return list(self._ends[: self._count.value])

    def _seconds(self, user: int) -> float:
        return self._trouble.load_seconds if user == MEASURED else REHEARSAL_SECONDS

    def _finish(self, user: int) -> Any:
        if user == MEASURED:
            with self._count.get_lock():
                earlier = self._count.value
                self._count.value += 1
                self._ends[earlier] = time.monotonic()
            if self._trouble.kills_first_loader and not earlier:
                os.kill(os.getpid(), signal.SIGKILL)
            if self._trouble.raises:
                raise OriginDown
        return ROW


class Library(NamedTuple):
    family: str
    name: str
    # From the server's URL and the origin, a cached function of a user's id.
    reader: Callable[[str, Origin], Callable[[int], Any]]
    is_async: bool


class Answer(NamedTuple):
    at: float
    row: Any
    error: str | None = None


class Trial(NamedTuple):
    start: float
    load_ends: list[float]
    answers: list[Answer]


def stampede(url: str, library: Library, trouble: Trouble) -> Trial:
    origin = Origin(trouble)
    pipes, processes = [], []
    try:
        for _ in range(PROCESSES):
            pipe, far_end = FORK.Pipe()
            process = FORK.Process(target=_serve, args=(url, library, origin, far_end))
            process.start()
            far_end.close()
            pipes.append(pipe)
            processes.append(process)
        for user in (REHEARSAL, MEASURED):
            start, answers = _call_together(pipes, user, library)
        survivors = PROCESSES - trouble.kills_first_loader
        if len(answers) != survivors * CALLERS_EACH:
            raise WrongReply(f"{library.name}: only {len(answers)} callers were answered")
        return Trial(start, origin.ends(), answers)
    finally:
        for process in processes:
            process.kill()
            process.join()
        for pipe in pipes:
            pipe.close()


def _call_together(pipes: list[Connection], user: int, library: Library) -> tuple[float, list[Answer]]:
    start, answers = time.monotonic() + LEAD_SECONDS, []
    for pipe in pipes:
        with suppress(BrokenPipeError):
            pipe.send((user, start))
    for pipe in pipes:
        if not pipe.poll(TIMEOUT):
            raise WrongReply(f"{library.name}: callers were still waiting after {TIMEOUT} s")
        with suppress(EOFError, ConnectionResetError):  # The process was killed.
            answers += pipe.recv()
    return start, answers


def _serve(url: str, library: Library, origin: Origin, pipe: Connection) -> None:
    read = library.reader(url, origin)
    loop, threads = asyncio.new_event_loop(), ThreadPoolExecutor(CALLERS_EACH)

    def call(user: int, start: float) -> Answer:
        time.sleep(max(0, start - time.monotonic()))
        try:
            return _answered(read(user))
        except Exception as error:
            return _answered(None, error)

    async def call_async(user: int, start: float) -> Answer:
        await asyncio.sleep(start - time.monotonic())
        try:
            return _answered(await read(user))
        except Exception as error:
            return _answered(None, error)

    while pipe.poll(TIMEOUT):
        user, start = pipe.recv()
        if library.is_async:
            tasks = [loop.create_task(call_async(user, start)) for _ in range(CALLERS_EACH)]
            answers = loop.run_until_complete(asyncio.gather(*tasks))
        else:
            answers = list(threads.map(call, [user] * CALLERS_EACH, [start] * CALLERS_EACH))
        time.sleep(LEAD_SECONDS)  # Reporting must not take the CPU from another process's callers.
        pipe.send(answers)


def _answered(row: Any, error: Exception | None = None) -> Answer:
    return Answer(time.monotonic(), row, type(error).__name__ if error else None)
