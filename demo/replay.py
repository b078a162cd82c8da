"""Plays one phase against one cache, with callers as threads in several processes."""

import multiprocessing
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cguard import Busy, Failed, Shed

from demo import database
from demo.caches import Cache, Read
from demo.database import PROCESSES
from demo.incident import Phase
from harness import Server

THREADS = 32
CALLERS = PROCESSES * THREADS
START_TIMEOUT = 60


@dataclass
class Tally:
    """Times are seconds from the start of the phase."""

    queries_at: list[float] = field(default_factory=list)
    # Each query's start as 1 and its end as -1, by the clock that all processes share.
    query_steps: list[tuple[float, int]] = field(default_factory=list)
    # Of requests that got an answer. A refusal is quick, and would flatter them.
    latencies: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    made_up_queries: int = 0
    wrong_rows: int = 0

    def add(self, other: "Tally") -> None:
        self.queries_at += other.queries_at
        self.query_steps += other.query_steps
        self.latencies += other.latencies
        self.outcomes += other.outcomes
        self.made_up_queries += other.made_up_queries
        self.wrong_rows += other.wrong_rows


def replay(phase: Phase, cache: Cache, server: Server, database_path: Path) -> Tally:
    client = server.client()
    client.flushall()
    client.config_set("cguard.protect", "")
    rows = database.all_rows(database_path)
    cache.set_up(server.url, list(rows))
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as processes:
        gate = manager.Barrier(PROCESSES + 1, timeout=START_TIMEOUT)
        running = [
            processes.submit(_run_process, index, phase, cache, server.url, database_path, gate)
            for index in range(PROCESSES)
        ]
        gate.wait()  # The TTLs must not run while processes are still starting.
        cache.warm(server.url, {product: rows[product] for product in phase.cached}, phase.ttl)
        gate.wait()
        if phase.flush_at is not None:
            time.sleep(phase.flush_at)
            client.flushall()
        tally = Tally()
        for process in running:
            tally.add(process.result())
    return tally


def _run_process(
    index: int, phase: Phase, cache: Cache, url: str, database_path: Path, gate: threading.Barrier
) -> Tally:
    tally = Tally()
    with (
        closing(database.Pool(database_path, phase.query_seconds)) as pool,
        ThreadPoolExecutor(THREADS) as threads,
    ):
        with cache.reader(url, pool.query, tally.outcomes) as read:
            gate.wait()
            gate.wait()
            start = time.monotonic()
            for result in threads.map(
                partial(_run_caller, phase, read, start), range(index, CALLERS, PROCESSES)
            ):
                tally.add(result)
        tally.queries_at = [moment - start for moment in pool.asked_at]
        tally.query_steps = [(at, 1) for at in pool.asked_at] + [(at, -1) for at in pool.answered_at]
        tally.made_up_queries = len(pool.made_up)
    return tally


def _run_caller(phase: Phase, read: Read, start: float, caller: int) -> Tally:
    tally = Tally()
    for position in range(caller, len(phase.requests), CALLERS):
        product = phase.requests[position]
        # Latency counts from when a request was due, so that a backlog shows.
        due = start + phase.seconds * position / len(phase.requests)
        time.sleep(max(0, due - time.monotonic()))
        try:
            row = read(product)
        except Shed:
            tally.outcomes["shed"] += 1
        except (Busy, Failed):
            tally.outcomes["timed out"] += 1
        else:
            tally.latencies.append(time.monotonic() - due)
            tally.wrong_rows += row != database.expected_row(product)
    return tally
