"""Where and when a loader runs: in its caller by default, and in a pool if asked."""

import asyncio
import contextlib
import contextvars
import functools
import threading
import types

import cguard
import pytest
from adapter import PATIENCE, Origin, background, never, outcomes
from faults import calls

from harness import wait_until


def test_a_loader_that_closes_over_a_loop_variable_stores_each_keys_own_row(r, guard):
    for n in range(20):
        r.store_stale(f"row:{n}", '"old"')
    for n in range(20):
        guard.get(f"row:{n}", lambda: n, stale=600)  # noqa: B023
    assert [r.peek(f"row:{n}").value for n in range(20)] == [str(n) for n in range(20)]


def test_a_refresh_runs_in_the_thread_or_task_of_its_caller(r, app, guard):
    r.store_stale("k", '"old"')
    if app.name == "threads":
        assert guard.get("k", threading.get_ident) == threading.get_ident()
    else:

        async def read():
            return await guard.raw.get("k", lambda: id(asyncio.current_task())) == id(asyncio.current_task())

        assert app.run(read)


def test_one_caller_refreshes_and_everyone_else_is_served_meanwhile(r, guard):
    r.store_stale("k", '"old"')
    origin = Origin("new", held=True)
    refreshing = background(guard.get, "k", origin, lease=60)
    origin.wait_for()
    assert outcomes([background(guard.get, "k", never) for _ in range(20)]) == ["old"] * 20
    origin.release()
    assert (refreshing.result(PATIENCE), guard.stats["get"].refreshes) == ("new", 1)


@pytest.mark.parametrize("behind", [False, True], ids=["in-the-caller", "in-the-background"])
def test_refreshes_that_call_cached_functions_do_not_wait_for_each_other(r, app, behind):
    guard = app.guard(r.server, {"refresh_workers": 4}, lease=600, wait=0, background=behind)
    barrier = threading.Barrier(4)
    inner = guard.cached("inner:{n}")(lambda n: "new")
    strict = guard.cached("inner:{n}", never_stale=True)(lambda n: "new")

    @guard.cached("outer:{n}")
    def outer(n):
        barrier.wait(PATIENCE)
        inner(n)
        row = strict(n)
        barrier.wait(PATIENCE)  # A worker that came free would really start a queued refresh.
        return row

    for n in range(4):
        r.store_stale(f"inner:{n}", '"old"')
        r.store_stale(f"outer:{n}", '"old"')
    outcomes([background(outer, n) for n in range(4)])
    wait_until(lambda: all(r.peek(f"outer:{n}").value == '"new"' for n in range(4)))


def test_a_queued_refresh_holds_no_lease_and_runs_in_its_callers_context(r, app):
    guard = app.guard(r.server, {"refresh_workers": 2, "refresh_backlog": 3}, lease=600, background=True)
    tenant = contextvars.ContextVar("tenant")
    origin = Origin(tenant.get, held=True)
    for n in range(6):
        r.store_stale(f"k{n}", '"old"')
        tenant.set(n)
        assert guard.get(f"k{n}", origin) == guard.get(f"k{n}", origin) == "old"
        origin.wait_for(min(n + 1, 2))
    assert [r.peek(f"k{n}", "NOSTALE").verdict for n in range(6)] == ["busy"] * 2 + ["miss"] * 4
    origin.release()
    guard.close()
    assert [r.peek(f"k{n}").value for n in range(6)] == [*"01234", '"old"']
    assert (origin.loads, origin.most_running) == (5, 2)


def test_a_few_threads_do_all_background_work_and_around_wraps_each_piece(r):
    events, threads = [], set()

    @contextlib.contextmanager
    def around():
        threads.add(threading.current_thread())
        events.append("enter")
        yield
        events.append("exit")

    settings = cguard.Settings(timeout=PATIENCE, refresh_workers=1)
    with cguard.Guard.from_url(r.server.url, settings, ttl=600, background=True, around=around) as guard:
        for n in range(10):
            r.store_stale("k", '"old"')
            assert guard.get("k", lambda: events.append("load") or "new") == "old"
            wait_until(lambda: r.peek("k").value == '"new"')
            assert events == ["enter", "load", "exit"] * (n + 1)
        assert (guard.get("cold", Origin()), len(events), len(threads)) == ("row", 30, 1)
        guard.warm([f"w:{n}" for n in range(200)], Origin(), concurrency=4)
    assert (len(events), len(threads) <= 1 + 4) == (430, True)
    assert threading.current_thread() not in threads


def test_around_encloses_a_keepers_whole_pass(app, guard):
    events = []

    def ids():
        yield 1
        events.append("read")

    def around():
        events.append("enter")
        yield
        events.append("exit")

    async def around_async():
        for _ in around():
            yield

    manager = (
        contextlib.contextmanager(around)
        if app.name == "threads"
        else contextlib.asynccontextmanager(around_async)
    )
    guard.filter("ids").keep(ids, around=manager)
    wait_until(lambda: events == ["enter", "read", "exit"])


def test_a_background_refresh_stores_nothing_once_its_arguments_make_another_key(r, guard):
    origin, user = Origin(held=True), types.SimpleNamespace(id=1)
    get = guard.cached("user:{user.id}", background=True, lease=600)(lambda user: origin() and user.id)
    r.store_stale("user:1", '"old"')
    assert get(user) == "old"
    origin.wait_for()
    user.id = 2
    origin.release()
    guard.close()
    assert (r.peek("user:1").value, r.peek("user:1", "NOSTALE").verdict) == ('"old"', "miss")


