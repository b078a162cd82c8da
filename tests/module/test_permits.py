"""ACQUIRE: at most so many tokens at once."""

import pytest
from support.client import TOKEN, both_protocols, left_of

from harness import wait_until


def acquire_all(r, limit, seconds=600):
    return [r("CGUARD.ACQUIRE db", limit, seconds) for _ in range(limit)]


@both_protocols
def test_limit_is_kept_and_the_key_goes_with_the_last_permit(r):
    tokens = acquire_all(r, 3)
    assert tokens == sorted(set(tokens)) == [TOKEN] * 3
    with r.changing_nothing():
        assert r("CGUARD.ACQUIRE db 3") == 0
    assert [r("CGUARD.UNLOCK db", tokens[1]) for _ in range(2)] == [1, 0]
    tokens[1] = r("CGUARD.ACQUIRE db 3")
    assert [(r("CGUARD.UNLOCK db", token), r("EXISTS db")) for token in tokens] == [(1, 1), (1, 1), (1, 0)]


def test_key_lasts_as_long_as_its_last_permit(r):
    short = r("CGUARD.ACQUIRE db 5")
    assert r("PTTL db") == left_of(10)
    long = r("CGUARD.ACQUIRE db 5 600")
    assert r("PTTL db") == left_of(600)
    assert (r("CGUARD.EXTEND db", short, 300), r("CGUARD.UNLOCK db", long)) == (1, 1)
    assert r("PTTL db") == left_of(300)


def test_permit_that_has_run_out_is_free_and_has_no_holder(r):
    r("CGUARD.ACQUIRE db 2 600")
    token = r("CGUARD.ACQUIRE db 2 0.005")
    r.let_pass(5)
    assert [r("CGUARD.EXTEND db", token), r("CGUARD.UNLOCK db", token), r("CGUARD.ACQUIRE db 2")] == [
        0,
        0,
        TOKEN,
    ]


def test_each_call_applies_its_own_limit(r):
    acquire_all(r, 2)
    assert [r("CGUARD.ACQUIRE db", limit) for limit in (1, 2, 3, 3)] == [0, 0, TOKEN, 0]


def test_waiters_are_served_in_order_and_nobody_overtakes(r):
    tokens = acquire_all(r, 2)
    waiters = [r.waiter("CGUARD.ACQUIRE db 2 600 WAIT 60") for _ in range(5)]
    assert r("CGUARD.ACQUIRE db 100") == 0
    for left, waiter in zip(range(4, -1, -1), waiters, strict=True):
        assert r.multi(("CGUARD.UNLOCK db", tokens.pop(0)), "CGUARD.ACQUIRE db 2") == [1, 0]
        tokens.append(waiter.receive())
        assert (tokens[-1], r.stats()["waiters"]) == (TOKEN, left)


def test_waiter_gets_the_permit_of_a_holder_that_died(r):
    r("CGUARD.ACQUIRE db 2 600")
    r("CGUARD.ACQUIRE db 2 0.05")
    assert r("CGUARD.ACQUIRE db 2 WAIT 60") == TOKEN


def test_deleting_the_key_frees_every_permit(r):
    acquire_all(r, 2)
    waiters = [r.waiter("CGUARD.ACQUIRE db 2 600 WAIT 60") for _ in range(3)]
    r("DEL db")
    assert [waiter.receive() for waiter in waiters[:2]] == [TOKEN] * 2
    assert r.is_blocked(waiters[2])


def test_waiter_that_left_takes_no_permit(r):
    (token,) = acquire_all(r, 1)
    r.waiter("CGUARD.ACQUIRE db 1 600 WAIT 60").close()
    wait_until(lambda: r.stats()["waiters"] == 0)
    assert (r("CGUARD.UNLOCK db", token), r("EXISTS db")) == (1, 0)


def test_full_server_creates_no_key_but_serves_one_that_it_has(r):
    token = r("CGUARD.ACQUIRE db 2 600")
    r("CONFIG SET maxmemory 1")
    assert r.error("CGUARD.ACQUIRE other 2").startswith("OOM")
    assert [r("CGUARD.ACQUIRE db 2"), r("CGUARD.UNLOCK db", token)] == [TOKEN, 1]


@pytest.mark.parametrize("limit", [0, 10_001, "many"])
def test_limit_out_of_range_is_named(r, limit):
    assert "limit must be an integer from 1 to 10000" in r.error("CGUARD.ACQUIRE db", limit)


def test_largest_limit_works_and_is_saved(r):
    tokens = r.pipeline(["CGUARD.ACQUIRE db 10000 600"] * 10_001)
    r("DEBUG RELOAD")
    assert (len(set(tokens)), tokens[-1], r("CGUARD.ACQUIRE db 10000")) == (10_001, 0, 0)
    assert r("CGUARD.UNLOCK db", tokens[5000]) == 1
