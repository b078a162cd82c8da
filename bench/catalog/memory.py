"""Bytes: stored, and sent to replicas."""

import time
from contextlib import closing
from dataclasses import replace

from bench.catalog import steps
from bench.load import Driver
from bench.result import Check, Probe, Result, at_most
from bench.stage import REDISBLOOM, open_stage
from bench.step import WrongReply
from bench.workload import Workload
from harness import wait_until

ENTRY_COUNT = 50_000
MEGABYTE = 1_000_000
# The targets are for 10 million items, and scale with the filter.
FILTER_TARGET_ITEMS = 10_000_000


def _entry_memory(workload: Workload) -> Result:
    result = Result()
    sized = replace(workload, keys=min(ENTRY_COUNT, 200 * MEGABYTE // workload.value_size))
    for name, stocks in [("guarded entry", steps.ENTRIES), ("string with a TTL", steps.STRINGS)]:
        with open_stage(sized) as stage:
            stage.call("CONFIG", "SET", "latency-tracking", "no")  # It allocates at a command's first call.
            before = stage.info("memory", "used_memory")
            with closing(Driver(stage.server, sized)) as driver:
                for stock in stocks * 2:  # The second pass ends the rehash of the table of TTLs.
                    driver.fill(stock.step, sized.keys)
            wait_until(lambda: stage.info("clients", "connected_clients") == 1)
            result.table[name] = {
                "used_memory B/key": (stage.info("memory", "used_memory") - before) / sized.keys,
                "MEMORY USAGE B": stage.call("MEMORY", "USAGE", stage.call("RANDOMKEY")),
            }
    entry, string = (row["used_memory B/key"] for row in result.table.values())
    # Each key costs whole bytes: the fraction is what the server allocates once.
    result.checks.append(Check("an entry, over a string", round(entry - string), " B", at_most(must=64)))
    return result


def _filter_memory(workload: Workload) -> Result:
    result = Result()
    scale = workload.filter_items / FILTER_TARGET_ITEMS
    filters = [("cguard", "CGUARD.BF", [], 19.5), ("cguard NONSCALING", "CGUARD.BF", ["NONSCALING"], 18.9)]
    if REDISBLOOM.path:
        filters += [("RedisBloom", "BF", [], 0), ("RedisBloom NONSCALING", "BF", ["NONSCALING"], 0)]
    else:
        result.notes.append(REDISBLOOM.absence())
    with open_stage(workload) as stage, closing(Driver(stage.server, workload)) as driver:
        for name, prefix, options, megabytes in filters:
            stage.call("DEL", "filter")
            stage.call(f"{prefix}.RESERVE", "filter", 0.001, workload.filter_items, *options)
            driver.fill(steps.madd(prefix), workload.filter_items)
            size = stage.call("MEMORY", "USAGE", "filter")
            result.table[name] = {
                "MEMORY USAGE MB": size / MEGABYTE,
                "bits/item": 8 * size / workload.filter_items,
            }
            if megabytes:
                result.checks.append(Check(name, size / MEGABYTE, " MB", at_most(must=megabytes * scale)))
    return result


def _limiter_memory(workload: Workload) -> Result:
    with open_stage(workload) as stage:
        largest, end = 0, time.monotonic() + 0.6
        while time.monotonic() < end:  # Past a whole window, so that every part of it has admissions.
            stage.call("CGUARD.RATELIMIT", "limiter", 4_000_000_000, 0.5, "COST", 100_000)
            largest = max(largest, stage.call("MEMORY", "USAGE", "limiter") or 0)
    return Result(checks=[Check("largest MEMORY USAGE", largest, " B", at_most(must=512))])


def _lease_traffic(workload: Workload) -> Result:
    with open_stage(replace(workload, durable=True)) as stage:
        stage.call("CGUARD.SET", "key", b"v" * MEGABYTE, "EX", 60, "STALE", 600)
        stage.call("CGUARD.INVALIDATE", "key", "SOFT")
        before = stage.info("replication", "master_repl_offset")
        verdict, _, token, _ = stage.call("CGUARD.GET", "key")
        if verdict != b"stale" or not token:
            raise WrongReply(f"expected a stale value with a lease, got {verdict!r} with token {token}")
        sent = stage.info("replication", "master_repl_offset") - before
    return Result(checks=[Check("replicated", sent, " B", at_most(must=1000))])


ENTRY_MEMORY = Probe("memory-entry", "Memory per entry", _entry_memory, ("value_size",))
FILTER_MEMORY = Probe("memory-filter", "Memory of a full filter at 0.1%", _filter_memory)
LIMITER_MEMORY = Probe("memory-limiter", "Memory of a busy rate limiter", _limiter_memory)
LEASE_TRAFFIC = Probe("lease-traffic", "What a lease on a 1 MB value sends to replicas", _lease_traffic)
