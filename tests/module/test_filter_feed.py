"""BF.FEED: however long ago a rebuild's ids were read, no id whose add was acknowledged is turned away."""

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from support.client import both_protocols
from support.topology import catch_up, crash_and_restart, follow, restart, rewrite_aof

REMEMBERED = 1024
SIZE = "0.000000001 5000"
REFUSAL = "the ids may be older than"


def rebuild(r, *ids, options=SIZE):
    """Returns what FEED said."""
    token = r(f"CGUARD.BF.REBUILD f {options}")
    try:
        outcome = r("CGUARD.BF.FEED f", token, *ids)
        r("CGUARD.BF.COMMIT f", token)
    finally:
        r("CGUARD.UNLOCK f", token)
    return outcome


def assert_refused(r, *ids, options=SIZE):
    with pytest.raises(redis.ResponseError, match=REFUSAL):
        rebuild(r, *ids, options=options)


def passing(r, *ids):
    return [item for item, passes in zip(ids, r("CGUARD.BF.CHECK f", *ids), strict=True) if passes]


@pytest.fixture
def added(r):
    """A filter that was built from a list, and has since taken an add."""
    rebuild(r, "kept", "deleted")
    r("CGUARD.BF.ADD f new")
    return r


@both_protocols
def test_added_id_is_carried_over_and_a_deleted_one_leaves(added):
    assert rebuild(added, "kept") == "replace"
    assert passing(added, "kept", "new", "deleted", "made-up") == ["kept", "new"]


def test_added_id_outlasts_any_number_of_rebuilds(added):
    for ids, options in [(["kept"], SIZE), (["kept", "new"], f"{SIZE} CURRENT"), (["kept"], SIZE)] * 2:
        assert rebuild(added, *ids, options=options) == "replace"
        assert passing(added, "kept", "new", "deleted") == ["kept", "new"]


def test_added_id_leaves_for_good_by_a_current_rebuild(added):
    for options in ("current", SIZE):
        rebuild(added, "kept", options=options)
        assert passing(added, "kept", "new") == ["kept"]


def test_add_of_an_id_that_was_there_is_remembered_too(added):
    assert added("CGUARD.BF.ADD f deleted") == 0
    rebuild(added, "kept")
    assert passing(added, "deleted") == ["deleted"]


@pytest.mark.parametrize("before", ["PING", "CGUARD.BF.RESERVE f 0.01 10"], ids=["partial", "loading"])
def test_first_rebuild_carries_earlier_adds(r, before):
    r.pipeline([before, "CGUARD.BF.ADD f new"])
    assert rebuild(r, "kept") == "replace"
    assert passing(r, "kept", "new", "made-up") == ["kept", "new"]


def test_adds_during_rebuilds_that_ended_or_not_are_carried(added):
    for item, ending in [("a", "CGUARD.BF.COMMIT f"), ("b", "CGUARD.UNLOCK f")]:
        token = added("CGUARD.BF.REBUILD f")
        added.pipeline([("CGUARD.BF.FEED f", token), ("CGUARD.BF.ADD f", item), (ending, token)])
    rebuild(added)
    assert passing(added, "a", "b", "new", "kept") == ["a", "b", "new"]


def test_rebuild_that_is_filled_by_adds_carries_the_adds_since_the_last_commit(r):
    r.store_filter("f", "kept", "deleted")
    r("CGUARD.BF.ADD f new")
    for expected in (["kept", "new"], ["kept"]):
        token = r("CGUARD.BF.REBUILD f")
        r.pipeline(["CGUARD.BF.MADD f kept", ("CGUARD.BF.COMMIT f", token)])
        assert passing(r, "kept", "new", "deleted") == expected


@pytest.mark.parametrize(("count", "outcome"), [(REMEMBERED, "replace"), (REMEMBERED + 1, "merge")])
def test_more_adds_than_are_remembered_make_it_keep_every_id(r, count, outcome):
    rebuild(r, "deleted")
    size = r.filter_info("f", "SIZE")
    for _ in range(2):
        r("CGUARD.BF.MADD f", *range(count))
    assert r.filter_info("f", "SIZE") - size <= (16 * REMEMBERED if outcome == "replace" else 0)
    assert rebuild(r, "listed") == outcome
    assert passing(r, *range(count), "listed", "made-up") == [*range(count), "listed"]
    assert bool(passing(r, "deleted")) == (outcome == "merge")
    assert rebuild(r, 0, options="CURRENT") == "replace"
    assert rebuild(r, "listed") == outcome
    assert passing(r, 0, 1, "deleted") == [0]


def test_filter_that_was_loaded_by_adds_keeps_them(r):
    r.store_filter("f", "a", options=SIZE)
    assert (rebuild(r, "b"), passing(r, "a", "b", "c")) == ("merge", ["a", "b"])


@pytest.mark.parametrize("reserved", ["0.01 100", f"{SIZE} NONSCALING"], ids=["coarser", "cannot-grow"])
def test_filter_that_can_neither_carry_nor_merge_refuses(r, reserved):
    r.store_filter("f", "a", options=reserved)
    assert_refused(r, "b")
    assert [r.filter_info("f", "STATE"), r("CGUARD.BF.CARD f")] == ["gating", 1]


