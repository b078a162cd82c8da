"""How soon a fill answers its waiters, beside XREAD BLOCK after an XADD."""

import resource
import select
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from bench.catalog.steps import DELETE, HIT, MISS, SET_ENTRY
from bench.contest import growth_check, interleaved, ratio_check
from bench.load import SILENCE_SECONDS, connect, server_cpu_ns
from bench.result import Probe, Result, at_most
from bench.stage import Stage, open_stage
from bench.step import Bytes, Codec, Step, WrongReply
from bench.workload import Workload, span
from harness import wait_until

WAITERS = 100
WAKES_PER_ROUND = 3


@dataclass(frozen=True)
class Waker:
    name: str
    before: Sequence[Step]
    wait: Step
    wake: Step


WAKERS = (
    Waker(
        "cguard",
        [DELETE, MISS],
        Step("CGUARD.GET key:<id> WAIT 30", HIT),
        Step(f"{SET_ENTRY.command} TOKEN <token>", ":1"),
    ),
    Waker(
        "XREAD BLOCK",
        [DELETE],
        Step("XREAD BLOCK 30000 STREAMS key:<id> $", "*1 *2 $13 <any> *1 *2 $3 1-1 *2 $1 v <value>"),
        Step("XADD key:<id> 1-1 v <value>", "$3 1-1"),
    ),
)


@dataclass
class Crowd:
    waker: Waker
    size: int
    last_answer_ns: list[float] = field(default_factory=list)
    cpu_ns_each: list[float] = field(default_factory=list)


def allow_many_connections() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def _wake_crowds(workload: Workload, sizes: Sequence[int]) -> tuple[list[Crowd], Result]:
    allow_many_connections()
    crowds = [Crowd(waker, size) for size in sizes for waker in WAKERS]
    with ExitStack() as stack:
        stage = stack.enter_context(open_stage(workload))
        writer, *waiters = (stack.enter_context(connect(stage.server)) for _ in range(max(sizes) + 1))
        for turn, index in interleaved(len(crowds), WAKES_PER_ROUND * workload.rounds):
            crowd = crowds[index]
            wall_ns, cpu_ns = _wake(stage, workload, crowd.waker, writer, waiters[: crowd.size])
            if turn:
                crowd.last_answer_ns.append(wall_ns)
                crowd.cpu_ns_each.append(cpu_ns / crowd.size)
    table = {
        f"{crowd.waker.name}, {crowd.size:,}": {
            "last answer us": median(crowd.last_answer_ns) / 1e3,
            "p99 us": float(np.percentile(crowd.last_answer_ns, 99)) / 1e3,
            "CPU ns/waiter": median(crowd.cpu_ns_each),
        }
        for crowd in crowds
    }
    return crowds, Result(table)


def _wake(
    stage: Stage, workload: Workload, waker: Waker, writer: socket.socket, waiters: list[socket.socket]
) -> tuple[int, int]:
    """The time from sending the write until every waiter has an answer to read, and the server's CPU."""
    key, token = span(0, 1), None
    for step in waker.before:
        codec = Codec(step, workload)
        writer.sendall(codec.requests(key).tobytes())
        token = _read_reply(writer, codec)
    wait, wake = Codec(waker.wait, workload), Codec(waker.wake, workload)
    wait_request, wake_request = wait.requests(key).tobytes(), wake.requests(key, token).tobytes()

    with select.epoll() as poller:
        for waiter in waiters:
            waiter.sendall(wait_request)
            poller.register(waiter, select.EPOLLIN | select.EPOLLONESHOT)
        wait_until(lambda: stage.info("clients", "blocked_clients") == len(waiters))
        unanswered = len(waiters)
        cpu_before, sent = server_cpu_ns(stage.server), time.perf_counter_ns()
        writer.sendall(wake_request)
        while unanswered:
            # Spinning, or the server would pay to wake this process for each answer.
            unanswered -= len(poller.poll(0))
            if time.perf_counter_ns() - sent > SILENCE_SECONDS * 1e9:
                raise WrongReply(f"{waker.name}: {unanswered} waiters got no answer")
        wall_ns = time.perf_counter_ns() - sent
    cpu_ns = server_cpu_ns(stage.server) - cpu_before

    _read_reply(writer, wake)
    for waiter in waiters:
        _read_reply(waiter, wait)
    return wall_ns, cpu_ns


def _read_reply(connection: socket.socket, codec: Codec) -> Bytes | None:
    connection.settimeout(SILENCE_SECONDS)
    reply = connection.recv(65536)
    while reply.startswith((b"*", b"$")) and reply.count(b"\n") < codec.reply_lines:
        if not (more := connection.recv(65536)):
            break
        reply += more
    return codec.verify(reply, 1)


def _wake_up(workload: Workload) -> Result:
    (ours, native), result = _wake_crowds(workload, [WAITERS])
    target = at_most(must=1.5, aim=1)
    result.checks.append(ratio_check(native.waker.name, ours.last_answer_ns, native.last_answer_ns, target))
    return result


def _wake_up_scaling(workload: Workload) -> Result:
    crowds, result = _wake_crowds(workload, [WAITERS, 10 * WAITERS])
    result.checks.append(growth_check(WAKERS[1].name, *(crowd.cpu_ns_each for crowd in crowds)))
    return result


WAKE_UP = Probe("wake", "Until the last of 100 waiters is answered", _wake_up, ("durable",))
WAKE_UP_SCALING = Probe("scale-waiters", "CPU per waiter woken, by number of waiters", _wake_up_scaling)
