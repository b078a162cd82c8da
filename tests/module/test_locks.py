"""LOCK, UNLOCK and EXTEND."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import BINARY, BINARY_IDS, TOKEN, both_protocols, left_of

from harness import wait_until

pytestmark = both_protocols


@pytest.mark.parametrize(("length", "seconds"), [("", 10), ("600", 600), ("600.5 WAIT 0", 600.5)])
def test_lock_is_a_plain_string_that_holds_its_token(r, length, seconds):
    token = r(f"CGUARD.LOCK k {length}")
    assert token == TOKEN
    assert [r("GET k"), r("PTTL k")] == [str(token), left_of(seconds)]


def test_lock_excludes_and_is_excluded_by_set_nx(r):
    r("CGUARD.LOCK ours 600")
    r("SET theirs owner NX PX 600000")
    with r.changing_nothing():
        assert r("SET ours owner NX PX 600000") is None
        assert [r("CGUARD.LOCK ours"), r("CGUARD.LOCK theirs")] == [0, 0]
        assert [r("CGUARD.UNLOCK theirs 1"), r("CGUARD.EXTEND theirs 1")] == [0, 0]


@pytest.mark.parametrize("key", BINARY, ids=BINARY_IDS)
def test_only_the_holder_extends_and_unlocks(r, key):
    token = r("CGUARD.LOCK", key, 600)
    with r.changing_nothing():
        assert [r("CGUARD.EXTEND", key, token + 1), r("CGUARD.UNLOCK", key, token + 1)] == [0, 0]
    assert [r("CGUARD.EXTEND", key, token, 5000), r("PTTL", key)] == [1, left_of(5000)]
    assert [r("CGUARD.EXTEND", key, token), r("PTTL", key)] == [1, left_of(10)]
    assert [r("CGUARD.UNLOCK", key, token), r("CGUARD.UNLOCK", key, token), r("EXISTS", key)] == [1, 0, 0]


def test_holder_whose_lock_ran_out_cannot_touch_the_next(r):
    lapsed = r("CGUARD.LOCK k 0.001")
    r.let_pass(2)
    assert r("CGUARD.EXTEND k", lapsed) == 0
    current = r("CGUARD.LOCK k 600")
    assert current > lapsed
    assert [r("CGUARD.EXTEND k", lapsed), r("CGUARD.UNLOCK k", lapsed), r("GET k")] == [0, 0, str(current)]


@pytest.mark.parametrize("ending", ["CGUARD.UNLOCK k {}", "CGUARD.EXTEND k {} 0.01", "DEL k", "FLUSHALL"])
def test_waiters_get_the_lock_in_order_of_arrival(r, ending):
    token = r("CGUARD.LOCK k 600")
    waiters = [r.waiter("CGUARD.LOCK k 500 WAIT 60") for _ in range(3)]
    while waiters:
        r(ending.format(token))
        token, previous = waiters.pop(0).receive(), token
        assert token > previous
        assert [r("GET k"), r("PTTL k")] == [str(token), left_of(500)]
        assert all(r.is_blocked(waiter) for waiter in waiters)


def test_newcomer_does_not_overtake_a_waiter(r):
    token = r("CGUARD.LOCK k 600")
    waiter = r.waiter("CGUARD.LOCK k WAIT 60")
    assert r.multi(("CGUARD.UNLOCK k", token), "CGUARD.LOCK k") == [1, 0]
    assert waiter.receive() == TOKEN


def test_waiter_takes_over_from_a_set_nx_holder(r):
    r("SET k owner NX PX 30")
    assert r("CGUARD.LOCK k WAIT 60") == TOKEN


def test_wait_ends_with_zero(r):
    r("CGUARD.LOCK k 600")
    began = r.now()
    assert r("CGUARD.LOCK k WAIT 0.05") == 0
    assert r.now() - began >= 49


def test_nothing_waits_in_a_transaction_or_a_script(r):
    r("CGUARD.LOCK k 600")
    assert r.multi("CGUARD.LOCK k WAIT 60") == [0]
    assert r("EVAL", "return redis.call('CGUARD.LOCK', KEYS[1], 'WAIT', 60)", 1, "k") == 0


def test_lock_is_not_granted_to_a_waiter_that_left(r):
    token = r("CGUARD.LOCK k 600")
    r.waiter("CGUARD.LOCK k WAIT 60").close()
    wait_until(lambda: r.stats()["waiters"] == 0)
    r("CGUARD.UNLOCK k", token)
    assert r("CGUARD.LOCK k") == TOKEN


def test_contending_clients_lose_no_update(r):
    def increment(client):
        for _ in range(25):
            token = client("CGUARD.LOCK k 600 WAIT 60")
            client("SET count", int(client("GET count")) + 1)
            client("RPUSH tokens", token)
            assert client("CGUARD.UNLOCK k", token) == 1

    r("SET count 0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, [r.peer() for _ in range(8)]))
    tokens = [int(token) for token in r("LRANGE tokens 0 -1")]
    assert r("GET count") == "200"
    assert tokens == sorted(set(tokens))


def test_waiting_for_a_held_lock_runs_no_commands(r):
    r("CGUARD.LOCK k 600")
    r("CONFIG RESETSTAT")
    assert r("CGUARD.LOCK k WAIT 0.1") == 0
    assert "cmdstat_cguard._probe" not in r.info("commandstats")
