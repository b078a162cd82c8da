"""GET ... BUDGET: a bound on the loads that reach the origin."""

from collections import Counter

import pytest
from support.client import TOKEN, Between, both_protocols
from support.samples import build

BUDGET = "BUDGET b 2 3600"
SHED = ("shed", None, 0, Between(3_595_000, 3_600_000 * 1.05))


def spend_it_all(r):
    r("CGUARD.RATELIMIT b 2 3600 COST 2")


@both_protocols
def test_each_lease_spends_one_from_a_rate_limiter(r):
    assert r.get("first", BUDGET).verdict == "miss"
    assert r("CGUARD.RATELIMIT b 2 3600") == [1, 0, 0]
    with r.changing_nothing():
        assert [r.get("second", BUDGET), r.get("second", f"{BUDGET} WAIT 60")] == [SHED, SHED]


@pytest.mark.parametrize("sample", ["value", "absence", "placeholder", "refreshing", "failed", None])
def test_read_that_gets_no_lease_spends_nothing(r, sample):
    r.store_filter("f")
    if sample:
        build(r, sample, "k")
    assert r.get("k", BUDGET if sample else f"{BUDGET} FILTER f made-up").token == 0
    assert r("EXISTS b") == 0


@pytest.mark.parametrize(
    ("option", "expected"),
    [("", ("stale", "v", 0, 0)), ("STALEONERROR", ("stale", "v", 0, 0)), ("NOSTALE", SHED)],
)
def test_spent_budget_serves_stale_where_allowed(r, option, expected):
    build(r, "stale", "k")
    spend_it_all(r)
    with r.changing_nothing():
        assert r.get("k", f"{BUDGET} {option}") == expected


def test_inherited_lease_spends_too(r):
    token = r.lease("k", f"{BUDGET} LEASE 600")
    first, second = [r.waiter(f"CGUARD.GET k WAIT 60 LEASE 600 {BUDGET}") for _ in range(2)]
    unbudgeted = r.waiter("CGUARD.GET k WAIT 60")
    r("CGUARD.UNLOCK k", token)
    r("CGUARD.UNLOCK k", first.answer().token)
    assert second.answer() == SHED
    assert unbudgeted.answer().token == TOKEN


def test_flood_of_cold_keys_gets_only_the_budget_and_leaves_nothing_else(r):
    verdicts = Counter()
    for batch in range(20):
        reads = r.pipeline([f"CGUARD.GET {batch}:{n} LEASE 600 BUDGET b 200 3600" for n in range(1000)])
        verdicts.update(read[0] for read in reads)
    assert verdicts == {"miss": 200, "shed": 19_800}
    assert r("DBSIZE") == 201


def test_hundred_thousand_cold_keys_load_at_most_two_hundred_a_second(r):
    verdicts, granted = Counter(), {}
    for batch in range(100):
        keys = [f"{batch}:{n}" for n in range(1000)]
        reads = r.pipeline([f"CGUARD.GET {key} LEASE 600 BUDGET b 200 1" for key in keys])
        verdicts.update(read[0] for read in reads)
        granted.update({key: read[2] for key, read in zip(keys, reads, strict=True) if read[2]})
        r.let_pass(30)
    assert verdicts == {"miss": len(granted), "shed": 100_000 - len(granted)}
    assert set(r("KEYS *")) - {"b"} == set(granted)
    # A token is the microsecond of its grant, raised by one for each earlier grant that shares it.
    times = list(granted.values())
    assert len(times) > 400
    assert min(last - first for first, last in zip(times, times[200:], strict=False)) >= 1_000_000 - 200


def test_budget_returns_with_time(r):
    _, (verdict, _, _, ms) = r.multi("CGUARD.GET a BUDGET b 1 0.3", "CGUARD.GET k BUDGET b 1 0.3")
    r.let_pass(ms)
    assert [verdict, r.get("k", "BUDGET b 1 0.3").verdict] == ["shed", "miss"]
