"""RATELIMIT on a real clock. The window's arithmetic has a property test in the module."""

import pytest
from support.client import BINARY, BINARY_IDS, Between, both_protocols

from harness import wait_until

# A bucket is forgotten whole, so room may come a little after one window.
HOUR = Between(3_595_000, 3_600_000 * 1.05)


@both_protocols
@pytest.mark.parametrize("key", BINARY, ids=BINARY_IDS)
def test_admits_up_to_the_limit(r, key):
    replies = [r("CGUARD.RATELIMIT", key, 3, 3600) for _ in range(4)]
    assert replies == [[1, 2, 0], [1, 1, 0], [1, 0, 0], [0, 0, HOUR]]
    assert r("TYPE", key) == "cguard-rl"


def test_refusals_do_not_count(r):
    assert r("CGUARD.RATELIMIT k 5 3600 COST 4") == [1, 1, 0]
    with r.changing_nothing():
        assert r("CGUARD.RATELIMIT k 5 3600 COST 2") == [0, 1, HOUR]
    assert r("CGUARD.RATELIMIT k 5 3600") == [1, 0, 0]


def test_cost_over_the_limit_is_refused_for_good(r):
    with r.changing_nothing():
        assert r("CGUARD.RATELIMIT k 5 60 COST 6") == [0, 5, -1]


def test_largest_limit_and_cost_do_not_overflow(r):
    most = 2**32 - 1
    assert r(f"CGUARD.RATELIMIT k {most} 3600 COST {most}") == [1, 0, 0]
    assert r(f"CGUARD.RATELIMIT k {most} 3600 COST {most}") == [0, 0, HOUR]


def test_new_limit_applies_to_what_was_admitted(r):
    r("CGUARD.RATELIMIT k 5 3600 COST 4")
    assert r("CGUARD.RATELIMIT k 3 3600") == [0, 0, HOUR]
    assert r("CGUARD.RATELIMIT k 10 3600") == [1, 5, 0]


def test_new_window_applies_at_once(r):
    r("CGUARD.RATELIMIT k 2 600 COST 2")
    assert r("CGUARD.RATELIMIT k 2 3600") == [0, 0, HOUR]
    r.let_pass(15)
    assert r("CGUARD.RATELIMIT k 2 0.01") == [1, 1, 0]


def test_waiting_for_retry_ms_is_enough(r):
    _, (allowed, _, retry_ms) = r.multi(*["CGUARD.RATELIMIT k 1 0.3"] * 2)
    r.let_pass(retry_ms)
    assert [allowed, r("CGUARD.RATELIMIT k 1 0.3")[0]] == [0, 1]


def test_key_is_gone_once_idle(r):
    assert r.multi("CGUARD.RATELIMIT k 5 0.05", "PTTL k")[1] <= 55
    wait_until(lambda: r("EXISTS k") == 0)


def test_steady_overload_is_admitted_window_after_window_and_never_over_the_limit(r):
    limit, window_ms = 20, 100
    admitted = []
    while len(admitted) < 6 * limit:
        before = r.now()
        if r("CGUARD.RATELIMIT k", limit, window_ms / 1000)[0]:
            admitted.append((before, r.now()))
    spans = [last[1] - first[0] for first, last in zip(admitted, admitted[limit:], strict=False)]
    assert min(spans) >= window_ms


def test_limit_of_twenty_a_second_offered_forty_admits_twenty(r):
    began, admitted = r.now(), []
    for offer in range(200):
        r.let_pass(max(0, began + offer * 25 - r.now()))
        before, (allowed, _, _), after = r.timed("CGUARD.RATELIMIT k 20 1")
        if allowed:
            assert len(admitted) < 20 or after - admitted[-20][0] >= 1000
            admitted.append((before, after))
        else:
            # Each refusal is earned by twenty admissions, at no less than 95% of the rate.
            assert len(admitted) >= 20 and before - admitted[-20][1] <= 1000 / 0.95
    assert len(admitted) > 20


def test_key_stays_small_whatever_the_traffic(r):
    end, sizes = r.now() + 300, set()
    while r.now() < end:
        sizes.add(r.multi(*["CGUARD.RATELIMIT k 1000000000 0.2"] * 20, "MEMORY USAGE k")[-1])
    assert max(sizes) <= 512
