"""Redis stopped, frozen, refusing writes, or losing replies."""

import contextlib

import pytest
from adapter import PATIENCE, Origin, background, never, outcomes, timed
from cguard import NotDelivered, Shed, Unavailable
from faults import BRIEF, Proxy, calls, frozen, gets, wait_for_redis, wait_for_waiters
from support.topology import break_snapshots, mend_snapshots, restart

from harness import wait_until

SOON = 4
"""Seconds. Far above the promised one, for a busy machine, and far below a wait that runs its course."""


@pytest.fixture
def r(start):
    return start()


@pytest.fixture
def guard(r, app):
    with app.guard(r.server, BRIEF, wait=PATIENCE) as guard:
        wait_for_redis(guard)
        yield guard


@contextlib.contextmanager
def stopped(r):
    r("SAVE")
    r.server.kill()
    yield
    restart(r)


@contextlib.contextmanager
def between(r, begin, end):
    r(begin)
    yield
    r(end)


@contextlib.contextmanager
def failed_snapshot(r):
    break_snapshots(r)
    yield
    mend_snapshots(r)


DOWN = {"stopped": stopped, "frozen": lambda r: frozen(r.server)}
NO_WRITES = {
    "paused": lambda r: between(r, "CLIENT PAUSE 100000 WRITE", "CLIENT UNPAUSE"),
    "failed-snapshot": failed_snapshot,
    "min-replicas": lambda r: between(r, *(f"CONFIG SET min-replicas-to-write {n}" for n in (1, 0))),
}
FULL = {"full": lambda r: between(r, "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")}


def during(outages):
    return pytest.mark.parametrize("outage", outages.values(), ids=outages)


@during(DOWN)
def test_callers_load_a_few_at_once_and_those_in_the_queue_share(r, guard, outage):
    origin = Origin(lambda n: [n], held=True)
    get = guard.cached("k:{n}")(lambda n: origin(n))
    with outage(r):
        callers = [background(get, n % 20) for n in range(100)]
        _, seconds = timed(wait_until, lambda: get.stats.degraded == 100 and origin.loads == 8)
        origin.release()
        assert outcomes(callers) == [[n % 20] for n in range(100)]
    assert (20 <= origin.loads <= 20 + 8, origin.most_running, seconds < SOON) == (True, 8, True)
    wait_for_redis(guard)
    assert (get(99), r.peek("k:99").value) == ([99], "[99]")


def test_nobody_waits_once_the_breaker_is_open(r, guard):
    with frozen(r.server):
        guard.get("first", Origin())
        _, seconds = timed(lambda: [guard.get(f"k{n}", Origin()) for n in range(100)])
    assert seconds < SOON, "a timeout each would be 40 s"


@during(DOWN)
def test_a_guard_may_start_during_an_outage(r, app, outage):
    guard = app.guard(r.server, BRIEF)
    with outage(r):
        value, seconds = timed(guard.get, "k", Origin(), local=600)
    assert (value, seconds < SOON) == ("row", True)
    wait_until(lambda: calls(r, "hello") > 1, what="the guard to look by itself")
    wait_for_redis(guard)


@during(DOWN | NO_WRITES)
def test_waiters_do_not_sit_out_their_wait(r, guard, outage):
    r.lease("k")
    waiters = [background(guard.get, "k", Origin()) for _ in range(5)]
    wait_for_waiters(r)
    with outage(r):
        values, seconds = timed(outcomes, waiters)
    assert (values, seconds < SOON) == (["row"] * 5, True)


@during(DOWN)
def test_a_load_under_way_still_reaches_its_caller(r, guard, outage):
    origin = Origin(held=True)
    loading = background(guard.get, "k", origin)
    origin.wait_for()
    with outage(r):
        origin.release()
        assert loading.result(SOON) == "row"


def test_a_loaders_exception_survives_an_outage_during_the_search_for_a_stale_value(r, guard):
    r("CLIENT PAUSE 100000 WRITE")
    guard.get("first", Origin())
    origin = Origin(KeyError("mine"), held=True)
    loading = background(guard.get, "k", origin, stale=600, stale_on_error=True)
    origin.wait_for()
    with frozen(r.server):
        origin.release()
        assert loading.exception(SOON) is origin.value


def test_a_caller_who_gets_no_turn_is_shed(r, app):
    guard, origin = app.guard(r.server, {"direct_loads": 1}), Origin(held=True)
    r.server.kill()
    first = background(guard.get, "a", origin)
    origin.wait_for()
    with pytest.raises(Shed):
        guard.get("b", never, wait=0.05)
    origin.release()
    assert first.result(PATIENCE) == "row"


def test_a_loader_may_read_a_key_that_another_caller_is_queueing_for(r, app):
    guard = app.guard(r.server, {"direct_loads": 1}, wait=PATIENCE)
    page = Origin(lambda: guard.get("user", Origin()), held=True)
    r.server.kill()
    outer = background(guard.get, "page", page)
    page.wait_for()
    queueing = background(guard.get, "user", Origin())
    wait_until(lambda: guard.stats["get"].degraded == 2)
    page.release()
    assert (outer.result(SOON), queueing.result(SOON)) == ("row", "row")


@during(DOWN)
def test_the_local_cache_carries_an_outage_and_is_emptied_after_it(r, guard, outage):
    r("SET k 1")
    origin, stats = Origin(2), guard.stats["get"]
    with outage(r):
        wait_until(lambda: guard.get("k", origin, local=600) and stats.local_hits)
        loads = origin.loads
        assert ([guard.get("k", origin, local=600) for _ in range(10)], origin.loads) == ([2] * 10, loads)
    wait_until(lambda: guard.get("k", origin, local=600) == 1)


