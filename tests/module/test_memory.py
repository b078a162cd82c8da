"""What keys cost, and what happens at maxmemory."""

import re

import pytest
from support.client import TOKEN
from support.samples import MODULE_TYPED, build

# Every small size, and the sizes on either side of each step of the allocator.
STEPS = [quarters << shift for shift in range(6, 19) for quarters in (4, 5, 6, 7)]
SIZES = [*range(300), *(step - less for step in STEPS for less in (0, 4, 6, 10, 24, 48, 64))]


def test_entry_takes_at_most_64_bytes_more_than_a_string(r):
    excess = {}
    for size in SIZES:
        r.pipeline([("SET plain", "v" * size, "EX", 600), ("CGUARD.SET entry", "v" * size, "EX", 600)])
        excess[size] = r("MEMORY USAGE entry") - r("MEMORY USAGE plain")
    assert {size: extra for size, extra in excess.items() if extra > 64} == {}


@pytest.mark.parametrize("size", [1, 16, 44, 200, 1000])
def test_entries_really_take_at_most_64_bytes_more(start, size):
    r, count = start(), 40_000  # Enough that a few kilobytes of the script engine do not show.

    def cost(write):
        r("FLUSHALL SYNC")
        # In one transaction, so that the server's tick resizes no table in between.
        script = f"for key = 1, {count} do redis.call(ARGV[1], key, ARGV[2], 'EX', 600) end"
        before, _, after = r.multi("INFO memory", ("EVAL", script, 0, write, value), "INFO memory")
        before, after = (int(re.search(r"used_memory:(\d+)", info)[1]) for info in (before, after))
        return (after - before) / count

    value = "v" * size
    cost("SET"), cost("CGUARD.SET")  # The first call of a command allocates its latency histogram.
    assert round(cost("CGUARD.SET") - cost("SET")) <= 64


@pytest.mark.parametrize("sample", MODULE_TYPED)
def test_memory_usage_covers_what_is_stored(r, sample):
    build(r, sample)
    assert len(r("DUMP", sample)) // 2 < r("MEMORY USAGE", sample) < 8192


def test_memory_usage_includes_the_value(r):
    r("CGUARD.SET k", "v" * 100_000, "EX", 600)
    assert 100_000 < r("MEMORY USAGE k") < 130_000


@pytest.mark.parametrize(
    ("sample", "verdict"),
    [
        ("value", "hit"),
        ("string", "hit"),
        ("absence", "negative"),
        ("refreshing", "stale"),
        ("stale", "stale"),
        ("placeholder", "busy"),
    ],
)
def test_reads_keep_working_at_maxmemory(r, sample, verdict):
    build(r, sample, "k")
    r("CONFIG SET maxmemory 1")
    assert r.get("k").verdict == r.peek("k").verdict == r("CGUARD.MGET 1 k")[0][0] == verdict


def test_gate_keeps_working_at_maxmemory(r):
    r.store_filter("f", "real")
    r("CONFIG SET maxmemory 1")
    assert r.get("k", "FILTER f made-up").verdict == "filtered"


@pytest.mark.parametrize(
    "command",
    [
        "GET k",
        "GET k BUDGET b 5 60",
        "MGET 2 stale k",
        "SET k v EX 60",
        "SETJ k 60 v",
        "SETNULL k",
        "LOCK k",
        "RATELIMIT k 5 60",
        "BF.RESERVE k 0.01 100",
        "BF.ADD k item",
        "BF.REBUILD k",
    ],
)
def test_nothing_is_created_at_maxmemory(r, command):
    build(r, "stale")
    r("CONFIG SET maxmemory 1")
    with r.changing_nothing():
        assert r.error(f"CGUARD.{command}").startswith("OOM")


@pytest.mark.parametrize(
    ("sample", "command"),
    [
        ("value", "INVALIDATE k"),
        ("endless", "INVALIDATE k SOFT"),
        ("value", "INVALIDATE k HOLD 5"),
        ("placeholder", "FAIL k {}"),
        ("placeholder", "UNLOCK k {}"),
        ("lock", "EXTEND k {}"),
        ("lock", "UNLOCK k {}"),
    ],
)
def test_invalidation_and_release_work_at_maxmemory(r, sample, command):
    token = build(r, sample, "k")
    r("CONFIG SET maxmemory 1")
    assert r(f"CGUARD.{command.format(token)}") == 1


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
def test_entries_are_evicted_to_make_room(start, policy):
    r = start("--maxmemory-policy", policy)
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 1_000_000)
    for key in range(300):
        read = r.get(key)
        assert read.token == TOKEN
        r.fill(key, "v" * 10_000, read.token)
    assert r.info("stats")["evicted_keys"] > 150
