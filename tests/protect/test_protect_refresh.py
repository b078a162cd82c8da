"""Early refresh, and the fill that ends it."""

import pytest
from support.client import Between, both_protocols
from support.protect import LEAD, LOAD_TIME, counters, protect, rules, store_due, teach_load_time

from harness import wait_until


@both_protocols
def test_one_reader_gets_nil_three_load_times_before_expiry(slow, clock):
    assert rules(slow)[""]["load_ms"] == Between(LOAD_TIME * 1000, LOAD_TIME * 1000 + 10_000)
    slow("SET k old")
    slow("EXPIRE k 1000")
    clock.step(slow, 1000 - LEAD - 60)
    assert slow.pipeline(["GET k"] * 3) == ["old"] * 3
    clock.step(slow, 70)
    with slow.changing_nothing():
        assert slow.pipeline(["GET k"] * 3) == [None, "old", "old"]
    assert counters(slow) == {"hits": 5, "misses": 1, "fills": 1, "early_refreshes": 1}


def test_key_with_quick_loads_is_refreshed_in_its_last_quarter_second(r):
    protect(r, "*")

    def read_with(millis_left):
        key = f"k{r('INCR n')}"
        *_, first, second, left = r.pipeline(
            [f"SET {key} v", f"PEXPIRE {key} {millis_left}", f"GET {key}", f"GET {key}", f"PTTL {key}"]
        )
        return left > millis_left - 20 and [first, second]  # Or else the machine stalled.

    assert wait_until(lambda: read_with(280)) == ["v", "v"]
    assert wait_until(lambda: read_with(250)) == [None, "v"]


def test_mget_refreshes_each_due_key_once(slow):
    store_due(slow, "a")
    store_due(slow, "b")
    slow("SET endless v")
    assert slow("MGET a endless") == [None, "v"]
    assert slow("MGET a b endless") == ["old", None, "v"]
    assert slow("GET b") == "old"


