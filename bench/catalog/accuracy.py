"""Measured false-positive rates, at capacity and after growth."""

import math
from contextlib import closing

from bench.catalog.filters import FIRST_ABSENT
from bench.catalog.steps import FILTER_BATCH, madd
from bench.load import Driver
from bench.result import Check, Probe, Result, at_most
from bench.stage import open_stage
from bench.step import batch_step
from bench.workload import Workload

ITEM_KINDS = {"integers": "<id>", "user:N": "user:<id>", "UUIDs": "<uuid>"}
GROWTH = (1, 10, 100)
MIN_PROBES = 200_000
MAX_PROBES_FOR_ALL_KINDS = 10_000_000
EXPECTED_AT_TARGET = 100


def _false_positives(workload: Workload) -> Result:
    capacity, exponents = (20_000, range(2, 7)) if workload.full else (2000, range(2, 5))
    result = Result(notes=[f"capacity {capacity:,}; every added item was also looked up, and found"])
    with open_stage(workload) as stage, closing(Driver(stage.server, workload)) as driver:
        for exponent in exponents:
            probes = max(MIN_PROBES, EXPECTED_AT_TARGET * 10**exponent)
            counts = []
            kinds = ITEM_KINDS if probes <= MAX_PROBES_FOR_ALL_KINDS else {"user:N": ITEM_KINDS["user:N"]}
            for kind, item in kinds.items():
                stage.call("DEL", "filter")
                stage.call("CGUARD.BF.RESERVE", "filter", f"1e-{exponent}", capacity)
                found = [_count_after_adding(driver, item, times * capacity, probes) for times in GROWTH]
                counts += found
                result.table[f"1e-{exponent}, {kind}"] = {"probes": probes} | {
                    f"ppm at {times}x": 1e6 * count / probes
                    for times, count in zip(GROWTH, found, strict=True)
                }
            allowed, worst = probes / 10**exponent, max(counts)
            label = f"worst rate, of the target 1e-{exponent}"
            spread = 200 * math.sqrt(worst) / allowed
            result.checks.append(Check(label, 100 * worst / allowed, "%", at_most(must=100), spread))
    return result


def _count_after_adding(driver: Driver, item: str, added: int, probes: int) -> int:
    driver.fill(madd("CGUARD.BF", item), added)
    driver.fill(batch_step("CGUARD.BF.MEXISTS filter", item, ":1", FILTER_BATCH), added)
    probe = batch_step("CGUARD.BF.MEXISTS filter", item, ":<bit>", FILTER_BATCH)
    return sum(replies.count(b":1\r") for replies in driver.sweep(probe, probes, FIRST_ABSENT))


FALSE_POSITIVES = Probe("bf-accuracy", "False positives at 1x, 10x and 100x capacity", _false_positives)
