"""The scenarios of the test suite, for longer: what each costs the origin and the callers."""

import gc
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import quantiles

from bench.result import Check, Result, at_most
from bench.workload import Workload
from scenarios import RUNTIMES, SCENARIOS, Cguard, Outcome, Plain, Scenario, play
from scenarios.caches import Cache
from scenarios.catalog import INSTANCES

SECONDS = 10


@dataclass(frozen=True)
class BesidePlain:
    name: str
    title: str
    scenario: Scenario
    varies: tuple[str, ...] = ("seed",)

    def run(self, workload: Workload) -> Result:
        result = Result(notes=[f"{INSTANCES} clients in one process, for {SECONDS} s"])
        for runtime in RUNTIMES:
            # At the same time, to meet the same noise, and in two processes, to share no GIL.
            with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
                plain, ours = pool.map(
                    partial(_measure, self.scenario, runtime.name, workload.seed), (Plain, Cguard)
                )
            result.table |= {f"plain {runtime.name}": plain, f"cguard {runtime.name}": ours}
            result.checks += [
                Check(
                    f"{runtime.name}: p99 over plain's",
                    ours["p99 ms"] / plain["p99 ms"],
                    "x",
                    at_most(must=1.2),
                ),
                Check(
                    f"{runtime.name}: loads over plain's", ours["loads"] / plain["loads"], "x", at_most(aim=1)
                ),
            ]
            if ours["wrong"] or ours["errors"] > plain["errors"]:
                worse = ours["wrong"] + max(0, ours["errors"] - plain["errors"])
                result.checks.append(
                    Check(f"{runtime.name}: wrong, or more errors", worse, "", at_most(must=0))
                )
        return result


def _measure(scenario: Scenario, runtime_name: str, seed: int, kind: type[Cache]) -> dict[str, float]:
    logging.getLogger("cguard").setLevel(logging.CRITICAL)  # The trouble is meant.
    gc.freeze()  # A collection of what the other benchmarks import would be the slowest read.
    (runtime,) = (runtime for runtime in RUNTIMES if runtime.name == runtime_name)
    return _row(play(scenario, kind, runtime, seed, SECONDS))


def _row(outcome: Outcome) -> dict[str, float]:
    percentiles = quantiles(outcome.latencies, n=100)
    return {
        "reads": len(outcome.latencies),
        "loads": outcome.loads,
        "wrong": len(outcome.wrong),
        "errors": outcome.errors,
        "p50 ms": 1000 * percentiles[49],
        "p99 ms": 1000 * percentiles[98],
    }


BESIDE_PLAIN = [BesidePlain(f"scenario-{each.name}", each.title, each) for each in SCENARIOS]