def test_another_reader_is_picked_if_no_write_follows(slow, clock):
    store_due(slow, "k")
    assert slow.pipeline(["GET k"] * 2) == [None, "old"]
    clock.step(slow, LEAD // 2 + 20)
    assert slow.pipeline(["GET k"] * 2) == [None, "old"]


def test_get_finds_what_exists_has_just_found(slow, clock):
    store_due(slow, "due")
    slow.multi("SET nearly old", ("EXPIRE", "nearly", LEAD + 60))
    assert slow("EXISTS due nearly missing") == 2
    clock.step(slow, 70)
    assert slow.pipeline(["GET due", "GET nearly"]) == ["old", "old"]


def test_exists_agrees_with_an_early_nil_until_the_fill(slow):
    store_due(slow, "k")
    assert slow.pipeline(["GET k", "EXISTS k", "EXISTS k taught k"]) == [None, 0, 1]
    assert slow.multi("EXISTS k") == [1]
    assert slow.pipeline(["SETEX k 9000 new", "EXISTS k"]) == ["OK", 1]


def test_exists_far_from_expiry_spares_no_refresh(slow, clock):
    slow.multi("SET k old", ("EXPIRE", "k", 3 * LEAD))
    assert slow("EXISTS k") == 1
    clock.step(slow, 2 * LEAD + 10)
    assert slow("GET k") is None


def test_each_database_has_its_own_loads(slow):
    for database in (0, 1):
        slow("SELECT", database)
        store_due(slow, "k")
        assert slow("SETNX k new") == 0
        assert slow.pipeline(["GET k"] * 2) == [None, "old"]


def test_transactions_and_scripts_are_never_picked(slow):
    store_due(slow, "k")
    assert slow.multi("GET k", "MGET k") == ["old", ["old"]]
    for command in ("EVAL", "EVAL_RO"):
        assert slow(command, "return redis.call('GET', KEYS[1])", 1, "k") == "old"
    assert slow("GET k") is None


@pytest.mark.parametrize("write", ["SETEX k 200 v", "SET k v PX 200000", "SET k v NX EX 200"])
def test_key_with_a_short_ttl_is_left_alone_for_half_of_it(slow, clock, write):
    for _ in range(2):
        slow(write)
        assert slow("GET k") == "v"
        clock.step(slow, 70)
        assert slow("GET k") == "v"
        clock.step(slow, 31)
        assert slow("GET k") is None
        clock.step(slow, 60)


@pytest.mark.parametrize(
    "fill", [["MSET k v", "EXPIRE k 200"], ["GETSET k v", "EXPIRE k 200"], ["SET k v KEEPTTL"]]
)
def test_key_whose_ttl_is_set_apart_is_not_reloaded_without_pause(slow, fill):
    store_due(slow, "k")
    assert slow("GET k") is None
    slow.pipeline(fill)
    assert slow.pipeline(["GET k"] * 3) == ["v"] * 3


@both_protocols
@pytest.mark.parametrize(
    ("fill", "stored", "refused"),
    [("SETNX k {}", 1, 0), ("SET k {} NX EX 900", "OK", None), ("set k {} px 900000 nx get", None, "new")],
)
def test_nx_fills_once_while_an_early_refresh_is_open(slow, fill, stored, refused):
    store_due(slow, "k", "new")
    assert slow(fill.format("early")) == refused
    assert slow("GET k") is None
    assert slow.pipeline([fill.format("new"), fill.format("newer"), "GET k"]) == [stored, refused, "new"]
    assert slow("TTL k") == (-1 if stored == 1 else Between(800, 900))


@pytest.mark.parametrize(
    "write",
    [
        "SET k 7 KEEPTTL",
        "SETEX k 900 7",
        "MSET j 1 k 7",
        "GETSET k 7",
        "INCR k",
        "SETRANGE k 0 7",
        "EXPIRE k 900",
        "PERSIST k",
        "RENAME other k",
        "CGUARD.SET k 7 EX 900",
        "CGUARD.SETJ k 900 7",
    ],
)
def test_any_write_ends_the_refresh(slow, write):
    store_due(slow, "k", "1")
    slow("SET other 7")
    assert slow("GET k") is None
    slow(write)
    assert slow("SETNX k lost") == 0


@pytest.mark.parametrize("bad", ["SET k v NX EX 0", "SET k v NX XX", "SET k v NX EX", "SETEX k soon v"])
def test_write_that_fails_leaves_the_refresh_open(slow, bad):
    store_due(slow, "k")
    assert slow("GET k") is None
    assert "cguard" not in slow.error(bad)
    assert slow.pipeline(["GET k", "SETNX k new"]) == ["old", 1]


def test_refresh_is_forgotten_with_its_rule(slow):
    store_due(slow, "k")
    assert slow.pipeline(["GET k", "MULTI", "SETNX k new", "GET k"]) == [None, "OK", "QUEUED", "QUEUED"]
    protect(slow.peer(), "")
    assert slow("EXEC") == [0, "old"]


def test_refresh_works_on_a_full_server(slow):
    store_due(slow, "k")
    slow("CONFIG SET maxmemory 1")
    assert slow.pipeline(["GET k", "GET k", "GET missing"]) == [None, "old", None]
    assert slow.error("SETNX k new").startswith("OOM")
    assert slow("DEL k") == 1


def test_observe_counts_and_changes_nothing(clock, start):
    r = start("--cguard.protect", "* OBSERVE WAIT 60 JITTER 50")
    teach_load_time(r, clock)
    store_due(r, "due")
    r("CGUARD.SET entry v EX 600")
    assert r.pipeline(["GET due", "GET k", "GET k", "MGET k entry"]) == ["old", None, None, [None, None]]
    assert r("EXISTS due entry k") == 2
    assert r.error("GET entry").startswith("WRONGTYPE")
    r.pipeline(["DEL k", "SETEX k 90000 v", "SETEX j 90000 v"])
    assert r.pipeline(["TTL k", "TTL j"]) == [Between(89_990, 90_000)] * 2
    assert counters(r) == {"hits": 1, "misses": 4, "duplicate_loads": 2, "fills": 2}
