"""The time of one call from Python: one caller, one call at a time, with both runtimes interleaved."""

import asyncio
import gc
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from bench.client.callers import BATCH, Origin, Tasks, Threads, batch_keys, compact, nested_value
from bench.client.libraries import TTL
from bench.contest import interleaved, ratio_check
from bench.result import Result, Target, at_least, at_most
from bench.stage import Stage, open_stage
from bench.step import WrongReply
from bench.workload import Workload

IDS_PER_LANE = 1_000_000


@dataclass(frozen=True)
class Way:
    """A method of `Threads` and `Tasks`, or of the one that has it."""

    name: str
    method: str
    # A command that stores a key's value before each turn. Without one, the first calls do.
    stored_by: tuple[object, ...] = ()
    # For a baseline, as in `Contender`.
    target: Target = field(default_factory=at_most)
    local: bool = False


@dataclass
class Lane:
    way: Way
    runtime: str
    call: Callable[[int], Any]
    users: range
    wall_ns: list[float] = field(default_factory=list)
    cpu_ns: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.runtime} {self.way.name}"


@dataclass(frozen=True)
class Calls:
    name: str
    title: str
    ours: Sequence[Way]
    baselines: Sequence[Way]
    answer: Callable[[Any], object] = lambda value: value
    keys: Callable[[int], list[str]] = lambda user: [f"user:{user}"]
    value_size: int = 200
    calls_per_turn: int = 500
    misses: bool = False
    leaves_no_key: bool = False
    varies: tuple[str, ...] = ()

    def run(self, workload: Workload) -> Result:
        origin = Origin(nested_value(self.value_size))
        with ExitStack() as stack:
            stage = stack.enter_context(open_stage(workload))
            loop = stack.enter_context(closing(asyncio.new_event_loop()))
            threads = stack.enter_context(closing(Threads(stage.server.url, origin)))
            tasks = Tasks(stage.server.url, origin)
            stack.callback(lambda: loop.run_until_complete(tasks.close()))
            lanes: list[Lane] = []
            for callers in (threads, tasks):
                for way in (*self.ours, *self.baselines):
                    if call := getattr(callers, way.method, None):
                        first = len(lanes) * IDS_PER_LANE
                        lanes.append(Lane(way, callers.name, call, range(first, first + self.calls_per_turn)))
            for turn, index in interleaved(len(lanes), workload.rounds):
                lane = lanes[index]
                wall_ns, cpu_ns = self._take_turn(stage, loop, origin, lane, warming=not turn)
                if turn:
                    lane.wall_ns.append(wall_ns / len(lane.users))
                    lane.cpu_ns.append(cpu_ns / len(lane.users))
        return self._result(lanes, origin)

    def _take_turn(
        self, stage: Stage, loop: asyncio.AbstractEventLoop, origin: Origin, lane: Lane, warming: bool
    ) -> tuple[int, int]:
        keys = [key for user in lane.users for key in self.keys(user)]
        if self.misses:
            stage.call("DEL", *keys)
        if lane.way.stored_by and (warming or self.leaves_no_key):
            (command, *expiry), data = lane.way.stored_by, compact(origin.value)
            for key in keys:
                stage.call(command, key, data, *expiry)
        if warming and lane.way.local:
            _time(loop, lane)  # A fill is not kept in the process; the hit after it is.
            _time(loop, lane)

        loads, commands = origin.loads, stage.info("stats", "total_commands_processed")
        answers, wall_ns, cpu_ns = _time(loop, lane)
        loads, commands = origin.loads - loads, stage.info("stats", "total_commands_processed") - commands

        expected = self.answer(origin.value)
        if wrong := [answer for answer in answers if answer != expected]:
            raise WrongReply(f"{lane.name}: {len(wrong)} wrong answers, such as {wrong[0]!r:.200}")
        if self.leaves_no_key and stage.call("EXISTS", *keys):
            raise WrongReply(f"{lane.name}: keys were left behind")
        # Half, because the link that keeps a local cache honest sends a few commands of its own.
        if not warming and (
            loads != self.misses * len(answers) or lane.way.local != (commands < len(answers) / 2)
        ):
            raise WrongReply(f"{lane.name}: {len(answers)} calls made {loads} loads and {commands} commands")
        return wall_ns, cpu_ns

    def _result(self, lanes: list[Lane], origin: Origin) -> Result:
        table = {
            lane.name: {"us/call": median(lane.wall_ns) / 1e3, "client CPU us": median(lane.cpu_ns) / 1e3}
            for lane in lanes
        }
        checks = [
            ratio_check(theirs.way.name, ours.wall_ns, theirs.wall_ns, theirs.way.target, ours.name)
            for ours in lanes
            for theirs in lanes
            if ours.way in self.ours and theirs.way in self.baselines and ours.runtime == theirs.runtime
        ]
        size = len(compact(origin.value))
        return Result(table, checks, [f"ratios are of wall time; a value is {size:,} B of nested JSON"])


