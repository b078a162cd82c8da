"""MGET: the decision of GET, for many keys."""

import pytest
from support.client import TOKEN, both_protocols, left_of
from support.samples import RECIPES, build

pytestmark = both_protocols

CACHED = [name for name in RECIPES if not name.startswith(("filter", "limiter", "lock", "permits"))]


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


@pytest.mark.parametrize("options", ["", "NOSTALE", "STALEONERROR FILTER f x"])
def test_fetch_and_brief_are_get_with_a_bare_value_for_a_hit(r, options):
    def outcome(read):
        return read if isinstance(read, str) else (*read[:2], bool(read[2]))

    r.store_filter("f")
    for name in [*CACHED, "cold"]:
        if name != "cold":
            build(r, name)
        r.pipeline([("COPY", name, copy, "REPLACE") if name != "cold" else ("DEL", copy) for copy in "ab"])
        full = r.get(name, f"AHEAD {options}")
        brief = [r(f"CGUARD.FETCH a {options}"), *r(f"CGUARD.MGET 1 b AHEAD BRIEF {options}")]
        assert list(map(outcome, brief)) == [full.value if full[::2] == ("hit", 0) else outcome(full)] * 2, (
            name
        )


def test_fetch_leases_for_a_second_and_refreshes_ahead(r):
    verdict, _, token, lease = r("CGUARD.FETCH k")
    assert (verdict, lease, r("CGUARD.FETCH other LEASE 5")[3]) == ("miss", 1000, 5000)
    r.let_pass(200)  # A load this long is due again half way through its TTL.
    r.fill("k", "v", token, "EX 0.4 JITTER 0 STALE 600")
    r.let_pass(200)
    assert r("CGUARD.FETCH k")[1:3] == ["v", TOKEN]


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


def test_filter_is_asked_only_about_keys_with_nothing_to_serve(r):
    r.store_filter("f", "known")
    r("CGUARD.SET cached v EX 600")
    reads = r("CGUARD.MGET 3 cached a b FILTER f stranger known stranger")
    assert [read[0] for read in reads] == ["hit", "miss", "filtered"]
    assert r("EXISTS b") == 0


def test_call_spends_one_load_of_its_budget(r):
    r.store_stale("stale", "v")
    assert [read[0] for read in r("CGUARD.MGET 3 a b c BUDGET limiter 1 600")] == ["miss"] * 3
    with r.changing_nothing():
        reads = r("CGUARD.MGET 4 d a stale e BUDGET limiter 1 600")
    assert [(read[0], read[2]) for read in reads] == [("shed", 0), ("busy", 0), ("stale", 0), ("shed", 0)]


def test_call_that_needs_no_load_spends_nothing(r):
    r("CGUARD.SET a v EX 600")
    r.store_filter("f")
    with r.changing_nothing():
        r("CGUARD.MGET 2 a b FILTER f a b BUDGET limiter 1 600")


@pytest.mark.parametrize("options", ["FILTER list a b", "BUDGET list 5 1", "BUDGET b 5 1", "FILTER f a"])
def test_bad_further_key_fails_the_call_before_any_lease(r, options):
    r("RPUSH list x")
    with r.changing_nothing():
        assert r.error(f"CGUARD.MGET 2 a b {options}").startswith(("WRONGTYPE", "ERR"))


def test_full_server_still_filters(r):
    r.store_filter("f", "known")
    r("CONFIG SET maxmemory 1")
    assert [read[0] for read in r("CGUARD.MGET 2 a b FILTER f x y")] == ["filtered"] * 2
    assert r.error("CGUARD.MGET 2 a b FILTER f x known").startswith("OOM")
