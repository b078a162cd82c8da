"""The longest that one command holds the server during a large filter's life, from the slow log."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

from bench.catalog.steps import FILTER_BATCH, madd
from bench.load import Driver
from bench.result import Check, Probe, Result, at_most
from bench.stage import Stage, open_stage
from bench.step import Step, WrongReply, batch_step
from bench.workload import Workload

LIVES = 3


def _stalls(workload: Workload) -> Result:
    stalls_ms: dict[str, list[float]] = defaultdict(list)
    with open_stage(workload) as stage, closing(Driver(stage.server, workload)) as driver:
        stage.call("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 1_000_000)
        stage.call("CONFIG", "SET", "cguard.filter-max-bytes", "2gb")
        for _ in range(LIVES):
            _live_once(stage, driver, workload.filter_items, stalls_ms)
    return Result(
        {event: {"median ms": median(ms), "longest ms": max(ms)} for event, ms in stalls_ms.items()},
        [Check("longest stall", max(map(max, stalls_ms.values())), " ms", at_most(must=10, aim=3))],
    )


def _live_once(stage: Stage, driver: Driver, capacity: int, stalls_ms: dict[str, list[float]]) -> None:
    @contextmanager
    def watching(event: str) -> Iterator[None]:
        stage.call("SLOWLOG", "RESET")
        yield
        entries = stage.call("SLOWLOG", "GET", -1)
        # The reset is logged too, and is slow after a fill.
        stalls_ms[event].append(max(entry[2] for entry in entries if entry[3][0] != b"SLOWLOG") / 1000)

    add, edge = madd("CGUARD.BF"), capacity // 50
    with watching("reserve"):
        stage.call("CGUARD.BF.RESERVE", "filter", 0.001, capacity)
    with watching("first lookups, 1,000 a call"):
        driver.fill(batch_step("CGUARD.BF.MEXISTS filter", "user:<id>", ":0", FILTER_BATCH), edge)
    with watching("first adds, 1,000 a call"):  # They touch the pages that reserving did not.
        driver.fill(add, edge)
    driver.fill(add, capacity - 2 * edge, edge)
    with watching("growth, 1,000 a call"):
        driver.fill(add, 2 * edge, capacity - edge)
    if (layers := stage.call("CGUARD.BF.INFO", "filter", "FILTERS")) not in ([2], {b"Number of filters": 2}):
        raise WrongReply(f"the filter should have grown once, but has layers: {layers}")
    with watching("rebuild"):
        token = stage.call("CGUARD.BF.REBUILD", "filter", "CURRENT")
    feed = Step(f"CGUARD.BF.FEED filter {token}" + " user:<id>" * FILTER_BATCH, "+replace", FILTER_BATCH)
    with watching("first ids of the rebuild"):
        driver.fill(feed, 2 * edge)
    driver.fill(feed, capacity - 2 * edge, 2 * edge)
    with watching("commit"):
        stage.call("CGUARD.BF.COMMIT", "filter", token)
    with watching("delete"):
        stage.call("DEL", "filter")


STALLS = Probe("bf-stalls", "The longest single command on a large filter", _stalls)
