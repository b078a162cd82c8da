"""HOTKEYS: the most read keys, from a sample."""

import itertools
import random
from collections import Counter

import pytest
from support.client import BINARY, both_protocols

from harness import wait_until


@pytest.fixture
def r(start):
    """Earlier tests' reads would linger in a shared server."""
    return start()


def read(r, keys):
    """In batches, which is the cheapest way for this process to make many reads."""
    r("MSET", *itertools.chain.from_iterable((key, "v") for key in set(keys)))
    for at in range(0, len(keys), 10_000):
        batch = keys[at : at + 10_000]
        r("CGUARD.MGET", len(batch), *batch)


def hottest(r, *options):
    return [key for key, _ in r("CGUARD.HOTKEYS", *options)]


@both_protocols
def test_idle_server_has_none(r):
    assert r("CGUARD.HOTKEYS") == []


@both_protocols
@pytest.mark.parametrize("command", ["CGUARD.GET", "CGUARD.GET_RO", "CGUARD.MGET 1"])
def test_every_kind_of_read_counts_in_any_database(r, command):
    r("SELECT 5")
    r.pipeline([(command, BINARY[2])] * 4000)
    ((key, rate),) = r("CGUARD.HOTKEYS")
    assert key == BINARY[2]
    assert isinstance(rate, int) and rate > 0


def test_count_cuts_a_list_that_is_hottest_first(r):
    read(r, [str(key) for key in range(30)] * 3000)
    rates = [rate for _, rate in r("CGUARD.HOTKEYS COUNT 100")]
    assert len(rates) == 30 and rates == sorted(rates, reverse=True)
    assert [len(hottest(r)), len(hottest(r, "COUNT", 3))] == [10, 3]


def test_long_names_are_cut_and_stay_distinct(r):
    read(r, ["x" * 1000 + "a", "x" * 1000 + "b"] * 4000)
    names = hottest(r)
    assert len(set(names)) == 2
    assert all(name.startswith("x" * 200) and len(name) <= 300 for name in names)


def test_top_of_zipf_traffic_over_a_million_keys_is_found_with_its_rates(r):
    weights = itertools.accumulate(1 / rank for rank in range(1, 1_000_001))
    keys = list(map(str, random.Random(1).choices(range(1_000_000), cum_weights=list(weights), k=300_000)))
    r("MSET", *itertools.chain.from_iterable((key, "v") for key in set(keys)))
    batches = itertools.cycle([keys[at : at + 1000] for at in range(0, len(keys), 1000)])
    began, reads = r.now(), Counter()
    # Long enough to tell neighbours at the tenth place apart, and well inside what is remembered.
    while r.now() < began + 6000:
        batch = next(batches)
        r("CGUARD.MGET", len(batch), *batch)
        reads.update(batch)
    now, top, _ = r.timed("CGUARD.HOTKEYS")
    true_top = [key for key, _ in reads.most_common(10)]
    assert len(set(dict(top)) & set(true_top)) >= 9
    assert dict(top) == {key: pytest.approx(reads[key] * 1000 / (now - began), rel=0.25) for key, _ in top}
    assert set(true_top[:7]) <= set(dict(top))
    assert set(true_top) <= set(hottest(r, "COUNT", 25))


def test_memory_is_fixed(r):
    def flood(prefix):
        script = "for n = 1, 100000 do redis.call('CGUARD.GET_RO', ARGV[1] .. n) end"
        r("EVAL", script, 0, prefix * 100)
        return r.info("memory")["used_memory"]

    first = flood("a")
    assert flood("b") - first < 200_000


def test_rate_is_reads_per_second_and_a_key_that_cooled_is_forgotten(r):
    read(r, ["cooled"] * 20_000)
    began, reads = r.now(), 0

    def keep_reading():
        nonlocal reads
        due = (r.now() - began) * 5 - reads
        read(r, ["steady"] * (due + 1))
        reads += due + 1
        return "cooled" not in hottest(r)

    assert "cooled" in hottest(r)
    wait_until(keep_reading, timeout=40, what="the key to be forgotten")
    assert r("CGUARD.HOTKEYS") == [["steady", pytest.approx(5000, rel=0.25)]]
