"""Permits bound the loads in flight over all processes. And `inspect`."""

import time

import pytest
from adapter import PATIENCE, Origin, background, never, outcomes
from cguard import Shed
from faults import calls, wait_for_waiters
from fleet import increment, shared
from support.client import left_of

from harness import Cluster, wait_until

ONE = {"permits": ("db", 1)}


def read_own_key(guard, number, running, most):
    def load():
        with most.get_lock():
            most.value = max(most.value, increment(running))
        time.sleep(0.02)
        with running.get_lock():
            running.value -= 1
        return "row"

    return guard.get(f"k:{increment(number)}", load, permits=("db", 5), lease=60, wait=2 * PATIENCE)


def test_everyone_is_served_and_no_more_loads_run_than_there_are_permits(r, fleet):
    number, running, most = (shared.Value("i") for _ in range(3))
    assert fleet(read_own_key, number, running, most).results() == ["row"] * 100
    assert (1 < most.value <= 5, r("EXISTS db")) == (True, 0)


def test_a_process_waits_on_one_connection_and_its_callers_go_in_order(r, guard):
    token, origin, callers = r("CGUARD.ACQUIRE db 1 600"), Origin(lambda n: n), []
    get = guard.cached("k:{n}", lease=60, **ONE)(lambda n: origin(n))
    guard.health()
    (engine,) = guard._engines.values()
    for n in range(10):
        callers.append(background(get, n))
        wait_until(lambda n=n: len(engine.loader._turns._lines.get(b"db", ())) == n + 1)
    wait_for_waiters(r, 1)
    r("CGUARD.UNLOCK db", token)
    assert (outcomes(callers), origin.calls) == (list(range(10)), [(n,) for n in range(10)])


def test_a_batch_takes_one_and_a_hit_takes_none(r, guard):
    before = calls(r, "cguard.acquire")
    assert guard.get_many(["a", "b"], lambda keys: dict.fromkeys(keys, 1), **ONE) == {"a": 1, "b": 1}
    assert (guard.get("a", never, **ONE), calls(r, "cguard.acquire")) == (1, before + 1)


def test_a_caller_who_gets_none_in_time_is_served_stale_or_shed(r, guard):
    r("CGUARD.ACQUIRE db 1 600")
    r.store_stale("stale", '"old"')
    options = {"stale": 600, "lease": 600, **ONE}
    assert guard.get("stale", never, **options) == "old", "a refresh does not queue"
    assert guard.get("stale", never, wait=0.05, stale_on_error=True, **options) == "old"
    for patience in ({"wait": 0}, {"wait": 0.05}, {"max_load": 0.05}):
        with pytest.raises(Shed):
            guard.get("cold", never, **options, **patience)
    assert (bool(r.get("stale").token), r.get("cold").verdict) == (True, "miss")


def test_what_a_loader_reads_needs_no_permit_and_waits_for_nobody_in_the_queue(r, guard):
    page = Origin(lambda: [guard.get(key, Origin(), **ONE) for key in ("cold", "queued")], held=True)
    outer = background(guard.get, "page", page, lease=60, **ONE)
    page.wait_for()
    queued = background(guard.get, "queued", Origin(), lease=60, **ONE)
    wait_for_waiters(r)
    page.release()
    assert outcomes([outer, queued]) == [["row", "row"], "row"]


def test_a_failed_load_gives_its_permit_back(r, guard):
    with pytest.raises(KeyError):
        guard.get("k", Origin(KeyError()), lease=600, **ONE)
    assert r("EXISTS db") == 0


def test_a_slow_load_keeps_its_permit_even_past_max_load(r, guard):
    origin = Origin(held=True)
    loading = background(guard.get, "k", origin, lease=1, max_load=0.01, **ONE)
    origin.wait_for()
    assert r("CGUARD.ACQUIRE db 1 WAIT 1.3") == 0
    origin.release()
    assert loading.result(PATIENCE) == "row"


def hang(guard, loads):
    return guard.get("theirs", lambda: increment(loads) and time.sleep(PATIENCE), lease=0.5, **ONE)


def test_a_killed_holders_permit_runs_out(guard, fleet):
    loads = shared.Value("i")
    doomed = fleet(hang, loads, processes=1, callers=1)
    wait_until(lambda: loads.value)
    doomed.kill()
    assert guard.get("k", Origin(), **ONE) == "row"


def test_in_an_outage_each_process_keeps_to_the_limit(start, app):
    r, origin = start(), Origin(held=True)
    guard = app.guard(r.server, permits=("db", 2))
    r.server.kill()
    callers = [background(guard.get, f"k:{n}", origin) for n in range(10)]
    wait_until(lambda: guard.stats["get"].degraded == 10 and origin.loads == 2)
    origin.release()
    assert (outcomes(callers), origin.most_running) == (["row"] * 10, 2)


def test_inspect_explains_a_key_without_reading_it(r, guard):
    guard.get("k", Origin(), ttl=100, jitter=0, tags=["a", "b"])
    with r.counting() as moved:
        entry = guard.inspect("k")
    assert (entry["kind"], entry["state"], entry["size"]) == ("entry", "fresh", 5)
    assert (entry["fresh_ms"], sorted(entry["tags"]), "hit" in moved) == (left_of(100), ["a", "b"], False)
    assert guard.inspect("nothing")["kind"] == "none"


def test_permits_need_no_hash_tags_on_a_cluster(app):
    with Cluster(primaries=2) as cluster, app.guard(cluster, permits=("db", 2), lease=60) as guard:
        origin = Origin(held=True)
        callers = [background(guard.get, f"k:{n}", origin) for n in range(10)]
        wait_until(lambda: guard.inspect("db")["waiters"] == 1 and origin.loads == 2)
        origin.release()
        assert (outcomes(callers), origin.most_running) == (["row"] * 10, 2)
