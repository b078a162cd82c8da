"""Rebuilding, keeping and auditing filters."""

import pytest
import redis
from adapter import PATIENCE, Origin, background, never
from cguard import RebuildError, RebuildRunning
from faults import calls

from harness import wait_until

EXACT = {"error_rate": 1e-9}


@pytest.fixture
def ids(guard):
    return guard.filter("ids")


@pytest.fixture
def user(guard):
    return guard.cached("user:{n}", filter="ids")(lambda n: f"user {n}")


def test_a_rebuild_goes_in_batches_with_progress(r, ids, user):
    assert ids.info() is None
    progress = []
    assert ids.rebuild(range(25), batch=10, progress=progress.append, capacity=500, **EXACT) == 25
    info = ids.info()
    assert (progress, info.gating, info.items, info.capacity) == ([10, 20, 25], True, 25, 500)
    assert (user(24), user("24"), user(25)) == ("user 24", "user 24", None)
    assert (user.stats.filtered, r("EXISTS user:25")) == (1, 0)


def test_a_template_and_a_rebuild_agree_on_every_id(guard, ids):
    awkward = [None, "%none", "%25none", "a:b", b"\xff", -1, 1.5, ""]
    ids.rebuild(awkward, **EXACT)
    row = guard.cached("{n}:{lang}", filter="ids", item="{n}")(lambda n, lang: "row")
    assert [row(n, "en") for n in awkward] == ["row"] * len(awkward)
    assert row("other", "en") is None


def test_a_rebuild_drops_deleted_ids_and_keeps_those_created_meanwhile(ids, user):
    ids.rebuild([1, 2], **EXACT)
    origin = Origin([1], held=True)
    rebuild = background(ids.rebuild, origin)
    origin.wait_for()
    user.created(3)
    ids.add(4, 5)
    assert user(9) is None
    with pytest.raises(RebuildRunning):
        ids.rebuild(never)
    origin.release()
    assert rebuild.result(PATIENCE) == 1
    assert [bool(user(n)) for n in range(1, 6)] == [True, False, True, True, True]


def test_a_row_created_after_the_list_was_read_survives_the_rebuild(ids, user):
    ids.rebuild(lambda: [1, 2], **EXACT)
    listed = [1]
    user.created(3)
    ids.rebuild(listed)
    assert [bool(user(n)) for n in (1, 3, 9)] == [True, True, False]


def broken():
    yield 2
    raise OSError("the cursor was closed")


@pytest.mark.parametrize(
    ("source", "error"),
    [(broken, OSError), (list, RebuildError), (lambda: [(2,)], TypeError), ("12", TypeError)],
)
def test_after_a_failed_rebuild_the_filter_gates_as_before(ids, user, source, error):
    ids.rebuild([1], **EXACT)
    with pytest.raises(error):
        ids.rebuild(source, batch=1)
    assert (user(1), user(3)) == ("user 1", None)
    assert ids.rebuild([], allow_empty=True) == 0


def test_a_rebuild_across_an_eviction_is_not_committed(r, ids, user):
    with pytest.raises(RebuildError):
        ids.rebuild([1, 2], batch=1, progress=lambda total: total == 1 and r("DEL ids"))
    assert user(1) == "user 1"


def test_an_evicted_filter_that_an_add_recreates_turns_nothing_away(r, ids, user):
    ids.rebuild([1, 2], **EXACT)
    r("DEL ids")
    user.created(3)
    assert (user(1), ids.info().gating) == ("user 1", False)


def test_an_absurd_capacity_is_an_error_that_names_the_cap(ids):
    with pytest.raises(redis.ResponseError, match=r"cguard\.\S*max"):
        ids.rebuild([1], capacity=10**12)


@pytest.mark.parametrize(
    "options", [{"batch": 0}, {"capacity": 0}, {"error_rate": 1.0}, {"size": 1}], ids=str
)
def test_bad_options_fail_at_once(ids, options):
    for call in (ids.rebuild, ids.keep):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            call(never, **options)


