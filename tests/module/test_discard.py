"""DISCARD: dropping a value that a reader cannot use."""

import pytest
from support.client import TOKEN


@pytest.mark.parametrize("store", ["CGUARD.SET k old EX 600", "SETEX k 600 old"])
def test_only_the_value_that_was_read_is_discarded(r, store):
    r(store)
    with r.changing_nothing():
        assert [r("CGUARD.DISCARD k", other) for other in ("new", "ol", "")] == [0, 0, 0]
    assert [r("CGUARD.DISCARD k old"), r("EXISTS k"), r("CGUARD.DISCARD k old")] == [1, 0, 0]


def test_readers_of_one_bad_value_cause_one_load(r):
    r("CGUARD.SET k old EX 600")
    reads = [r.multi("CGUARD.DISCARD k old", "CGUARD.GET k")[1] for _ in range(3)]
    assert [read[0] for read in reads] == ["miss", "busy", "busy"]
    assert r.fill("k", "new", reads[0][2]) == 1
    assert (r("CGUARD.DISCARD k old"), r.get("k").value) == (0, "new")


def test_refresh_under_way_may_still_fill(r):
    r.store_stale("k", "old")
    token = r.lease("k")
    assert (r("CGUARD.DISCARD k old"), r.get("k").verdict) == (1, "busy")
    assert r.fill("k", "new", token) == 1


def test_hold_stays(r):
    r.pipeline(["CGUARD.INVALIDATE k HOLD 600", "CGUARD.SET k old EX 9000", "CGUARD.DISCARD k old"])
    r("CGUARD.SET k new EX 9000")
    assert r("TTL k") <= 600


def test_absence_and_placeholder_are_no_empty_value(r):
    assert [r("CGUARD.SETNULL a"), r.lease("b")] == [1, TOKEN]
    assert [r("CGUARD.DISCARD", key, "") for key in "ab"] == [0, 0]
