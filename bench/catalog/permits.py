"""A cold cache in front of a small database: permits queue the loads at its size."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import cguard
import cguard.asyncio

from bench.result import Check, Probe, Result, at_least, at_most
from bench.stage import open_stage
from bench.workload import Workload

PROCESSES, KEYS, PERMITS = 4, 200, 10
OPTIONS: cguard.Options = {"ttl": 600, "permits": ("db", PERMITS)}
LEAD_SECONDS = 0.5
FORK = multiprocessing.get_context("fork")

Span = tuple[float, float]


def _with_threads(url: str, keys: list[str], seconds: float, start: float) -> list[Span]:
    def load() -> Span:
        began = time.monotonic()
        time.sleep(seconds)
        return began, time.monotonic()

    def read(key: str) -> Span:
        time.sleep(max(0, start - time.monotonic()))
        return guard.get(key, load)

    with cguard.Guard.from_url(url, **OPTIONS) as guard, ThreadPoolExecutor(len(keys)) as pool:
        return [read.result() for read in [pool.submit(read, key) for key in keys] if not read.exception()]


async def _with_tasks(url: str, keys: list[str], seconds: float, start: float) -> list[Span]:
    async def load() -> Span:
        began = time.monotonic()
        await asyncio.sleep(seconds)
        return began, time.monotonic()

    async with cguard.asyncio.Guard.from_url(url, **OPTIONS) as guard:
        await asyncio.sleep(start - time.monotonic())
        spans = await asyncio.gather(*(guard.get(key, load) for key in keys), return_exceptions=True)
        return [span for span in spans if isinstance(span, tuple)]


def _process(runtime: str, url: str, number: int, seconds: float, start: float, out: Connection) -> None:
    job = (url, [f"row:{n}" for n in range(number, KEYS, PROCESSES)], seconds, start)
    spans = _with_threads(*job) if runtime == "threads" else asyncio.run(_with_tasks(*job))
    out.send((spans, time.monotonic()))


def _trial(runtime: str, url: str, seconds: float) -> tuple[list[Span], float]:
    """When each load that was answered ran, and how long it took until the last answer."""
    start, pipes = time.monotonic() + LEAD_SECONDS, [FORK.Pipe(duplex=False) for _ in range(PROCESSES)]
    processes = [
        FORK.Process(target=_process, args=(runtime, url, number, seconds, start, out))
        for number, (_, out) in enumerate(pipes)
    ]
    for process, (_, out) in zip(processes, pipes, strict=True):
        process.start()
        out.close()
    reports = [pipe.recv() for pipe, _ in pipes]
    for process in processes:
        process.join()
    return [span for spans, _ in reports for span in spans], max(end for _, end in reports) - start


def _measure(workload: Workload) -> Result:
    result = Result(notes=[f"{PROCESSES} processes, {KEYS} cold keys at once, {PERMITS} permits"])
    with open_stage(workload) as stage:
        for runtime, seconds in (("threads", 0.1), ("asyncio", 0.1), ("asyncio", 1.0)):
            stage.call("FLUSHALL")
            spans, took = _trial(runtime, stage.server.url, seconds)
            most = max(sum(began <= at < ended for began, ended in spans) for at, _ in spans)
            name, ideal = f"{runtime}, {seconds:g} s loads", KEYS * seconds / PERMITS
            result.table[name] = {"served": len(spans), "most in flight": most, "seconds": took}
            result.checks += [
                Check(f"{name}: served", len(spans), "", at_least(must=KEYS)),
                Check(f"{name}: most in flight", most, "", at_most(must=PERMITS)),
                Check(f"{name}: time against the ideal", took / ideal, "x", at_most(must=1.2)),
            ]
    return result


COLD_CACHE = Probe("permits", "A cold cache behind permits", _measure)
