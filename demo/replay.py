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

import redis

from demo import database
from demo.caches import Cache
from demo.guarded_read import Unavailable
from demo.incident import Phase
from harness import Server

PROCESSES = 4
THREADS = 32
CALLERS = PROCESSES * THREADS
START_TIMEOUT = 60


@dataclass
class Tally:
    """Times are seconds from the start of the phase."""

    queries_at: list[float] = field(default_factory=list)
    # Of requests that got an answer. A refusal is quick, and would flatter them.
    latencies: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    made_up_queries: int = 0
    wrong_rows: int = 0

    def add(self, other: "Tally") -> None:
        self.queries_at += other.queries_at
        self.latencies += other.latencies
        self.outcomes += other.outcomes
        self.made_up_queries += other.made_up_queries
        self.wrong_rows += other.wrong_rows


def replay(phase: Phase, cache: Cache, server: Server, database_path: Path) -> Tally:
    client = server.client()
    client.flushall()
    rows = database.all_rows(database_path)
    cache.set_up(client, list(rows))
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as processes:
        gate = manager.Barrier(PROCESSES + 1, timeout=START_TIMEOUT)
        running = [
            processes.submit(_run_process, index, phase, cache, server.url, database_path, gate)
            for index in range(PROCESSES)
        ]
        gate.wait()  # The TTLs must not run while processes are still starting.
        cache.warm(client, {product: rows[product] for product in phase.cached}, phase.ttl)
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
    clients = [redis.Redis.from_url(url) for _ in range(THREADS)]
    for client in clients:
        client.ping()
    with closing(database.Pool(database_path)) as pool, ThreadPoolExecutor(THREADS) as threads:
        gate.wait()
        gate.wait()
        start = time.monotonic()
        caller = partial(_run_caller, phase, cache, pool, start)
        tally = Tally()
        for result in threads.map(caller, range(index, CALLERS, PROCESSES), clients):
            tally.add(result)
        tally.queries_at = [moment - start for moment in pool.asked_at]
    return tally


def _run_caller(
    phase: Phase, cache: Cache, pool: database.Pool, start: float, caller: int, client: redis.Redis
) -> Tally:
    tally = Tally()
    with client:
        for position in range(caller, len(phase.requests), CALLERS):
            product = phase.requests[position]
            # Latency counts from when a request was due, so that a backlog shows.
            due = start + phase.seconds * position / len(phase.requests)
            time.sleep(max(0, due - time.monotonic()))
            try:
                outcome, row = cache.read(client, product, partial(pool.query, product))
            except Unavailable as refusal:
                tally.outcomes[str(refusal)] += 1
                continue
            tally.latencies.append(time.monotonic() - due)
            tally.outcomes[outcome] += 1
            tally.wrong_rows += row != database.expected_row(product)
            tally.made_up_queries += outcome == "loaded" and row is None
    return tally
