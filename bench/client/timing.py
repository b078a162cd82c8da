"""Times calls from Python, with every library and both runtimes taking turns on one server."""

import asyncio
import gc
import time
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from bench.client.callers import Origin, Tasks, Threads
from bench.client.values import compact, nested_value
from bench.contest import interleaved, ratio_check
from bench.load import server_cpu_ns
from bench.result import Check, Result, Target
from bench.stage import Stage, open_stage
from bench.step import WrongReply
from bench.workload import Workload

IDS_PER_LANE = 1_000_000
WALL, CLIENT, SERVER, MEMORY = "wall us", "client CPU us", "server CPU us", "peak MB"


@dataclass(frozen=True)
class Way:
    """A method of `Threads` and `Tasks`, or of the one that has it."""

    name: str
    method: str
    # A command that stores a key's value before each turn. Without one, the first calls do.
    stored_by: tuple[object, ...] = ()
    # For a baseline, by the measure that they bound; as in `Contender`.
    targets: dict[str, Target] = field(default_factory=dict)
    local: bool = False
    # A method that runs off the clock before each turn, and must find something to load.
    before: str = ""


@dataclass
class Lane:
    way: Way
    runtime: str
    call: Callable[[int], Any]
    before: Callable[[int], Any] | None
    users: range
    samples: dict[str, list[float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.runtime} {self.way.name}"


@dataclass(frozen=True)
class Calls:
    name: str
    title: str
    ours: Sequence[Way]
    baselines: Sequence[Way]
    answer: Callable[[Any, list[str]], object] = lambda value, keys: value
    value: Callable[[], Any] = lambda: nested_value(200)
    # The keys that one call reads, if it is a batch.
    batch: int = 0
    calls_per_turn: int = 500
    # Callers at once. With more than one, threads are left out.
    tasks: int = 1
    load_seconds: float = 0
    most_rounds: int = 199
    misses: bool = False
    leaves_no_key: bool = False
    callers: tuple[type[Threads], type[Tasks]] = (Threads, Tasks)
    varies: tuple[str, ...] = ()

    def run(self, workload: Workload) -> Result:
        origin = Origin(self.value(), self.batch, self.load_seconds)
        with ExitStack() as stack:
            stage = stack.enter_context(open_stage(workload))
            loop = stack.enter_context(closing(asyncio.new_event_loop()))
            threads = stack.enter_context(closing(self.callers[0](stage.server.url, origin)))
            tasks = self.callers[1](stage.server.url, origin)
            loop.run_until_complete(tasks.connect(stage.server.port))
            stack.callback(lambda: loop.run_until_complete(tasks.close()))
            lanes: list[Lane] = []
            for callers in (threads, tasks) if self.tasks == 1 else (tasks,):
                for way in (*self.ours, *self.baselines):
                    if call := getattr(callers, way.method, None):
                        first = len(lanes) * IDS_PER_LANE
                        users, before = (
                            range(first, first + self.calls_per_turn),
                            getattr(callers, way.before, None),
                        )
                        lanes.append(Lane(way, callers.name, call, before, users))
            for turn, index in interleaved(len(lanes), min(workload.rounds, self.most_rounds)):
                sample = self._take_turn(stage, loop, origin, lanes[index], warming=not turn)
                for measure, figure in sample.items() if turn else ():
                    lanes[index].samples.setdefault(measure, []).append(figure)
            for lane in lanes if any(MEMORY in way.targets for way in self.baselines) else ():
                tracemalloc.start()
                self._time(stage, loop, lane)
                lane.samples[MEMORY] = [tracemalloc.get_traced_memory()[1] / 1e6]
                tracemalloc.stop()
        table = {lane.name: {name: median(all) for name, all in lane.samples.items()} for lane in lanes}
        return Result(
            table, self._checks(lanes), [f"a value is {len(compact(origin.value)):,} B of nested JSON"]
        )

    def _take_turn(
        self, stage: Stage, loop: asyncio.AbstractEventLoop, origin: Origin, lane: Lane, warming: bool
    ) -> dict[str, float]:
        keys = [key for user in lane.users for key in origin.keys(user)]
        if self.misses:
            stage.call("DEL", *keys)
        if lane.way.stored_by and (warming or self.leaves_no_key):
            (command, *expiry), data = lane.way.stored_by, compact(origin.value)
            with closing(stage.server.client()) as client, client.pipeline(transaction=False) as pipeline:
                for key in keys:
                    pipeline.execute_command(command, key, data, *expiry)  # type: ignore[no-untyped-call]
                pipeline.execute()
        if lane.before:
            loads = origin.loads
            self._time(stage, loop, replace(lane, call=lane.before))
            if origin.loads - loads < len(lane.users):
                raise WrongReply(f"{lane.name}: the last turn's entries were still there")
        if warming and lane.way.local:
            self._time(stage, loop, lane)  # A fill is not kept in the process; the hit after it is.
            self._time(stage, loop, lane)

        loads, sent = origin.loads, stage.info("stats", "total_net_input_bytes")
        answers, sample = self._time(stage, loop, lane)
        loads, sent = origin.loads - loads, stage.info("stats", "total_net_input_bytes") - sent

        for user, answer in zip(lane.users, answers, strict=True):
            if answer != self.answer(origin.value, origin.keys(user)):
                raise WrongReply(f"{lane.name}: a wrong answer, {answer!r:.200}")
        if self.leaves_no_key and stage.call("EXISTS", *keys):
            raise WrongReply(f"{lane.name}: keys were left behind")
        # Not none, because the link that keeps a local cache honest sends a few bytes of its own.
        if not warming and (
            loads != self.misses * len(answers) or lane.way.local != (sent < 5 * len(answers))
        ):
            raise WrongReply(f"{lane.name}: {len(answers)} calls made {loads} loads and sent {sent} bytes")
        return sample

    def _time(
        self, stage: Stage, loop: asyncio.AbstractEventLoop, lane: Lane
    ) -> tuple[list[Any], dict[str, float]]:
        call, share = lane.call, len(lane.users) // self.tasks

        async def caller(users: range) -> list[Any]:
            return (
                [await call(user) for user in users] if lane.runtime == Tasks.name else list(map(call, users))
            )

        async def callers() -> list[list[Any]]:
            starts = range(0, len(lane.users), share)
            return await asyncio.gather(*(caller(lane.users[start : start + share]) for start in starts))

        gc.disable()  # The answers are kept to be verified, and would set off needless collections.
        try:
            server, client, wall = server_cpu_ns(stage.server), time.process_time_ns(), time.perf_counter_ns()
            parts = loop.run_until_complete(callers())
            spent = {WALL: time.perf_counter_ns() - wall, CLIENT: time.process_time_ns() - client}
            spent[SERVER] = server_cpu_ns(stage.server) - server
        finally:
            gc.enable()
        answers = [answer for part in parts for answer in part]
        return answers, {measure: ns / 1e3 / len(answers) for measure, ns in spent.items()}

    def _checks(self, lanes: list[Lane]) -> list[Check]:
        checks = []
        for ours in (lane for lane in lanes if lane.way in self.ours):
            for theirs in (lane for lane in lanes if lane.runtime == ours.runtime):
                for measure, target in theirs.way.targets.items():
                    samples = ours.samples[measure], theirs.samples[measure]
                    check = ratio_check(theirs.way.name, *samples, target, ours.name)
                    checks.append(replace(check, label=f"{check.label}, {measure.rpartition(' ')[0]}"))
        return checks