def _time(loop: asyncio.AbstractEventLoop, lane: Lane) -> tuple[list[Any], int, int]:
    async def timed() -> tuple[list[Any], int, int]:
        call, users = lane.call, lane.users
        cpu_before, wall_before = time.process_time_ns(), time.perf_counter_ns()
        if lane.runtime == Tasks.name:
            answers = [await call(user) for user in users]
        else:
            answers = [call(user) for user in users]
        return answers, time.perf_counter_ns() - wall_before, time.process_time_ns() - cpu_before

    gc.disable()  # The answers are kept to be verified, and would set off collections that no caller causes.
    try:
        return loop.run_until_complete(timed())
    finally:
        gc.enable()


STRING, ENTRY = ("SET", "EX", TTL), ("CGUARD.SET", "EX", TTL)
DECORATOR, GET = Way("decorator", "decorator"), Way("get", "get")
LOCAL = [Way("decorator", "local_decorator", local=True), Way("get", "local_get", local=True)]


def _bare(target: Target) -> Way:
    return Way("GET + json.loads", "plain_get", STRING, target)


CALLS = [
    Calls(
        "client-hit",
        "A hit, from Python",
        [DECORATOR, GET],
        [
            _bare(at_most(must=1.1)),
            Way("dogpile.cache", "dogpile", target=at_least()),
            Way("cashews", "cashews", target=at_least()),
        ],
    ),
    Calls("client-local", "A local hit", LOCAL, [_bare(at_least(must=20))]),
    Calls(
        "client-local-10kb",
        "A local hit on 10 KB",
        LOCAL,
        [_bare(at_least())],
        value_size=10_000,
        calls_per_turn=100,
    ),
    Calls(
        "client-get-many",
        f"get_many of {BATCH} hits",
        [Way("get_many", "get_many")],
        [Way("MGET + json.loads", "plain_get_many", STRING)],
        answer=lambda value: [value] * BATCH,
        keys=batch_keys,
        calls_per_turn=20,
    ),
    Calls(
        "client-miss-fill",
        "A miss, then its fill, from Python",
        [DECORATOR],
        [Way("GET, SET", "plain_fill")],
        calls_per_turn=200,
        misses=True,
    ),
    Calls(
        "client-invalidate",
        "An invalidation, from Python",
        [Way("invalidate", "invalidate", ENTRY)],
        [Way("DEL", "plain_invalidate", STRING)],
        answer=lambda _: None,
        calls_per_turn=200,
        leaves_no_key=True,
    ),
    Calls(
        "client-lock",
        "A free lock taken and released, from Python",
        [Way("lock", "lock")],
        [Way("redis-py's Lock", "plain_lock")],
        answer=lambda _: True,
        calls_per_turn=200,
        leaves_no_key=True,
    ),
    Calls(
        "client-rate-limit",
        "An admission, from Python",
        [Way("rate_limit", "rate_limit")],
        [Way("INCR", "plain_rate_limit")],
        answer=lambda _: True,
    ),
]
