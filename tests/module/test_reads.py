"""The verdicts of GET and GET_RO."""

import pytest
from support.client import BINARY, BINARY_IDS, TOKEN, both_protocols, left_of
from support.samples import build

from harness import wait_until

pytestmark = both_protocols

HOUR = left_of(3600)


@pytest.mark.parametrize(
    ("sample", "default", "nostale", "staleonerror"),
    [
        ("soft", ("stale", "v", TOKEN, 0), ("miss", None, TOKEN, 10000), ("miss", None, TOKEN, 10000)),
        ("stale", ("stale", "v", TOKEN, 0), ("miss", None, TOKEN, 10000), ("miss", None, TOKEN, 10000)),
        ("given-up", ("stale", "v", TOKEN, 0), ("miss", None, TOKEN, 10000), ("miss", None, TOKEN, 10000)),
        ("refreshing", ("stale", "v", 0, 0), ("busy", None, 0, HOUR), ("stale", "v", 0, 0)),
        ("stale-failed", ("stale", "v", 0, 0), ("failed", None, 0, HOUR), ("stale", "v", 0, 0)),
        ("placeholder", *[("busy", None, 0, HOUR)] * 3),
        ("failed", *[("failed", None, 0, HOUR)] * 3),
    ],
)
def test_verdict_for_each_attitude_to_stale_values(r, sample, default, nostale, staleonerror):
    for option, expected in {"": default, "NOSTALE": nostale, "STALEONERROR": staleonerror}.items():
        build(r, sample, f"k:{option}")
        assert r.get(f"k:{option}", option) == expected, option


def test_cold_key_is_a_miss_with_a_lease(r):
    assert r.get("k") == ("miss", None, TOKEN, 10000)
    assert r.get("other", "LEASE 2.5") == ("miss", None, TOKEN, 2500)
    assert r("TYPE k") == "cguard-en"


@pytest.mark.parametrize("option", ["", "NOSTALE", "STALEONERROR", "AHEAD", "WAIT 60", "WAIT 0", "LEASE 1"])
@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("CGUARD.SET k v EX 600 JITTER 0 STALE 60", ("hit", "v", 0, left_of(600))),
        ("CGUARD.SETNULL k EX 600 JITTER 0", ("negative", None, 0, left_of(600))),
        ("SET k v EX 600", ("hit", "v", 0, left_of(600))),
        ("SET k 12345", ("hit", "12345", 0, -1)),
    ],
    ids=["entry", "absence", "string", "endless-integer"],
)
def test_fresh_key_is_served_whatever_the_option(r, write, expected, option):
    r(write)
    assert r.get("k", option) == expected
    assert r.peek("k") == expected


def test_only_one_stale_reader_gets_the_token(r):
    r.store_stale("k", "old")
    reads = [r.get("k") for _ in range(3)]
    assert reads == [("stale", "old", TOKEN, 0), ("stale", "old", 0, 0), ("stale", "old", 0, 0)]
    assert r.fill("k", "new", reads[0].token) == 1
    assert r.get("k")[:3] == ("hit", "new", 0)


@pytest.mark.parametrize("write", ["SET k v PX 1", "SET k v PX 1 STALE 0.001", "SETNULL k PX 1"])
def test_nothing_is_served_past_its_window(r, write):
    r(f"CGUARD.{write} JITTER 0")
    r.let_pass(3)
    assert r.peek("k") == ("miss", None, 0, 0)
    assert r.get("k") == ("miss", None, TOKEN, 10000)


def test_lease_keeps_the_key_but_not_the_value_past_its_window(r):
    r.multi("CGUARD.SET k v EX 600 STALE 0.2", "CGUARD.INVALIDATE k SOFT", "CGUARD.GET k LEASE 600")
    r.let_pass(200)
    assert r.get("k", "STALEONERROR") == ("busy", None, 0, left_of(600))


def test_persist_does_not_prolong_a_value(r):
    r.multi("CGUARD.SET k v PX 50 JITTER 0", "PERSIST k")
    r.let_pass(50)
    assert r.get("k").verdict == "miss"


def test_expire_ends_an_entry_early(r):
    r("CGUARD.SET k v EX 600 STALE FOREVER")
    r("PEXPIRE k 1")
    assert wait_until(lambda: r.peek("k") == ("miss", None, 0, 0))


@pytest.mark.parametrize(
    ("sample", "option", "expected"),
    [
        (None, "", ("miss", None, 0, 0)),
        ("stale", "", ("stale", "v", 0, 0)),
        ("stale", "NOSTALE", ("miss", None, 0, 0)),
        ("refreshing", "", ("stale", "v", 0, 0)),
        ("placeholder", "", ("busy", None, 0, HOUR)),
        ("failed", "", ("failed", None, 0, HOUR)),
    ],
)
def test_get_ro_never_takes_a_lease(r, sample, option, expected):
    if sample:
        build(r, sample, "k")
    with r.changing_nothing():
        assert r.peek("k", option) == expected


@pytest.mark.parametrize("data", BINARY, ids=BINARY_IDS)
def test_keys_and_values_are_any_bytes(r, data):
    assert r.fill(data, data, r.lease(data)) == 1
    assert r.get(data)[:2] == r.peek(data)[:2] == ("hit", data)
    assert r("CGUARD.MGET 1", data)[0][:2] == ["hit", data]
    assert r("CGUARD.INVALIDATE", data) == 1
    assert r("CGUARD.FAIL", data, r.lease(data)) == 1
    assert r("CGUARD.SETNULL", data) == 1
    assert r("CGUARD.SETJ", data, 600, data) == "OK"
    assert r("GET", data) == r.get(data).value == data
    assert r("KEYS *") == [data]


def test_large_value_comes_back_whole(r):
    value = BINARY[-1] * 8192
    r("CGUARD.SET k", value, "EX", 600)
    assert r.get("k").value == value


def test_options_come_in_any_order_and_case(r):
    assert r("cguard.get k nostale Lease 3 wAiT 0") == ["miss", None, TOKEN, 3000]
    assert r("cguard.set k v stale forever jitter 0 ex 600") == 1
    assert r.get("k") == ("hit", "v", 0, left_of(600))


def test_key_and_value_may_be_spelled_like_options(r):
    assert r("CGUARD.SET WAIT EX EX 600") == 1
    assert r.get("WAIT")[:2] == ("hit", "EX")


def test_databases_are_separate(r):
    r("CGUARD.SET k v EX 600")
    r("SELECT 1")
    assert r.get("k").verdict == "miss"
