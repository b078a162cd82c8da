"""Contenders take turns on one server, each in a database of its own, over the same ids.

Turns are short and their order rotates, so that the machine's drift falls on everyone. A ratio is taken
within each round, and the median over the rounds is reported.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from bench.datasets import DATASETS, Fill, Order
from bench.load import MAX_TURN_BYTES, Driver, Sample
from bench.result import Check, Result, Target, at_most
from bench.stage import Peer, Stage
from bench.step import Codec, Step
from bench.workload import Picker, Workload, stored_keys

KEYED = ("keys", "zipf", "pipeline", "durable", "seed")
VALUED = ("value_size", *KEYED)
UNKEYED = ("pipeline", "durable")

UNPIPELINED_SHARE = 6
BUSY_ENOUGH = 0.7
GROWTH_TARGET = at_most(must=1.1)  # No growth, with a tenth allowed for noise.


@dataclass(frozen=True)
class Stock:
    """A step that runs before any turn, over the first `count` ids: by default the workload's keys."""

    step: Step
    count: Callable[[Workload], int] = lambda workload: workload.keys


def once(step: Step) -> Stock:
    return Stock(step, lambda _: 1)


@dataclass(frozen=True)
class Contender:
    name: str
    steps: Sequence[Step]
    stock: Sequence[Stock] = ()
    # Off the clock before each turn, once for each of the turn's ids.
    before: Sequence[Step] = ()
    # For a baseline. `at_least` bounds its CPU over cguard's; `at_most` bounds cguard's over its own.
    target: Target = field(default_factory=at_most)
    peer: Peer | None = None
    # The value of `cguard.protect` during its turns.
    rules: str = ""
    # Whether the command filter of `floor.c` is on during its turns.
    floor_filter: bool = False


@dataclass(frozen=True)
class Comparison:
    """cguard's contender comes first, then its baselines."""

    name: str
    title: str
    contenders: Sequence[Contender]
    ids: Picker = stored_keys
    # Only comparisons with a target are worth a full run's time.
    varies: tuple[str, ...] = ()
    ids_per_turn: int = 20_000
    # Whether its turns leave the stock fit for another comparison.
    shares_stock: bool = False

    def run(self, workload: Workload) -> Result:
        result = Result()
        entrants = [c for c in self.contenders if c.peer is None or c.peer.path]
        result.notes += [c.peer.absence() for c in self.contenders if c.peer and not c.peer.path]
        lanes = [Lane(c.name, c, self, workload) for c in entrants]
        if not lanes[0].ids_per_turn():
            return Result(notes=["not run: one call would move more than a whole turn may"])
        _race(lanes, workload, result)
        ours, *baselines = lanes
        for lane in baselines:
            result.checks.append(ratio_check(lane.name, ours.cpu(), lane.cpu(), lane.contender.target))
        return result


@dataclass(frozen=True)
class Scaling:
    """Whether cguard's cost grows more than its first baseline's, from a size to ten times that."""

    name: str
    title: str
    at_size: Callable[[Workload, int], tuple[Comparison, Workload]]
    size: int
    full_size: int
    varies: tuple[str, ...] = ()

    def run(self, workload: Workload) -> Result:
        result = Result()
        small = self.full_size if workload.full else self.size
        lanes = []
        for size in (small, 10 * small):
            comparison, sized = self.at_size(workload, size)
            lanes += [Lane(f"{c.name}, {size:,}", c, comparison, sized) for c in comparison.contenders[:2]]
        _race(lanes, workload, result)
        result.checks.append(growth_check(lanes[1].contender.name, *(lane.cpu() for lane in lanes)))
        return result


def by_keys(comparison: Comparison) -> Callable[[Workload, int], tuple[Comparison, Workload]]:
    return lambda workload, keys: (comparison, replace(workload, keys=keys))


