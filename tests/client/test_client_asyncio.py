"""What only asyncio has: cancellation, a loop that can be blocked, and several loops."""

import asyncio
import contextlib
import itertools
import time

import cguard
import pytest
from adapter import PATIENCE, Origin, Tasks, background, never
from faults import BRIEF, calls, frozen, wait_for_redis, wait_for_waiters

from harness import Cluster, wait_until


@pytest.fixture
def app():
    with contextlib.closing(Tasks()) as app:
        yield app


def spawn(app, coroutine):
    """A future whose `cancel` cancels the task."""
    return asyncio.run_coroutine_threadsafe(coroutine, app.loop)


@pytest.mark.parametrize("victim", [0, 1, 2], ids=["loading", "waiting-in-the-server", "following"])
def test_one_of_25_callers_is_cancelled_and_the_others_get_the_value(r, app, guard, victim):
    origin, callers = Origin(held=True), []
    get = guard.cached("k", lease=600, wait=PATIENCE)(lambda: origin())
    callers.append(spawn(app, get.raw()))
    origin.wait_for()
    callers.append(spawn(app, get.raw()))
    wait_for_waiters(r)
    callers += [spawn(app, get.raw()) for _ in range(23)]
    wait_until(lambda: get.stats.waits == 24)
    callers.pop(victim).cancel()
    app.run(asyncio.sleep, 0)
    origin.wait_for(2 if victim == 0 else 1)
    origin.release()
    assert [caller.result(PATIENCE) for caller in callers] == ["row"] * 24
    assert (origin.loads, get.stats.load_errors) == (2 if victim == 0 else 1, 0)


def test_a_lease_that_is_granted_as_its_waiter_is_cancelled_goes_back(r, app, guard):
    token = r.lease("k")
    waiter = app.run(asyncio.create_task, guard.raw.get("k", never, lease=600))
    wait_for_waiters(r)

    def grant_and_cancel():
        r("CGUARD.UNLOCK k", token)
        wait_for_waiters(r, 0)
        waiter.cancel()

    app.run(grant_and_cancel)
    wait_until(lambda: r.peek("k").verdict != "busy", what="the release")


def test_a_batch_that_is_cancelled_while_one_node_is_slow_gives_back_the_others_leases(app):
    with Cluster() as cluster:
        guard, quick, slow = app.guard(cluster, lease=600), cluster.owner("a"), cluster.owner("b")
        guard.health()
        with frozen(slow):
            batch = spawn(app, guard.raw.get_many(["a", "b"], never))
            wait_until(lambda: cluster.call(quick, "EXISTS", "a"))
            guard.rate_limit("{a}after", 1, 1)  # Its reply comes after the lease.
            batch.cancel()
            assert guard.get("a", lambda: "row", wait=PATIENCE / 2) == "row"


async def cancel_at(step, coroutine):
    """Cancels at the coroutine's so-manieth suspension. False if it ended before that."""

    class Stepped:
        def __await__(self):
            task, steps = asyncio.current_task(), coroutine.__await__()
            with contextlib.suppress(StopIteration):
                awaited = next(steps)
                for count in itertools.count():
                    if count == step:
                        task.cancel()
                    try:
                        yield awaited
                    except asyncio.CancelledError as error:
                        awaited = steps.throw(error)
                    else:
                        awaited = next(steps)

    (result,) = await asyncio.gather(Stepped(), return_exceptions=True)
    assert not isinstance(result, Exception), result
    return result is not None


async def load(*args):
    await asyncio.sleep(0)
    return {}


async def hold_lock(guard):
    async with guard.lock("k", ttl=600):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    "call",
    [
        lambda guard: guard.get("k", load),
        lambda guard: guard.get("k", load, local=600),
        lambda guard: guard.get_many(["k", "other"], load, budget=("db", 1000, 1)),
        hold_lock,
    ],
    ids=["get", "local", "batch", "lock"],
)
def test_cancellation_at_any_await_leaves_nothing_held(r, app, call):
    guard = app.guard(r.server, {"connections": 1}, lease=600)

    def is_free():
        return r("TYPE k") == "none" if call is hold_lock else r.peek("k").verdict != "busy"

    for step in itertools.count():
        guard.health()
        r("FLUSHALL")
        if not app.run(cancel_at, step, call(guard.raw)):
            break
        guard.health()
        wait_until(is_free, 5, what=f"the release after step {step}")
    assert step >= 3


def test_a_cancelled_rebuild_lets_another_begin(app, guard):
    ids = guard.filter("ids")
    ids.rebuild([1])
    for step in itertools.count():
        if not app.run(cancel_at, step, ids.raw.rebuild([1])):
            break
        ids.info()
        wait_until(lambda: ids.info().rebuild == "none", 5, what=f"the release after step {step}")
    assert step >= 5


def test_a_cancelled_invalidation_is_still_delivered(r, app, guard):
    r("SET k 1")
    assert app.run(cancel_at, 0, guard.raw.invalidate("k"))
    wait_until(lambda: not r("EXISTS k"))


def test_callers_who_give_up_before_the_timeout_still_open_the_breaker(start, app):
    r = start()
    guard = app.guard(r.server, BRIEF)
    wait_for_redis(guard)

    async def impatient():
        with contextlib.suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(guard.raw.get("k", lambda: "row"), 0.1)

    with frozen(r.server):
        assert wait_until(lambda: app.run(impatient), 10) == "row"


