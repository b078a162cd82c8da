"""BF.REBUILD and BF.COMMIT with a token."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.client import TOKEN, Between, both_protocols
from support.topology import catch_up, crash_and_restart, follow


@pytest.fixture
def token(r):
    """A rebuild of the filter "f", which gates."""
    r.store_filter("f", "kept", "deleted")
    return r("CGUARD.BF.REBUILD f")


def let_run_out(r, token):
    r("CGUARD.EXTEND f", token, 0.001)
    r.let_pass(2)
    assert r.filter_info("f", "REBUILD") == "expired"


def assert_cannot_commit(r, token):
    with r.changing_nothing():
        assert r.error("CGUARD.BF.COMMIT f", token).startswith("ERR")


@both_protocols
def test_old_generation_gates_until_the_commit_drops_deleted_ids(r, token):
    assert r("CGUARD.BF.MADD f kept new") == [0, 1]
    assert [r.filter_info("f", field) for field in ("REBUILD", "REBUILDITEMS", "ITEMS")] == ["running", 2, 3]
    assert r("CGUARD.BF.CHECK f kept new deleted made-up") == [1, 1, 1, 0]
    assert r("CGUARD.BF.COMMIT f", token) == "OK"
    assert r("CGUARD.BF.CHECK f kept new deleted made-up") == [1, 1, 0, 0]
    assert [r.filter_info("f", field) for field in ("REBUILD", "REBUILDITEMS", "ITEMS")] == ["none", 0, 2]
    assert_cannot_commit(r, token)


@both_protocols
def test_one_rebuild_at_a_time(r, token):
    with r.changing_nothing():
        assert [token, r("CGUARD.BF.REBUILD f")] == [TOKEN, 0]
        assert [r("CGUARD.EXTEND f", token + 1), r("CGUARD.UNLOCK f", token + 1)] == [0, 0]
    assert_cannot_commit(r, token + 1)


def test_commit_without_the_token_swaps_nothing(r, token):
    r("CGUARD.BF.COMMIT f")
    assert r("CGUARD.BF.CHECK f deleted") == [1]
    assert r("CGUARD.BF.COMMIT f", token) == "OK"


def test_rebuild_creates_a_missing_filter_that_gates_at_the_commit(r):
    token = r("CGUARD.BF.REBUILD f 0.000001 500")
    r("CGUARD.BF.ADD f real")
    assert [r.filter_info("f", "STATE"), r("CGUARD.BF.CHECK f made-up")] == ["partial", [1]]
    assert r.error("CGUARD.BF.COMMIT f").startswith("ERR")
    r("CGUARD.BF.COMMIT f", token)
    assert [r.filter_info("f", "CAPACITY"), r("CGUARD.BF.CHECK f real made-up")] == [500, [1, 0]]


@pytest.mark.parametrize(
    ("items", "shape", "error_rate", "capacity"),
    [(10, "", 1e-9, 100), (400, "", 1e-9, Between(500, 501)), (10, "0.001 7000", 0.001, 7000)],
)
def test_size_of_the_new_generation(r, items, shape, error_rate, capacity):
    r.store_filter("f", *range(items), options="0.000000001 100")
    r("CGUARD.BF.COMMIT f", r(f"CGUARD.BF.REBUILD f {shape}"))
    assert [float(r.filter_info("f", "ERROR")), r.filter_info("f", "CAPACITY")] == [error_rate, capacity]


def test_unlock_abandons_a_rebuild_and_frees_its_generation(r, token):
    size = r.filter_info("f", "SIZE")
    assert r("CGUARD.UNLOCK f", token) == 1
    assert r.filter_info("f", "SIZE") < size * 0.6
    assert r("CGUARD.BF.CHECK f deleted made-up") == [1, 0]
    assert_cannot_commit(r, token)
    assert r("CGUARD.BF.REBUILD f") > token


def test_rebuild_that_ran_out_still_takes_adds_and_can_be_committed(r, token):
    let_run_out(r, token)
    r("CGUARD.BF.ADD f late")
    r("CGUARD.BF.COMMIT f", token)
    assert r("CGUARD.BF.CHECK f late deleted") == [1, 0]


def test_rebuild_that_ran_out_can_be_extended(r, token):
    let_run_out(r, token)
    assert [r("CGUARD.EXTEND f", token), r("CGUARD.BF.REBUILD f")] == [1, 0]


def test_rebuild_that_ran_out_can_be_replaced(r, token):
    r("CGUARD.BF.ADD f kept")
    let_run_out(r, token)
    assert r("CGUARD.BF.REBUILD f CURRENT") > token
    assert [r.filter_info("f", "REBUILDITEMS"), r("CGUARD.EXTEND f", token)] == [0, 0]
    assert_cannot_commit(r, token)


@pytest.mark.parametrize("afterwards", ["PING", "CGUARD.BF.ADD f new", "CGUARD.BF.REBUILD f"])
def test_loss_of_the_key_voids_the_token(r, token, afterwards):
    r.pipeline(["DEL f", afterwards])
    assert_cannot_commit(r, token)


@pytest.mark.parametrize("confirmed", [False, True], ids=["unconfirmed", "confirmed-since"])
@pytest.mark.parametrize(
    "move",
    [
        ["DEBUG RELOAD"],
        ["COPY f g", "COPY g f REPLACE"],
        ["RENAME f g", "RENAME g f"],
        ["SWAPDB 0 1", "SWAPDB 0 1"],
    ],
    ids=lambda move: move[0],
)
def test_move_voids_the_token(r, token, move, confirmed):
    r.pipeline(move)
    if confirmed:
        r("CGUARD.BF.COMMIT f")
    assert r.filter_info("f", "REBUILD") == "void"
    assert r("CGUARD.EXTEND f", token) == 0
    assert_cannot_commit(r, token)
    assert r("CGUARD.BF.REBUILD f") > token


def test_crash_voids_the_token(start):
    r = start()
    token = r("CGUARD.BF.REBUILD f")
    r("SAVE")
    r("CGUARD.BF.ADD f lost")
    crash_and_restart(r)
    assert_cannot_commit(r, token)


def test_promotion_voids_the_token(start):
    primary, replica = start("--repl-diskless-sync", "no"), start()
    follow(replica, primary)
    token = primary("CGUARD.BF.REBUILD f")
    catch_up(replica, primary)
    replica("REPLICAOF NO ONE")
    assert_cannot_commit(replica, token)


def test_new_generation_that_overflowed_cannot_be_committed(r):
    r.store_filter("f", options="0.000000001 100 NONSCALING")
    token = r("CGUARD.BF.REBUILD f 0.000000001 2")
    assert r("CGUARD.BF.MADD f a b c") == [1, 1, 1]
    assert_cannot_commit(r, token)
    assert r("CGUARD.BF.CHECK f c made-up") == [1, 0]


def test_rebuild_rescues_an_old_generation_that_overflows(r):
    r.store_filter("f", options="0.000000001 2 NONSCALING")
    token = r("CGUARD.BF.REBUILD f 0.000000001 100")
    assert r("CGUARD.BF.MADD f a b c") == [1, 1, 1]
    assert [r.filter_info("f", "STATE"), r("CGUARD.BF.CHECK f c")] == ["overflowed", [1]]
    r("CGUARD.BF.COMMIT f", token)
    assert r("CGUARD.BF.CHECK f a b c made-up") == [1, 1, 1, 0]


STEPS = ["create", "create", "begin", "scan", "commit", "commit", "run out", "evict", "back up", "restore"]


@settings(max_examples=100)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=10, max_size=40))
def test_no_row_is_turned_away_whatever_races_a_rebuild(r, steps):
    r("DEL f")
    r.store_filter("f", "first", options="0.000001 2")
    rows, backup = ["first"], r("DUMP f")
    token, unscanned = 1, []
    for step in steps:
        if step == "create":
            rows.append(len(rows))
            r("CGUARD.BF.ADD f", rows[-1])
        elif step == "begin" and (granted := r("CGUARD.BF.REBUILD f")):
            token, unscanned = granted, list(rows)
        elif step == "scan" and unscanned:
            r("CGUARD.BF.ADD f", unscanned.pop())
        elif step == "commit":
            if unscanned:
                r("CGUARD.BF.MADD f", *unscanned)
            unscanned = []
            r.multi(("CGUARD.BF.COMMIT f", token))  # Inside MULTI a refusal is a reply.
        elif step == "run out":
            r("CGUARD.EXTEND f", token, 0.001)
        elif step == "evict":
            r("DEL f")
        elif step == "back up":
            backup = r("DUMP f") or backup
        elif step == "restore":
            r("RESTORE f 0", backup, "REPLACE")
        assert r("CGUARD.BF.CHECK f", *rows) == [1] * len(rows)
