"""MGET: the decision of GET, for many keys."""

import pytest
from support.client import TOKEN, both_protocols, left_of
from support.samples import RECIPES, build

pytestmark = both_protocols

CACHED = [name for name in RECIPES if not name.startswith(("filter", "limiter", "lock"))]


@pytest.mark.parametrize("options", ["", "NOSTALE", "STALEONERROR", "AHEAD LEASE 5"])
def test_each_key_gets_the_verdict_of_get(r, options):
    def outcome(read):
        return *read[:2], bool(read[2])

    for name in CACHED:
        build(r, name)
        r("COPY", name, f"twin:{name}")
    keys = [*CACHED, "cold"]
    batch = r("CGUARD.MGET", len(keys), *keys, *options.split())
    assert [outcome(read) for read in batch] == [outcome(r.get(f"twin:{key}", options)) for key in keys]


def test_each_cold_key_gets_its_own_lease(r):
    reads = r("CGUARD.MGET 2 a b LEASE 600")
    assert reads == [["miss", None, TOKEN, 600_000]] * 2
    assert [r.fill("a", "v", reads[1][2]), r.fill("a", "v", reads[0][2])] == [0, 1]


def test_repeated_key_gets_one_lease(r):
    reads = r("CGUARD.MGET 2 k k LEASE 600")
    assert reads == [["miss", None, TOKEN, 600_000], ["busy", None, 0, left_of(600)]]


def test_key_of_another_type_fails_the_call_before_any_lease(r):
    r("LPUSH list item")
    with r.changing_nothing(), r.counting() as moved:
        assert r.error("CGUARD.MGET 3 cold list colder").startswith("WRONGTYPE")
    assert moved == {}


def test_large_batch_keeps_its_order(r):
    r.pipeline([f"CGUARD.SET {key} {key} EX 600" for key in range(0, 2000, 2)])
    values = [read[1] for read in r("CGUARD.MGET 2000", *range(2000))]
    assert values == [None if key % 2 else str(key) for key in range(2000)]


@pytest.mark.parametrize(
    "value", ["v", "12", "123456789", "v" * 100], ids=["short", "shared", "integer", "long"]
)
def test_plain_string_may_be_repeated(r, value):
    r("SET k", value)
    assert r("CGUARD.MGET 100", *["k"] * 100) == [["hit", value, 0, -1]] * 100
