"""By default a caller gets a value or its loader's exception, as plain cache-aside would give it."""

import contextlib
import gc
import itertools
import os
import signal
import time
import weakref

import cguard
import pytest
from adapter import PATIENCE, Origin, background, never, outcomes
from cguard import NotDelivered
from faults import freeze, frozen, wait_for_redis, wait_for_waiters
from fleet import increment, shared
from support.client import Client

from harness import Cluster, wait_until


class NotFound(Exception):
    def __init__(self, *, status):
        self.status = status


def read_missing_page(guard, loads):
    def load():
        increment(loads)
        raise NotFound(status=404)

    try:
        return guard.get("k", load, lease=60)
    except NotFound as error:
        return error.status


def test_everyone_gets_the_loaders_own_exception_from_a_few_loads(r, fleet):
    r("CONFIG SET cguard.backoff 600")
    loads = shared.Value("i")
    assert fleet(read_missing_page, loads).results() == [404] * 100
    assert loads.value <= 3 + 4, "the first few tries, then one for each process"


def test_a_failing_origin_is_tried_once_in_each_backoff(r, guard):
    origin = Origin(OSError("down"))

    def read_during_a_backoff():
        r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
        return outcomes([background(guard.get, "k", origin) for _ in range(10)])

    assert (read_during_a_backoff(), origin.loads) == ([origin.value] * 10, 1)
    r("DEL k")
    assert guard.get("k", Origin()) == "row"
    r("DEL k")
    assert (read_during_a_backoff(), origin.loads) == ([origin.value] * 10, 2)


def test_a_load_that_works_ends_the_replay_of_its_functions_exceptions(r, guard):
    r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
    with pytest.raises(OSError):
        guard.get("k", Origin(OSError()))
    assert [guard.get(key, Origin()) for key in ("other", "k")] == ["row"] * 2


def read_missing_rows(guard, keys):
    """Returns the connections that the loaders opened, and that something still refers to."""

    class Connection:
        pass

    def load():
        connection = Connection()
        connections.add(connection)
        raise NotFound(status=404)

    connections = weakref.WeakSet()
    for key in keys:
        with contextlib.suppress(NotFound):
            guard.get(key, load)
    return connections


@pytest.mark.parametrize("is_full", [False, True])
def test_a_loaders_connection_goes_with_its_exception_and_needs_no_collection(start, is_full):
    r = start("--maxmemory", str(int(is_full)))
    with cguard.Guard.from_url(r.server.url, cguard.Settings(timeout=PATIENCE), ttl=600) as guard:
        gc.disable()
        try:
            assert not read_missing_rows(guard, "abcdefgh")
        finally:
            gc.enable()


def test_an_exception_is_not_kept_after_its_backoff(r, guard):
    r("CONFIG SET cguard.backoff 0.2")
    connections = read_missing_rows(guard, "kkkkk")
    wait_until(lambda: (gc.collect(), not connections)[1])


def test_waiters_do_not_load_one_after_another_when_the_server_is_full(start, app):
    r, first, later = start(), Origin(held=True), Origin(held=True)
    guard = app.guard(r.server, lease=60)
    callers = [background(guard.get, "k", first)]
    first.wait_for()
    callers += [background(app.guard(r.server).get, "k", later) for _ in range(2)]
    wait_for_waiters(r, 2)
    r("CONFIG SET maxmemory 1")
    first.release()
    later.wait_for(2)
    later.release()
    assert outcomes(callers) == ["row"] * 3


def test_another_processs_failure_does_not_fail_a_caller_whose_origin_works(r, guard):
    r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
    assert [guard.get("k", Origin(n)) for n in range(3)] == [0, 1, 2]
    assert guard.get_many(["k", "a"], lambda keys: dict.fromkeys(keys, 1)) == {"k": 1, "a": 1}


def test_a_batchs_exception_is_not_given_to_the_reader_of_one_of_its_keys(r, guard):
    for key in ("good", "bad"):
        r("CGUARD.FAIL", key, r.lease(key), "BACKOFF", 600)
    with pytest.raises(KeyError):
        guard.get_many(["good", "bad"], Origin(KeyError("bad")))
    assert guard.get("good", Origin()) == "row"


def test_one_failed_load_fails_only_its_own_caller(r, guard):
    failing = Origin(OSError("once"), held=True)
    first = background(guard.get, "k", failing, lease=60)
    failing.wait_for()
    origin = Origin()
    others = [background(guard.get, "k", origin, lease=60) for _ in range(20)]
    wait_until(lambda: guard.stats["get"].waits == 20)
    failing.release()
    assert (first.exception(PATIENCE), outcomes(others)) == (failing.value, ["row"] * 20)


def test_callers_wait_for_a_live_load_and_then_load_for_themselves(r, guard):
    token = r.lease("k")
    patient = background(guard.get, "k", never, max_load=600)
    wait_for_waiters(r)
    assert guard.get("k", Origin("own"), max_load=0.05, lease=0.05) == "own"
    r.fill("k", '"theirs"', token)
    assert patient.result(PATIENCE) == "theirs"


def test_callers_in_an_outage_do_not_queue_behind_a_failing_origin_one_by_one(start, app):
    r, origin = start(), Origin(lambda: time.sleep(0.05) or 1 / 0, held=True)
    guard = app.guard(r.server, {"direct_loads": 1})
    r.server.kill()
    callers = [background(guard.get, "k", origin) for _ in range(50)]
    wait_until(lambda: guard.stats["get"].degraded == 50)
    origin.release()
    assert {type(error) for error in outcomes(callers)} == {ZeroDivisionError}
    assert origin.loads < 25