@pytest.mark.parametrize("connected", [False, True], ids=["first-call", "later-call"])
def test_a_blocked_loop_is_not_an_outage(r, app, connected, caplog):
    r("SET k 1")
    guard = app.guard(r.server, {"timeout": 1})
    if connected:
        guard.health()

    async def read():
        asyncio.get_running_loop().call_soon(time.sleep, 1.6)
        return await guard.raw.get("k", never)

    r("CLIENT PAUSE 300")  # So that the reply comes while the loop is blocked.
    assert (app.run(read), "is down" in caplog.text) == (1, False)


def test_plain_loaders_and_async_ids(app, guard):
    async def ids():
        yield 1

    assert app.run(guard.raw.filter("ids").rebuild, ids) == 1
    assert app.run(guard.raw.get, "k", lambda: "row", filter="ids", item=1) == "row"


def test_one_guard_serves_one_loop_after_another(r, app):
    guard = app.Guard.from_url(r.server.url, cguard.Settings(timeout=PATIENCE), ttl=600)
    assert [asyncio.run(guard.get("k", lambda n=n: n)) for n in range(3)] == [0, 0, 0]


def test_a_connection_that_was_closed_while_the_loop_stood_still_is_not_used(start, app):
    r = start()
    guard = app.Guard.from_url(r.server.url, cguard.Settings(timeout=PATIENCE), ttl=600)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(guard.rate_limit("k", 2, 600))
        r("CONFIG SET timeout 1")
        wait_until(lambda: r.info("clients")["connected_clients"] == 1)
        r("CONFIG SET timeout 0")
        assert loop.run_until_complete(guard.rate_limit("k", 2, 600))
        loop.run_until_complete(guard.close())


def test_closing_on_another_loop_delivers_what_was_queued(start, app):
    r = start()
    guard = app.Guard.from_url(r.server.url, ttl=600)
    r("SET k 1")
    r("CONFIG SET min-replicas-to-write 1")
    with pytest.raises(cguard.NotDelivered):
        asyncio.run(guard.invalidate("k"))
    r("CONFIG SET min-replicas-to-write 0")
    wait_until(lambda: asyncio.run(guard.close()) or not r("EXISTS k"))


def test_calls_that_are_under_way_outlive_a_close_at_any_turn(r, app, caplog):
    guard = app.Guard.from_url(r.server.url, cguard.Settings(timeout=5), ttl=600)

    async def close_after(turns):
        both = asyncio.gather(guard.get(f"k:{turns}", lambda: "row"), guard.invalidate("other"))
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(0.001)
        await guard.close()
        return await both

    assert [app.run(close_after, turns) for turns in range(1, 25)] == [["row", None]] * 24
    assert "is down" not in caplog.text


def test_a_guard_goes_on_after_the_application_has_cancelled_every_task(start, app):
    r = start()
    guard = app.guard(r.server, BRIEF)

    async def cancel_all():
        await asyncio.sleep(0)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    wait_for_redis(guard)
    guard.get("k", Origin())
    r("CONFIG SET min-replicas-to-write 1")
    with pytest.raises(cguard.NotDelivered):
        guard.invalidate("k")
    app.run(cancel_all)
    r("CONFIG SET min-replicas-to-write 0")
    wait_until(lambda: guard.get("other", Origin()) and not r("EXISTS k"), what="the replay")
    wait_for_redis(guard)
    r("CONFIG RESETSTAT")
    with guard.lock("job", ttl=6):
        wait_until(lambda: calls(r, "cguard.extend"), what="a renewal")


def test_an_undelivered_invalidation_reaches_the_other_loops(start, app):
    r = start()
    guard = app.guard(r.server, BRIEF, local=600)
    r.server.kill()
    wait_until(lambda: guard.get("k", lambda: "old") and guard.stats["get"].local_hits)

    async def invalidate():
        async with guard.raw:
            await guard.raw.invalidate("k")

    assert isinstance(background(asyncio.run, invalidate()).exception(PATIENCE), cguard.NotDelivered)
    assert guard.get("k", lambda: "new") == "new"


def test_closing_ends_every_task_and_gives_back_the_leases_of_refreshes(r, app):
    settings = {"refresh_workers": 1, "close_wait": 0.01}
    guard, origin = app.guard(r.server, settings, lease=600, local=600, background=True), Origin(held=True)
    guard.filter("ids").keep(lambda: [1])
    for key in ("running", "queued"):
        r.store_stale(key, 1)
        guard.get(key, origin)
    origin.wait_for()
    guard.close()
    assert app.run(lambda: asyncio.all_tasks() - {asyncio.current_task()}) == set()
    assert all(r.get(key).token for key in ("running", "queued"))


def test_background_work_does_not_come_from_the_loops_task_factory(r, app, guard):
    """An eager one, as Python 3.12 has, would start the work while the guard holds a lock that it needs."""
    made = []

    def factory(loop, coroutine, **options):
        made.append(task := asyncio.Task(coroutine, loop=loop, **options))
        return task

    app.loop.set_task_factory(factory)
    assert guard.get("k", Origin()) == "row"
    assert made and not [task for task in made if task.get_name().startswith("cguard-")]
