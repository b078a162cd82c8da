"""What any client must do when many callers want one key."""

import contextlib
import time

import pytest
from faults import calls, wait_for_waiters
from remote import HELD, Driver, Remote, asked, result, results

from harness import wait_until

DOWN = RuntimeError("the database is down")


def join(r, guard, keys, row=HELD, **options):
    """Begins reads, and returns once the server has had the first command of each."""
    before = asked(r)
    futures = guard.start(keys, row, **options)
    wait_until(lambda: asked(r) >= before + len(keys))
    return futures


def test_a_slow_load_serves_300_callers_and_holds_up_no_other_key(r, connect, guard):
    other = connect(r.server)
    callers = join(r, guard, ["slow"] * 150) + join(r, other, ["slow"] * 150)
    assert wait_until(lambda: r.stats()["waiters"]) <= 2  # At most one for each process.
    assert [guard.get("quick", 1), other.get("quick", 2)] == [1, 1]
    guard.load().end("row")
    assert results(callers) == ["row"] * 300
    assert [load.key for load in guard.loads + other.loads] == ["slow", "quick"]


def test_more_keys_can_be_awaited_than_there_are_connections(r, guard):
    tokens = {key: r(f"CGUARD.GET {key} LEASE 60")[2] for key in map(str, range(300))}
    callers = join(r, guard, list(tokens))
    assert guard.get("quick", 1) == 1
    for key, token in tokens.items():
        r(f"CGUARD.SET {key} {key} EX 60 TOKEN", token)
    assert results(callers) == list(range(300))
    assert len(guard.loads) == 1


def test_a_burst_of_cold_keys_loads_each_once(guard):
    keys = [f"k{n // 2}" for n in range(3000)]
    assert results(guard.start(keys, "row")) == ["row"] * 3000
    assert len(guard.loads) == 1500


def test_a_hung_load_that_was_invalidated_holds_up_no_waiter(r, guard):
    guard.start(["k"], lease=1, max_load=600)
    guard.load()
    (waiter,) = join(r, guard, ["k"], "new", max_load=600)
    r("DEL k")
    assert result(waiter) == "new"


@pytest.mark.parametrize("client", ["ioredis", "redis"])
def test_a_key_that_is_invalidated_faster_than_it_loads_starves_no_waiter(r, guard):
    guard.start(["k"], max_load=600)
    guard.load()
    (waiter,) = join(r, guard, ["k"], max_load=600)
    for barrier in ("a", "b"):
        before = asked(r)
        r("DEL k")
        guard.start(["k"], max_load=600)
        wait_until(lambda before=before: asked(r) >= before + 2, what="the waiter to ask again")
        guard.get(barrier, 1)
    _, second, third = (load for load in guard.loads if load.key == "k")
    second.end("second")
    assert (result(waiter), third.is_running) == ("second", True)


@pytest.mark.parametrize("client", ["ioredis", "redis"])
def test_fills_that_keep_getting_errors_stop_passing_the_lease_on(start, connect):
    r = start()
    r("ACL SETUSER default -cguard.set")
    r("CONFIG SET cguard.backoff 600")
    guard = connect(r.server)
    assert [guard.get("k", n) for n in range(1, 5)] == [1, 2, 3, 4]
    assert r.peek("k").verdict == "failed"


def test_a_load_keeps_its_lease_and_a_wait_outlasts_the_timeout(r, connect, guard):
    callers = guard.start(["k"], lease=2)
    load = guard.load()
    callers += connect(r.server, timeout=1.5).start(["k"], "second load")
    wait_for_waiters(r)
    until = time.monotonic() + 2.2
    wait_until(lambda: time.monotonic() > until and calls(r, "cguard.extend"))
    load.end("row")
    assert results(callers) == ["row", "row"]