@pytest.mark.parametrize("outage", ["full", "down", "backoff"])
def test_a_read_after_an_invalidation_does_not_join_an_older_load_that_has_no_lease(start, app, outage):
    r, origin = start(), Origin("old", held=True)
    guard = app.guard(r.server, never_stale=True)
    if outage == "backoff":
        r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
    else:
        r("CONFIG SET maxmemory 1") if outage == "full" else r.server.kill()
    older = background(guard.get, "k", origin)
    origin.wait_for()
    newer = background(guard.get, "k", lambda: "new")
    wait_until(lambda: guard.stats["get"].degraded + guard.stats["get"].failed == 2)
    origin.release()
    assert outcomes([older, newer]) == ["old", "new"]


def take_lock(guard, pid):
    pid.value = os.getpid()
    with guard.lock("job", ttl=0.5, wait=PATIENCE) as lock:
        return lock.token


def test_a_lock_granted_to_a_paused_process_is_not_trusted_after_it_has_run_out(r, fleet):
    pid, first = shared.RawValue("i"), r("CGUARD.LOCK job 600")
    waiter = fleet(take_lock, pid, processes=1, callers=1)
    wait_for_waiters(r)
    freeze(pid.value)
    r("CGUARD.UNLOCK job", first)
    second = r("CGUARD.LOCK job 600 WAIT", PATIENCE)
    os.kill(pid.value, signal.SIGCONT)
    wait_for_waiters(r)
    r("CGUARD.UNLOCK job", second)
    assert waiter.results()[0] > second


STATES = {
    "cold": lambda r, key: None,
    "fresh": lambda r, key: r("CGUARD.SET", key, '"cached"', "EX", 600),
    "absent": lambda r, key: r("CGUARD.SETNULL", key),
    "stale": lambda r, key: r.store_stale(key, '"old"'),
    "busy": lambda r, key: r.lease(key),
    "stale-busy": lambda r, key: (r.store_stale(key, '"old"'), r.lease(key)),
    "failed": lambda r, key: r("CGUARD.FAIL", key, r.lease(key), "BACKOFF", 600),
}


def assert_agreement(guard, r):
    """Returns every answer, by state, option and gate."""
    r.store_filter("ids", "known")
    r("CGUARD.RATELIMIT spent 1 600")
    gates = {"open": ("known", 10**6), "filtered": ("other", 10**6), "spent": ("known", 1)}
    answers = {}
    for case in itertools.product(STATES, ["ahead", "never_stale", "stale_on_error"], gates):
        state, flag, gate = case
        item, limit = gates[gate]
        options = {flag: True, "filter": "ids", "budget": (gate, limit, 600), "stale": 600, "wait": 0}
        one, *many = keys = [f"{n}:{':'.join(case)}" for n in range(3)]
        for key in keys:
            STATES[state](r, key)
        answers[case] = guard.get(
            one, lambda: "new", item=item, fallback=lambda e: type(e).__name__, **options
        )
        batch = guard.get_many(
            many,
            lambda keys: dict.fromkeys(keys, "new"),
            item=lambda _, item=item: item,
            fallback=lambda e: type(e).__name__,
            **options,
        )
        assert batch == dict.fromkeys(many, answers[case]), case
    return answers


def test_get_and_get_many_agree_for_every_state_and_option_on_a_cluster_too(r, app, guard):
    answers = assert_agreement(guard, r)
    assert answers["fresh", "ahead", "filtered"] == "cached"
    assert set(answers.values()) == {"cached", "old", "new", None, "Busy", "Failed", "Shed"}
    with (
        Cluster(primaries=1, replicas=0) as cluster,
        app.guard(cluster) as clustered,
        contextlib.closing(Client(cluster.primaries[0])) as node,
    ):
        assert assert_agreement(clustered, node) == answers


def test_a_short_stall_costs_no_load_no_invalidation_and_no_rebuild(start, app):
    r = start()
    guard = app.guard(r.server, {"timeout": 4})
    r("SET k 1")
    ids = Origin([1], held=True)
    rebuild = background(guard.filter("ids").rebuild, ids)
    ids.wait_for()
    with frozen(r.server):
        calls = [background(guard.get, "k", never), background(guard.invalidate, "other"), rebuild]
        ids.release()
        time.sleep(0.5)
    assert outcomes(calls) == [1, None, 1]


def test_a_rebuild_outlasts_an_outage(start, app, caplog):
    r, ids = start(), Origin([1, 2], held=True)
    guard = app.guard(r.server, {"timeout": 0.4})
    wait_for_redis(guard)
    rebuild = background(guard.filter("ids").rebuild, ids)
    ids.wait_for()
    with frozen(r.server):
        ids.release()
        wait_until(lambda: "is down" in caplog.text)
    assert rebuild.result(PATIENCE) == 2


def test_closing_just_after_an_outage_delivers_what_was_queued(start, app):
    r = start()
    guard = app.guard(r.server, {"timeout": 2})
    r.store_filter("ids", "1")
    r("CONFIG SET min-replicas-to-write 1")
    with pytest.raises(NotDelivered):
        guard.created("user:2", filter="ids", item=2)
    r("CONFIG SET min-replicas-to-write 0")
    guard.close()
    assert r("CGUARD.BF.CHECK ids 2") == [1]


def test_an_invalidation_just_after_an_outage_is_delivered(start, app):
    r = start()
    guard = app.guard(r.server)
    r("SET k 1")
    r("CONFIG SET min-replicas-to-write 1")
    guard.get("opens-the-breaker", Origin())
    r("CONFIG SET min-replicas-to-write 0")
    guard.invalidate("k")
    assert r("EXISTS k") == 0
