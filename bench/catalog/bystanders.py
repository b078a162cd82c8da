"""What thousands of waiters cost the server's other clients."""

import socket
import time
from contextlib import ExitStack
from statistics import median

import numpy as np

from bench.catalog.waiters import allow_many_connections
from bench.contest import interleaved, ratio_check
from bench.load import connect
from bench.result import Probe, Result, at_most
from bench.stage import open_stage
from bench.step import WrongReply, encode
from bench.workload import Workload
from harness import wait_until

WAITERS = 5000
CROWDS = {"no waiters": 0, "5,000 on one key": 1, "5,000 on 5,000 keys": WAITERS}
REQUESTS_PER_ROUND = 5000


def _p99_of_gets(connection: socket.socket) -> float:
    request, round_trips = encode(b"GET", b"missing"), []
    for _ in range(REQUESTS_PER_ROUND):
        sent = time.perf_counter_ns()
        connection.sendall(request)
        reply = connection.recv(64)
        round_trips.append(time.perf_counter_ns() - sent)
        if reply != b"$-1\r\n":
            raise WrongReply(f"GET: {reply!r}")
    return float(np.percentile(round_trips, 99)) / 1e3


def _measure(workload: Workload) -> Result:
    allow_many_connections()
    p99s: list[list[float]] = [[] for _ in CROWDS]
    with ExitStack() as stack:
        stages = [stack.enter_context(open_stage(workload)) for _ in CROWDS]

        def all_wait() -> bool:
            waiting = [stage.info("cguard", "cguard_waiters") for stage in stages]
            return waiting == [WAITERS if keys else 0 for keys in CROWDS.values()]

        for stage, keys in zip(stages, CROWDS.values(), strict=True):
            for key in range(keys):
                stage.call("CGUARD.GET", key, "LEASE", 600)
            for waiter in range(WAITERS if keys else 0):
                command = encode(b"CGUARD.GET", b"%d" % (waiter % keys), b"WAIT", b"60")
                stack.enter_context(connect(stage.server)).sendall(command)
        wait_until(all_wait, what="the waiters to block")
        bystanders = [stack.enter_context(connect(stage.server)) for stage in stages]
        for turn, index in interleaved(len(CROWDS), workload.rounds):
            p99 = _p99_of_gets(bystanders[index])
            p99s[index] += [p99] if turn else []
        if not all_wait():
            raise WrongReply("the waiters left before the measurement ended")
    alone, *crowded = CROWDS
    return Result(
        {name: {"p99 us": median(rounds)} for name, rounds in zip(CROWDS, p99s, strict=True)},
        [
            ratio_check(alone, rounds, p99s[0], at_most(must=2), name)
            for name, rounds in zip(crowded, p99s[1:], strict=True)
        ],
    )


BYSTANDERS = Probe("bystanders", "Another client's GET while 5,000 wait", _measure)