@dataclass
class Lane:
    name: str
    contender: Contender
    comparison: Comparison
    workload: Workload
    samples: list[Sample] = field(default_factory=list)

    def ids_per_turn(self) -> int:
        """The same for all the comparison's contenders, in whole calls."""
        steps = [step for c in self.comparison.contenders for step in (*c.before, *c.steps)]
        items = self.contender.steps[0].items
        calls = self.comparison.ids_per_turn // items
        if self.workload.pipeline == 1 and items == 1:
            calls //= UNPIPELINED_SHARE
        return items * min(calls, *(MAX_TURN_BYTES // Codec(s, self.workload).bytes_moved for s in steps))

    def order(self) -> Order:
        workload = self.workload
        sizes = (workload.value_size, workload.filter_items)
        return Order(workload, [Fill(s.step, s.count(workload), *sizes) for s in self.contender.stock])

    def cpu(self) -> list[float]:
        return [sample.cpu_ns / sample.operations for sample in self.samples]

    def figures(self) -> dict[str, float]:
        unit = "op" if self.contender.steps[0].items == 1 else "item"
        return {
            f"CPU ns/{unit}": median(self.cpu()),
            f"{unit}s/s": median(s.operations / s.wall_ns * 1e9 for s in self.samples),
            "p99 us": median(float(np.percentile(s.round_trips_ns, 99)) for s in self.samples) / 1e3,
            "busy %": 100 * self.busy_share(),
        }

    def busy_share(self) -> float:
        return median(sample.cpu_ns / sample.wall_ns for sample in self.samples)


def interleaved(contenders: int, rounds: int) -> Iterator[tuple[int, int]]:
    """(round, contender) pairs. Round 0 is a warm-up, and comes on top of `rounds`."""
    for turn in range(rounds + 1):
        for place in range(contenders):
            yield turn, (turn + place) % contenders


def ratio_check(
    baseline: str, ours: Sequence[float], theirs: Sequence[float], target: Target, name: str = "cguard"
) -> Check:
    if target.higher_is_better:
        return _median_check(f"{baseline} / {name}", np.divide(theirs, ours).tolist(), target)
    return _median_check(f"{name} / {baseline}", np.divide(ours, theirs).tolist(), target)


def growth_check(baseline: str, *costs: Sequence[float]) -> Check:
    """`costs` are per round: cguard's and the baseline's at the small size, then both at the large."""
    ratios = [
        (ours_10x / ours) / (base_10x / base) for ours, base, ours_10x, base_10x in zip(*costs, strict=True)
    ]
    return _median_check(f"cguard's growth / {baseline}'s", ratios, GROWTH_TARGET)


def _median_check(label: str, ratios: list[float], target: Target) -> Check:
    low, middle, high = (float(q) for q in np.percentile(ratios, [25, 50, 75]))
    return Check(label, middle, "x", target, (high - low) / 2)


def _race(lanes: list[Lane], workload: Workload, result: Result) -> None:
    with ExitStack() as stack:
        orders, shared = [lane.order() for lane in lanes], lanes[0].comparison.shares_stock
        stage, databases = stack.enter_context(DATASETS.stocked(orders, shared=shared))
        drivers = [
            stack.enter_context(closing(Driver(stage.server, lane.workload, database)))
            for database, lane in zip(databases, lanes, strict=True)
        ]
        counts = [lane.ids_per_turn() for lane in lanes]
        for turn, index in interleaved(len(lanes), workload.rounds):
            sample = _take_turn(stage, lanes[index], drivers[index], turn, counts[index])
            if turn:
                lanes[index].samples.append(sample)
    result.table = {lane.name: lane.figures() for lane in lanes}
    if waited := [lane.name for lane in lanes if lane.busy_share() < BUSY_ENOUGH]:
        result.notes.append(
            f"the server had under {BUSY_ENOUGH:.0%} of a core, so throughput is a floor: {'; '.join(waited)}"
        )


def _take_turn(stage: Stage, lane: Lane, driver: Driver, turn: int, count: int) -> Sample:
    ids = lane.comparison.ids(lane.workload, turn, count)
    if any(contender.rules for contender in lane.comparison.contenders):
        stage.call("CONFIG", "SET", "cguard.protect", lane.contender.rules)
        stage.call("FLOOR.FILTER", int(lane.contender.floor_filter))
    if lane.contender.before:
        distinct = np.unique(ids)
        for step in lane.contender.before:
            driver.prepare(step, distinct)
    if lane.workload.durable:
        stage.let_replicas_catch_up()
    return driver.measure(lane.contender.steps, ids)