@during(DOWN)
def test_a_batch_is_one_direct_query(r, guard, outage):
    origin = Origin({"a": 1})
    with outage(r):
        assert (guard.get_many(["a", "b"], origin), origin.loads) == ({"a": 1, "b": None}, 1)


@during(DOWN)
def test_what_cannot_do_without_redis_says_so(r, guard, outage):
    with outage(r):
        for call in (
            guard.lock("job").__enter__,
            lambda: guard.rate_limit("api", 1, 1),
            lambda: guard.filter("ids").rebuild([1]),
            guard.health,
        ):
            with pytest.raises(Unavailable):
                call()
        assert isinstance(guard.warm(["k"], never).failed["k"], Unavailable)


@during(NO_WRITES | FULL)
def test_hits_and_the_filter_go_on_where_writes_are_refused(r, guard, outage):
    r("CGUARD.SET hit 1 EX 600")
    r("CGUARD.SETNULL absent")
    for key in ("stale", "strict", "on-error"):
        r.store_stale(key, 2)
    r.store_filter("ids", "real")
    with outage(r):
        # On a busy machine, the first caller may give up before a pause is told from a freeze.
        wait_until(lambda: guard.get("hit", lambda: "direct") == 1)
        assert [guard.get(key, never) for key in ("hit", "absent")] == [1, None]
        assert guard.get("stale", lambda: 3, background=True) == 2
        assert guard.get("strict", lambda: 3, never_stale=True) == 3
        assert guard.get("on-error", Origin(OSError()), stale=600, stale_on_error=True) == 2
        assert guard.get("fake", never, filter="ids", item="fake") is None
        assert guard.get("real", Origin(), filter="ids", item="real") == "row"
        assert guard.get_many(["hit", "cold"], lambda keys: dict.fromkeys(keys, 4)) == {"hit": 1, "cold": 4}
    wait_until(lambda: guard.get("after", Origin()) and r.peek("after").value)


@during(DOWN | NO_WRITES)
def test_an_undelivered_invalidation_says_so_and_the_old_value_is_never_read(r, guard, outage):
    r("SET k 1")
    r("SET unread 1")
    with outage(r):
        for key in ("k", "unread"):
            with pytest.raises(NotDelivered) as raised:
                guard.invalidate(key)
            assert (raised.value.key, raised.value.queued) == (key, True)
        assert guard.get("k", lambda: 2) == 2
        assert guard.get_many(["k"], lambda _: {"k": 2}) == {"k": 2}
    seen = set()
    wait_until(lambda: seen.add(guard.get("k", lambda: 2)) or r.peek("k").value == "2")
    assert seen == {2}
    wait_until(lambda: not r("EXISTS unread"))


def test_an_undelivered_invalidation_reaches_local_values_and_direct_loads(r, guard):
    r.server.kill()
    origin = Origin("old", held=True)
    wait_until(lambda: guard.get("kept", lambda: "old", local=600) and guard.stats["get"].local_hits)
    loading = background(guard.get, "loading", origin, local=600)
    origin.wait_for()
    for key in ("kept", "loading"):
        with pytest.raises(NotDelivered):
            guard.invalidate(key)
        assert guard.get(key, lambda: "new", local=600) == "new"
    origin.release()
    assert (loading.result(PATIENCE), guard.get("loading", lambda: "new", local=600)) == ("old", "new")


def test_an_undelivered_creation_is_not_filtered_and_is_replayed(r, guard):
    r.store_filter("ids", "1")
    user = guard.cached("user:{n}", filter="ids")(lambda n: n)
    with NO_WRITES["min-replicas"](r):
        with pytest.raises(NotDelivered):
            user.created(2)
        assert user(2) == 2
    wait_until(lambda: r("CGUARD.BF.CHECK ids 2") == [1])


def test_undelivered_invalidations_are_bounded(r, app):
    guard = app.guard(r.server, {"undelivered": 2} | BRIEF)
    r.server.kill()
    errors = [background(guard.invalidate, key).exception(PATIENCE) for key in "abca"]
    assert [error.queued for error in errors] == [True, True, False, True]


def test_a_read_whose_reply_is_lost_is_not_sent_again(r, app):
    with Proxy(r.server) as proxy, app.guard(proxy) as guard:
        proxy.cut_reply_to = b"CGUARD.FETCH"
        assert guard.get("k", Origin(), lease=600) == "row"
        wait_for_redis(guard)
    assert (gets(r), r.peek("k").verdict) == (1, "busy")


@pytest.mark.parametrize("command", ["LOCK", "RATELIMIT"])
def test_a_grant_whose_reply_is_lost_is_not_asked_for_again(r, app, command):
    with Proxy(r.server) as proxy, app.guard(proxy) as guard:
        proxy.cut_reply_to = f"CGUARD.{command}".encode()
        with pytest.raises(Unavailable):
            guard.lock("job").__enter__() if command == "LOCK" else guard.rate_limit("api", 9, 600)
        wait_until(lambda: guard.get("k", Origin()) and r.peek("k").value)
    assert calls(r, f"cguard.{command}") == 1


def test_connections_closed_while_idle_are_no_outage(r, app):
    guard = app.guard(r.server)
    guard.get("k", Origin())
    r("CLIENT KILL TYPE normal")
    r.let_pass(100)
    assert (guard.get("k", never), guard.stats["get"].degraded) == ("row", 0)


def test_a_long_reply_on_a_slow_link_is_no_outage(r, app):
    r("SET k", f'"{"v" * 150_000}"')
    with Proxy(r.server) as proxy:
        proxy.trickles = True
        assert len(app.guard(proxy, {"timeout": 1}).get("k", never)) == 150_000