def test_created_adds_the_id_and_clears_the_absence(r, guard, ids, user):
    ids.rebuild([1], **EXACT)
    r("CGUARD.SETNULL user:2")
    r("CGUARD.SETNULL user:3")
    user.created(2)
    guard.created("user:3", filter="ids", item=3)
    assert (user(2), user(3)) == ("user 2", "user 3")


def test_created_works_when_the_filter_is_full(r, user):
    r.store_filter("ids", "1", options="0.000001 1 NONSCALING")
    r("CGUARD.SETNULL user:2")
    user.created(2)
    assert user(2) == "user 2"


def test_a_rebuild_replaces_a_filter_that_has_overflowed(r, ids, user):
    r.store_filter("ids", "1", options="0.000001 1 NONSCALING")
    user.created(2)
    assert ids.rebuild(lambda: range(500), capacity=1000) == 500
    assert (user(499), user(500)) == ("user 499", None)


def test_an_audit_heals_and_counts(r, guard, ids, caplog):
    ids.rebuild([0], **EXACT)
    row = guard.cached("k:{n}", filter="ids", audit=1)(lambda n: {1: "row", 2: None}[n])
    assert [row(1), row(2), row(3)] == ["row", None, None]
    assert (row.stats.audits, row.stats.healed, r("CGUARD.BF.CHECK ids 1 2 3")) == (3, 1, [1, 0, 0])
    assert "lacked the id of 'k:1'" in caplog.text
    assert guard.get_many(["4"], lambda _: {"4": "row"}, filter="ids", item=int, audit=1) == {"4": "row"}
    assert r("CGUARD.BF.CHECK ids 4") == [1]


def test_an_audit_takes_its_share(guard, ids):
    ids.rebuild([-1], **EXACT)
    row = guard.cached("k:{n}", filter="ids", audit=0.25)(lambda n: None)
    assert not any(map(row, range(400)))
    assert 40 < row.stats.audits == row.stats.loads < 170


def test_a_keeper_rebuilds_on_schedule_until_it_is_stopped(r, ids, user):
    origin = Origin([1])
    keeper = ids.keep(origin, every=0.1, check=0.02, **EXACT)
    wait_until(lambda: keeper.rebuilds)
    origin.value = [2]
    wait_until(lambda: user(2))
    keeper.stop()
    loads = origin.loads
    r.let_pass(400)
    assert origin.loads <= loads + 1  # One may have been under way.


def test_a_keeper_rebuilds_after_a_restart(start, app):
    r = start()
    ids = app.guard(r.server).filter("ids")
    keeper = ids.keep(lambda: [1], check=0.02)
    wait_until(lambda: keeper.rebuilds == 1)
    r("SAVE")
    r.server.restart()
    wait_until(lambda: keeper.rebuilds == 2)
    assert ids.info().gating


def test_a_keeper_outlives_a_failure_and_then_rests(r, ids):
    origin = Origin(OSError("down"))
    keeper = ids.keep(origin, check=0.02)
    assert wait_until(lambda: keeper.last_error) is origin.value
    origin.value = [1]
    wait_until(lambda: keeper.rebuilds)
    looks = calls(r, "get")
    wait_until(lambda: calls(r, "get") > looks + 3)
    assert (keeper.rebuilds, keeper.last_error, r("EXISTS ids:rebuilt")) == (1, None, 1)


def test_a_keeper_needs_a_function(ids):
    with pytest.raises(TypeError, match="needs a function"):
        ids.keep([1, 2])


@pytest.mark.parametrize("tenant", ["9f0c-41aa", "50% off"])
def test_an_item_is_spelled_as_in_a_rebuild(guard, tenant):
    guard.filter("docs").rebuild([f"{tenant}-1"])
    read = guard.cached("doc:{tenant}:{n}", filter="docs", item="{tenant}-{n}")(lambda tenant, n: "row")
    assert (read(tenant, 1), read(tenant, 2)) == ("row", None)
