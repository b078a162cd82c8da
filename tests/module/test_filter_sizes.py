"""Error rates, memory, and the limits on large filters."""

import math
import re
import resource
import uuid
from pathlib import Path

import pytest
from support.topology import restart, rewrite_aof

from harness import wait_until

ID_STYLES = {
    "integers": str,
    "names": "user:{}".format,
    "uuids": lambda n: str(uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, version=4)),
}


@pytest.mark.parametrize("style", ID_STYLES)
@pytest.mark.parametrize("target", [0.01, 0.001])
@pytest.mark.parametrize(("growth", "option"), [(1, "NONSCALING"), (1, ""), (10, ""), (100, "")])
def test_false_positive_rate_is_within_the_target(r, style, target, growth, option):
    items, probes = 20_000, 50_000
    ids = [*map(ID_STYLES[style], range(items + probes))]
    r.store_filter("f", *ids[:items], options=f"{target} {items // growth} {option}")
    assert 0 not in r("CGUARD.BF.CHECK f", *ids[:items])
    allowed = target * probes
    # Each filter draws its own hash seed, so leave room for chance: five deviations.
    assert sum(r("CGUARD.BF.CHECK f", *ids[items:])) <= allowed + 5 * math.sqrt(allowed) + 5


def test_estimated_error_rate_is_near_the_measured_one(r):
    r.store_filter("f", *range(20_000), options="0.05 3000")
    measured = sum(r("CGUARD.BF.CHECK f", *range(20_000, 70_000))) / 50_000
    assert float(r.filter_info("f", "ESTIMATE")) == pytest.approx(measured, rel=0.3)


@pytest.mark.parametrize(("option", "most"), [("", 19_500_000), ("NONSCALING", 18_900_000)])
def test_memory_for_ten_million_ids(r, option, most):
    r(f"CGUARD.BF.RESERVE f 0.001 10000000 {option}")
    assert 17_900_000 < r.filter_info("f", "SIZE") <= r("MEMORY USAGE f") <= most


def test_hundred_million_ids_fit_by_default_and_twice_through_migrate(r):
    r("CGUARD.BF.RESERVE f 0.001 100000000")
    assert 2 * r.filter_info("f", "SIZE") < 2 * int(r.config("cguard.*")["cguard.filter-max-bytes"]) < 2**29


@pytest.mark.parametrize("command", ["RESERVE", "REBUILD"])
@pytest.mark.parametrize("capacity", [10**9, 10**12])
def test_filter_over_the_cap_is_an_error_that_names_it(r, command, capacity):
    with r.changing_nothing():
        assert "filter-max-bytes" in r.error(f"CGUARD.BF.{command} f 0.001", capacity)


@pytest.mark.parametrize("command", ["RESERVE", "REBUILD"])
def test_filter_must_fit_in_what_maxmemory_leaves(r, command):
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 5_000_000)
    with r.changing_nothing():
        error = r.error(f"CGUARD.BF.{command} f 0.001 10000000")
    assert error.startswith("OOM") and "maxmemory" in error
    assert r(f"CGUARD.BF.{command} f 0.001 100000")


def test_full_cache_makes_room_for_a_filter_up_to_an_eighth(start):
    r = start("--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru")
    for key in range(2000):
        r("SET", key, "v" * 10_000, "EX", 600)
    assert r.info("stats")["evicted_keys"] > 0
    assert "maxmemory" in r.error("CGUARD.BF.RESERVE f 0.001 2000000")
    assert r("CGUARD.BF.RESERVE f 0.001 500000") == "OK"


def test_filter_gets_no_room_that_eviction_cannot_make(start):
    r = start("--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru")
    while r.info("memory")["used_memory"] < 15_500_000:
        r("SET", r("DBSIZE"), "v" * 50_000)
    assert "maxmemory" in r.error("CGUARD.BF.RESERVE f 0.001 900000")
    assert r("SET still writable") == "OK"


def test_filters_in_one_transaction_share_the_eighth(start):
    r = start("--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru")
    for key in range(2000):
        r("SET", key, "v" * 10_000)
    replies = r.multi(*(f"CGUARD.BF.RESERVE f{n} 0.001 600000" for n in range(10)))
    assert replies.count("OK") == 1


def test_rebuild_that_has_run_out_is_replaced_in_the_room_that_it_took(start):
    r = start("--maxmemory", "26mb", "--cguard.rebuild-lease", "0.001")
    r("CGUARD.BF.RESERVE f 0.001 5000000")
    first = r("CGUARD.BF.REBUILD f")
    r.let_pass(2)
    assert r("CGUARD.BF.REBUILD f") > first
    r.let_pass(2)
    assert "maxmemory" in r.error("CGUARD.BF.REBUILD f 0.001 10000000")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit a running process")
def test_failed_allocation_is_an_error(start):
    r = start()
    pages = int(Path(f"/proc/{r.server.pid}/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + 50_000_000
    resource.prlimit(r.server.pid, resource.RLIMIT_AS, (limit, limit))
    assert r.error("CGUARD.BF.RESERVE f 0.001 100000000").startswith("OOM")
    assert r("EXISTS f") == 0


def test_filter_in_reused_memory_starts_empty(start):
    r = start()
    for _ in range(3):
        r.pipeline([("SET", n, "\xff" * 250_000) for n in range(20)] + ["FLUSHALL SYNC"])
        r("CGUARD.BF.RESERVE f 0.01 2000000")
        assert not any(r("CGUARD.BF.MEXISTS f", *range(20_000)))


def test_large_filter_is_freed_in_the_background(start):
    r = start()
    r("CGUARD.BF.RESERVE f 0.001 10000000")
    r("UNLINK f")
    wait_until(lambda: r.info("memory")["lazyfreed_objects"] == 1)
    assert r.info("memory")["used_memory"] < 10_000_000
    assert r.stats()["filters"] == 0


@pytest.mark.parametrize("ending", ["CGUARD.BF.COMMIT f", "CGUARD.UNLOCK f"])
def test_generation_that_is_dropped_gives_its_memory_back(start, ending):
    r = start()
    r("CGUARD.BF.RESERVE f 0.001 10000000")
    token = r("CGUARD.BF.REBUILD f")
    both = r.info("memory")["used_memory"]
    r(ending, token)
    assert wait_until(lambda: r.info("memory")["used_memory"] < both - 17_000_000)


def test_large_filter_is_rewritten_to_the_aof_in_chunks(start):
    r = start("--appendonly", "yes", "--aof-use-rdb-preamble", "no", "--appendfsync", "no")
    r.store_filter("f", *range(50_000), options="0.001 10000000")
    digest = r("DEBUG DIGEST")
    rewrite_aof(r)
    (base,) = r.server.dir.glob("appendonlydir/*.base.aof")
    lengths = [int(length) for length in re.findall(rb"\r\n\$(\d+)\r\n", base.read_bytes())]
    assert max(lengths) <= 2**22 < sum(lengths)
    restart(r)
    assert r("DEBUG DIGEST") == digest
    assert 0 not in r("CGUARD.BF.MEXISTS f", *range(50_000))