def test_ids_that_overflowed_a_filter_are_carried_into_a_larger_one(r):
    r("CGUARD.BF.RESERVE f 0.000000001 2 NONSCALING")
    r("CGUARD.BF.MADD f a b c d")
    rebuild(r, "listed")
    assert passing(r, *"abcde") == [*"abcd"]


def test_refused_rebuild_cannot_be_committed(added):
    added("DEBUG RELOAD")
    token = added("CGUARD.BF.REBUILD f")
    assert REFUSAL in added.error("CGUARD.BF.FEED f", token, "kept")
    assert "void" in added.error("CGUARD.BF.COMMIT f", token)


@pytest.mark.parametrize("loss", ["crash", "failover"])
def test_adds_that_may_have_been_lost_refuse_it_until_a_current_rebuild(start, loss):
    r = primary = start()
    rebuild(primary, "kept")
    if loss == "crash":
        r.pipeline(["SAVE", "CGUARD.BF.ADD f lost"])
        crash_and_restart(r)
    else:
        follow(r := start(), primary)
        r("REPLICAOF NO ONE")
        primary("CGUARD.BF.ADD f lost")
    assert_refused(r, "kept")
    assert passing(r, "lost") == ["lost"]
    rebuild(r, "kept", "lost", options="CURRENT")
    assert (rebuild(r, "kept"), passing(r, "lost", "made-up")) == ("merge", ["lost"])


def test_filter_that_was_evicted_refuses_it(start):
    r = start("--maxmemory-policy", "allkeys-lru")
    rebuild(r, "kept")
    r.pipeline(["CGUARD.BF.ADD f lost", "CONFIG SET maxmemory 1", "PING", "CONFIG SET maxmemory 0"])
    assert r("EXISTS f") == 0
    assert_refused(r, "kept")
    r.pipeline(["DEL f", "CGUARD.BF.ADD f later"])
    assert_refused(r, "kept")
    rebuild(r, "kept", "lost", "later", options=f"{SIZE} CURRENT")
    assert passing(r, "lost", "made-up") == ["lost"]


@pytest.mark.parametrize("way", ["replica", "snapshot", "aof", "rewritten-aof"])
def test_remembered_adds_travel_with_the_filter(start, way):
    r = start("--cguard.trust-loaded-filters", "yes", "--appendonly", "yes" if "aof" in way else "no")
    if way == "replica":
        follow(replica := start("--cguard.trust-loaded-filters", "yes"), r)
    rebuild(r, *range(300), "deleted", options="0.000000001 10")
    r.pipeline(["CGUARD.BF.ADD f new", "CGUARD.BF.ADD f 7", "CGUARD.BF.MADD f 8 newer"])
    rebuild(r, *range(300), "deleted", options="0.000000001 2")
    digest = r("DEBUG DIGEST")
    if way == "replica":
        catch_up(replica, r)
        (r := replica)("REPLICAOF NO ONE")
    else:
        rewrite_aof(r) if way == "rewritten-aof" else r("SAVE")
        restart(r)
    assert r("DEBUG DIGEST") == digest
    assert rebuild(r, 1) == "replace"
    assert passing(r, 1, 2, 7, 8, "new", "newer", "deleted") == [1, 7, 8, "new", "newer"]


@pytest.mark.parametrize("capacity", [5, 1000], ids=["too-small", "abandoned"])
def test_failed_rebuild_leaves_a_filter_that_cannot_grow_as_it_was(r, capacity):
    r.store_filter("f", "a", options="0.000000001 2 NONSCALING")
    token = r("CGUARD.BF.REBUILD f 0.000000001", capacity, "CURRENT")
    (reply,) = r.multi(("CGUARD.BF.FEED f", token, *range(100)))
    assert "full" in str(reply) if capacity == 5 else reply == "replace"
    assert r.filter_info("f", "REBUILD") == ("void" if capacity == 5 else "running")
    r("CGUARD.UNLOCK f", token)
    assert [r.filter_info("f", "STATE"), r("CGUARD.BF.CARD f"), passing(r, "a", 1)] == ["gating", 1, ["a"]]


def test_feed_needs_the_rebuilds_token(added):
    token = added("CGUARD.BF.REBUILD f")
    with added.changing_nothing():
        assert "void" in added.error("CGUARD.BF.FEED f", token + 1, "x")
        assert "not found" in added.error("CGUARD.BF.FEED missing", token, "x")


STEPS = ["create", "create", "create many", "read", "rebuild", "rebuild", "current", "back up", "restore"]


@settings(max_examples=40)
@given(steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=8, max_size=25))
def test_no_row_is_turned_away_whichever_old_list_is_used(r, steps):
    r("DEL f")
    rows, lists = ["first"], [["first"]]
    rebuild(r, *rows)
    backup = r("DUMP f")
    for step, pick in steps:
        if step.startswith("create"):
            new = range(len(rows), len(rows) + (400 if step == "create many" else 1))
            rows += new
            r("CGUARD.BF.MADD f", *new)
        elif step == "read":
            lists.append(list(rows))
        elif step == "current":
            rebuild(r, *rows, options=f"{SIZE} CURRENT")
        elif step == "rebuild":
            try:
                rebuild(r, *lists[pick % len(lists)])
            except redis.ResponseError as error:
                assert REFUSAL in str(error)
                assert r.filter_info("f", "STATE") == "unconfirmed"
        elif step == "back up":
            backup = r("DUMP f")
        else:
            r("RESTORE f 0", backup, "REPLACE")
        assert passing(r, *rows) == rows