def test_the_guards_background_default_skips_functions_that_use_the_request(r, app):
    guard = app.guard(r.server, background=True)
    r.store_stale("k", '"old"')
    assert guard.cached("k", ignore=["db"])(lambda db: db)("new") == "new"


def test_a_parameter_that_another_decorator_supplies_cannot_shift_the_key(guard):
    def with_db(function):
        return functools.wraps(function)(lambda *args, **kwargs: function("db", *args, **kwargs))

    def traced(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    def profile(db, uid, lang="en"):
        return [uid, lang]

    supplied = guard.cached("a:{uid}:{lang}", ignore=["db"])(with_db(profile))
    assert [supplied(1), supplied(1, lang="de"), supplied(uid=2, lang="de")] == [
        [1, "en"],
        [1, "de"],
        [2, "de"],
    ]
    with pytest.raises(TypeError, match=r"another decorator may supply \['db'\]"):
        supplied(2, "de")
    passed = guard.cached("b:{uid}:{lang}", ignore=["db"])(traced(profile))
    assert [passed(object(), 1), passed(object(), 2, "de")] == [[1, "en"], [2, "de"]]


def test_a_loader_that_reads_its_own_key_is_told_at_once(start, app):
    r = start()
    guard = app.guard(r.server, lease=600)
    endless = guard.cached("k:{n}")(lambda n: endless(1 - n))
    for _ in ("with Redis", "without"):
        with pytest.raises(RecursionError, match="the loader of 'k:0' reads that same key"):
            endless(0)
        with pytest.raises(RecursionError, match="'a'"):
            guard.get_many(["a", "b"], lambda keys: guard.get_many(keys, never))
        r.server.kill()


def test_loaders_that_read_each_others_keys_do_not_wait_for_each_other(r, app):
    """Each has a guard of its own, as in three processes."""
    all_hold_their_leases = threading.Barrier(3)

    def read(key, other):
        guard = app.guard(r.server, lease=600, max_load=600)

        def load():
            all_hold_their_leases.wait(PATIENCE)
            return guard.get(other, lambda: "row")

        return guard.get(key, load)

    assert outcomes([background(read, *pair) for pair in ("ab", "bc", "ca")]) == ["row"] * 3


def test_nor_do_they_during_a_backoff(r, guard):
    both_are_loading = threading.Barrier(2)

    def read(key, other):
        def load():
            both_are_loading.wait(PATIENCE)
            return guard.get(other, lambda: "row", max_load=600)

        return guard.get(key, load, max_load=600)

    for key in "ab":
        r("CGUARD.FAIL", key, r.lease(key), "BACKOFF", 600)
    assert outcomes([background(read, *pair) for pair in ("ab", "ba")]) == ["row"] * 2


def test_a_loader_still_waits_for_a_slow_load_that_is_in_no_cycle(r, guard):
    origin = Origin(held=True)
    inner = guard.cached("inner", lease=600)(lambda: origin())
    outer = guard.cached("outer:{n}", lease=600)(lambda n: inner())
    first = background(inner)
    origin.wait_for()
    others = [background(outer, n) for n in range(3)]
    wait_until(lambda: calls(r, "set") >= 6, what="each to have looked for a cycle twice")
    origin.release()
    assert (outcomes([first, *others]), origin.loads) == (["row"] * 4, 1)


def test_batches_whose_rows_need_each_others_keys_do_not_wait(guard):
    both_hold_their_leases = threading.Barrier(2)

    def load(keys):
        both_hold_their_leases.wait(PATIENCE)
        return {key: [guard.get(other, lambda: 1, wait=600) for other in ("a", "c")] for key in keys}

    batches = [background(guard.get_many, keys, load, lease=600) for keys in (["a", "b"], ["c", "d"])]
    assert [list(batch) for batch in outcomes(batches)] == [["a", "b"], ["c", "d"]]


def test_work_that_a_loader_leaves_behind_may_wait_for_its_key(r, guard):
    contexts = []
    guard.get("k", lambda: contexts.append(contextvars.copy_context()))
    r("DEL k")
    r.lease("k")
    with pytest.raises(cguard.Busy):
        contexts[0].run(guard.get, "k", never, wait=0.01)


def test_a_caller_that_takes_its_own_lock_is_told_at_once(r, app, guard):
    def twice():
        with guard.lock("job"), guard.lock("job", wait=600):
            pass

    async def twice_async():
        async with guard.raw.lock("job"), guard.raw.lock("job", wait=600):
            pass

    with pytest.raises(cguard.LockNotAcquired, match="recursion"):
        twice() if app.name == "threads" else app.run(twice_async)
    assert r("EXISTS job") == 0


def test_two_functions_on_one_template_are_warned_of(guard, caplog):
    for _ in range(2):
        guard.cached("k:{n}")(lambda n: 1)
    assert caplog.text == ""
    guard.cached("k:{n}")(lambda n: 2)
    assert "share the template 'k:{n}'" in caplog.text


def test_a_loaders_stop_iteration_reaches_its_caller(r):
    with cguard.Guard.from_url(r.server.url, cguard.Settings(timeout=PATIENCE), ttl=600) as guard:
        for read in (
            lambda: guard.get("k", lambda: next(iter(()))),
            guard.cached("f")(lambda: next(iter(()))),
            lambda: guard.get_many(["m"], lambda _: next(iter(()))),
        ):
            with pytest.raises(StopIteration):
                read()
