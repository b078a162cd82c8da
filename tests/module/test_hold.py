"""INVALIDATE ... HOLD: the delayed second delete."""

import pytest
from support.client import TOKEN, both_protocols, left_of
from support.samples import build

from harness import wait_until


@both_protocols
def test_hold_removes_the_value_and_allows_loads(r):
    build(r, "endless", "k")
    assert [r("CGUARD.INVALIDATE k HOLD 600"), r("CGUARD.INVALIDATE cold HOLD 600")] == [1, 0]
    assert [r.get("k"), r.get("cold")] == [("miss", None, TOKEN, 10000)] * 2


@pytest.mark.parametrize("with_token", [False, True], ids=["write", "fill"])
@pytest.mark.parametrize("write", ["SET k v EX 5000", "SET k v EX 5000 STALE FOREVER", "SETNULL k EX 5000"])
def test_what_is_stored_during_the_hold_is_fresh_only_until_its_end(r, write, with_token):
    r("CGUARD.INVALIDATE k HOLD 600")
    assert r(f"CGUARD.{write}", *(["TOKEN", r.lease("k")] if with_token else [])) == 1
    assert r.get("k")[2:] == (0, left_of(600))


@pytest.mark.parametrize("write", ["SET k v EX 5000 STALE 5000", "SET k v PX 1 STALE FOREVER", "SETNULL k"])
def test_nothing_stored_during_the_hold_is_served_after_it(r, write):
    r.multi("CGUARD.INVALIDATE k HOLD 0.2", f"CGUARD.{write}")
    r.let_pass(200)
    assert r.get("k")[:2] == ("miss", None)


def test_load_begun_during_the_hold_cannot_fill_after_it(r):
    during = r.multi("CGUARD.INVALIDATE k HOLD 0.2", "CGUARD.GET k LEASE 600")[1][2]
    r.let_pass(200)
    assert r.fill("k", "old", during) == 0
    after = r.get("k", "WAIT 60").token
    assert r.fill("k", "old", during) == 0
    assert r.fill("k", "new", after, "EX 5000 JITTER 0") == 1
    assert r.get("k") == ("hit", "new", 0, left_of(5000))


@pytest.mark.parametrize(
    ("then", "seconds"),
    [
        ("CGUARD.INVALIDATE k HOLD 1", 600),
        ("CGUARD.INVALIDATE k HOLD 900", 900),
        ("CGUARD.INVALIDATE k", 600),
        ("CGUARD.INVALIDATE k SOFT", 600),
        ("CGUARD.SET k v PX 1", 600),
        ("DEL k", 5000),
        ("SET k v", 5000),
        ("CGUARD.SETJ k 60 v", 5000),
    ],
)
def test_what_lengthens_keeps_or_ends_a_hold(r, then, seconds):
    r("CGUARD.INVALIDATE k HOLD 600")
    r(then)
    r.let_pass(2)
    r("CGUARD.SET k v EX 5000 JITTER 0")
    assert r.get("k").ms == left_of(seconds)


def test_soft_hold_serves_the_old_value_as_stale(r):
    build(r, "endless", "k")
    r("CGUARD.INVALIDATE k SOFT HOLD 600")
    assert r.get("k") == ("stale", "v", TOKEN, 0)


def test_hold_leaves_no_key_behind(r):
    r("CGUARD.INVALIDATE k HOLD 0.02")
    assert wait_until(lambda: r("EXISTS k") == 0)


@pytest.mark.parametrize(("option", "settles_on"), [("", "old"), ("HOLD 1", "new")])
def test_origin_whose_reads_lag_its_writes(r, option, settles_on):
    def read_through(row):
        read = r.get("k")
        if read.token:
            r.fill("k", row, read.token)
        return row if read.token else read.value

    read_through("old")
    r(f"CGUARD.INVALIDATE k {option}")
    # The write is committed, but the origin's replica still has the old row.
    read_through("old")
    r.let_pass(1000)
    assert read_through("new") == settles_on