def test_a_killed_loader_is_replaced(r, client, guard):
    with contextlib.ExitStack() as stack:
        stack.callback((driver := Driver(client)).kill)
        victim = Remote(driver, r.server)
        victim.start(["k"], lease=1)
        victim.load()
        callers = join(r, guard, ["k"] * 20, "row")
    assert results(callers) == ["row"] * 20
    assert len(guard.loads) == 1


def test_a_hung_loader_is_replaced(r, connect, guard):
    (hung,) = guard.start(["k"], lease=0.2, max_load=0.3)
    load = guard.load()
    assert connect(r.server).get("k", "second") == "second"
    load.end("first")
    assert [result(hung), guard.get("k", "third")] == ["first", "second"]


def test_one_failed_load_costs_one_caller_an_error(r, guard):
    callers = join(r, guard, ["k"] * 50)
    guard.load().end(DOWN)
    guard.load(1).end("row")
    assert sorted(results(callers)) == ["row"] * 49 + [str(DOWN)]


def test_an_origin_that_keeps_failing_gives_all_its_own_error_and_few_loads(r, guard):
    r("CONFIG SET cguard.backoff 60")
    assert results(guard.start(["k"] * 100, DOWN)) == [str(DOWN)] * 100
    assert results(guard.start(["k"] * 100, DOWN)) == [str(DOWN)] * 100
    assert len(guard.loads) <= 4
    guard.invalidate("k")
    assert guard.get("k", "row") == "row"


def test_another_process_failing_is_no_error_here(r, guard):
    r("CGUARD.FAIL k", r("CGUARD.GET k")[2], "BACKOFF", 60)
    assert guard.get("k", "row") == "row"


@pytest.mark.parametrize("by", ["key", "tag"])
@pytest.mark.parametrize("inherited", [False, True])
def test_a_read_after_an_invalidation_never_gets_an_older_load(r, connect, guard, by, inherited):
    token = inherited and r("CGUARD.GET k LEASE 60")[2]
    early = join(r, guard, ["k"] * 5, tags=["t"])
    if inherited:
        wait_for_waiters(r)
        r("CGUARD.UNLOCK k", token)
    old = guard.load()
    writer = connect(r.server)
    writer.invalidate("k") if by == "key" else writer.invalidate_tags("t")
    late = join(r, guard, ["k"] * 5, tags=["t"])
    old.end("old")
    guard.load(1).end("new")
    assert results(late) == ["new"] * 5
    assert set(results(early)) <= {"old", "new"}
    assert guard.get("k", "newer") == "new"


def test_a_refused_fill_answers_an_earlier_waiter_but_not_those_who_follow_it(r, connect, guard):
    token, other = r("CGUARD.GET k LEASE 60")[2], connect(r.server)
    other.start(["k"], tags=["t"])
    wait_for_waiters(r, 1)
    early = guard.start(["k"], "new")
    wait_for_waiters(r, 2)
    r("CGUARD.UNLOCK k", token)
    old = other.load()
    other.invalidate_tags("t")
    late = join(r, guard, ["k"] * 5, "new")
    guard.get("barrier", 1)  # The late callers have had their first replies.
    old.end("old")
    assert results(early + late) == ["old"] + ["new"] * 5


@pytest.mark.parametrize("client", ["ioredis", "redis"])
@pytest.mark.parametrize("python_loads", [False, True])
def test_python_and_node_share_keys_loads_and_tags(r, connect, python_loads):
    node, python = connect(r.server, prefix="app:"), connect(r.server, "python", prefix="app:")
    first, second = (python, node) if python_loads else (node, python)
    row = {"name": "Zoë 数 🙂", "scores": [1, 2.5, None]}
    callers = join(r, first, ["user:1"] * 20, tags=["t"]) + join(r, second, ["user:1"] * 20)
    first.load().end(row)
    assert results(callers) == [row] * 40
    assert [first.get("user:2", None), second.get("user:2", row)] == [None, None]
    assert not second.loads
    second.invalidate_tags("t")
    second.invalidate("user:2")
    assert [first.get("user:1", "new"), first.get("user:2", "new")] == ["new", "new"]
