"""A rule's WAIT."""

import pytest
from support.client import Between, both_protocols
from support.protect import counters, protect, rules

from harness import wait_until


@pytest.fixture
def loading(r):
    """Has missed `k`."""
    r("CONFIG SET cguard.lease 600 cguard.protect", "* WAIT 60")
    assert r("GET k") is None
    return r


@both_protocols
@pytest.mark.parametrize(
    "fill",
    ["SETEX k 600 v", "SET k v NX", "MSET k v", "APPEND k v", "CGUARD.SET k v EX 600"],
)
def test_readers_of_a_key_that_is_being_loaded_get_its_value(loading, fill):
    waiters = [loading.waiter("GET k") for _ in range(3)]
    loading(fill)
    assert [waiter.receive() for waiter in waiters] == ["v"] * 3
    assert counters(loading).items() >= {"misses": 1, "waits": 3, "hits": 3}.items()


@pytest.mark.parametrize("loader", ["plain", "guarded"])
def test_plain_and_guarded_readers_wait_side_by_side(loading, loader):
    if loader == "guarded":
        loading.lease("k")
    plain, guarded = loading.waiter("GET k"), loading.waiter("CGUARD.GET k WAIT 60")
    loading("SETEX k 600 v" if loader == "plain" else "CGUARD.SET k v EX 600")
    assert (plain.receive(), guarded.answer()[:2]) == ("v", ("hit", "v"))


def test_waiter_gets_the_error_for_another_type(loading):
    waiter = loading.waiter("GET k")
    loading("RPUSH k x")
    assert waiter.error().startswith("WRONGTYPE")


def test_one_waiter_loads_if_the_fill_is_gone_before_it_is_read(loading):
    first, second = loading.waiter("GET k"), loading.waiter("GET k")
    loading.multi("SET k v", "DEL k")
    assert first.receive() is None
    first("SET k again")
    assert second.receive() == "again"


def test_only_a_lone_get_waits(loading):
    assert loading("MGET k") == [None]
    assert loading.multi("GET k") == [None]
    assert loading("EVAL", "return redis.call('GET', KEYS[1])", 1, "k") is None
    assert "waits" not in counters(loading)


def test_client_that_caches_replies_does_not_wait(loading):
    """The fill's invalidation would come before the value, which would then never be invalidated."""
    loading("CLIENT TRACKING ON")
    assert loading("GET k") is None
    assert "waits" not in counters(loading)


def test_subscriber_gets_one_reply(loading):
    reader = loading.peer()
    reader.send("SUBSCRIBE news")
    reader.send("GET k")
    wait_until(lambda: loading.stats()["waiters"] or counters(loading)["misses"] == 2)
    loading("SET k v")
    assert reader.receive() in ("v", None)
    assert reader("ECHO next") == "next"


def test_reader_who_comes_after_a_delete_loads_for_itself(loading):
    loading("DEL k")
    assert loading("GET k") is None
    assert "waits" not in counters(loading)


def test_first_wait_that_runs_out_stops_the_rule_waiting_for_a_while(clock, start):
    r = start("--cguard.protect", "a: WAIT 0.05 ; b: WAIT 60")

    def share_a_connection():
        key = f"a:{r('INCR n')}"
        assert r.pipeline([f"GET {key}"] * 5) == [None] * 5
        return counters(r, "a:").get("wait_timeouts", 0)

    assert wait_until(share_a_connection) == 1
    assert share_a_connection() == 1
    assert rules(r)["a:"]["wait_paused_ms"] == Between(30_000, 60_000)
    assert rules(r)["b:"]["wait_paused_ms"] == 0
    clock.step(r, 61)
    assert rules(r)["a:"]["wait_paused_ms"] == 0
    wait_until(lambda: share_a_connection() and counters(r, "a:")["waits"] > 1)


def test_wait_that_runs_out_releases_the_rules_other_waiters(loading):
    patient = loading.waiter("GET k")
    protect(loading, "* WAIT 0.01")
    wait_until(lambda: loading.pipeline(["GET j"] * 2) and "wait_timeouts" in counters(loading))
    assert patient.receive() is None
    assert counters(loading)["wait_timeouts"] == 1


@pytest.mark.parametrize("setting", ["", "*", "* OBSERVE WAIT 60", "* WAIT 60 ; k OFF"])
def test_waiters_get_nil_when_their_rule_stops_waiting(loading, setting):
    waiters = [loading.waiter("GET k") for _ in range(3)]
    protect(loading, setting)
    assert [waiter.receive() for waiter in waiters] == [None] * 3


def test_waiters_stay_when_other_rules_change(loading):
    waiter = loading.waiter("GET k")
    protect(loading, "a: ; k WAIT 30 ; z: OFF")
    assert loading.is_blocked(waiter)
    loading("SET k v")
    assert waiter.receive() == "v"
