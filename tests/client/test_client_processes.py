"""The incidents that take several processes: 4 of 25 callers each, unless a test says otherwise."""

import itertools
import os
import signal
import time

import pytest
from adapter import PATIENCE, background, never
from cguard import Failed, LockLost, Shed
from faults import calls, freeze, wait_for_waiters
from fleet import increment, shared

from harness import wait_until


def read(guard, loads, go, options):
    """The load reads the number of its call, and returns it when told to."""

    def load():
        number = increment(loads)
        assert go.wait(PATIENCE)
        if options.get("backoff"):
            raise OSError("the database is down")
        return number

    return guard.get("k", load, **{"lease": 60, "wait": PATIENCE} | options)


@pytest.fixture
def loads():
    return shared.Value("i")


@pytest.fixture
def go():
    return shared.Event()


def test_a_cold_key_is_loaded_once_and_the_fill_answers_everyone(r, fleet, loads, go):
    callers = fleet(read, loads, go, {})
    wait_for_waiters(r, 4)
    go.set()
    assert callers.results() == [1] * 100
    assert loads.value == 1


def test_a_broken_origin_is_tried_once_and_everyone_is_answered(r, fleet, loads, go):
    callers = fleet(read, loads, go, {"backoff": 600})
    wait_for_waiters(r, 4)
    go.set()
    kinds = [type(result) for result in callers.results()]
    assert (kinds.count(OSError), kinds.count(Failed), loads.value) == (1, 99, 1)


def test_a_fill_after_a_plain_delete_is_refused_and_joined_by_nobody(r, fleet, loads, go):
    old = fleet(read, loads, go, {}, processes=1, callers=1)
    wait_until(lambda: loads.value == 1)
    r("DEL k")
    new = fleet(read, loads, go, {})
    wait_for_waiters(r, 4)
    go.set()
    assert (old.results(), new.results()) == ([1], [2] * 100)
    assert r.peek("k").value == "2"


def test_one_waiter_takes_over_from_a_killed_loader(r, fleet, loads, go):
    stuck = shared.Event()
    doomed = fleet(read, loads, stuck, {"lease": 2}, processes=1, callers=1)
    wait_until(lambda: loads.value == 1)
    go.set()
    callers = fleet(read, loads, go, {})
    wait_for_waiters(r, 4)
    doomed.kill()
    assert callers.results() == [2] * 100
    assert loads.value == 2


def test_a_load_slower_than_its_lease_runs_once(r, fleet, loads, go):
    callers = fleet(read, loads, go, {"lease": 1})
    wait_for_waiters(r, 4)
    r.let_pass(2500)
    go.set()
    assert callers.results() == [1] * 100
    assert loads.value == 1


def test_a_hung_load_is_replaced_when_its_renewal_ends(r, fleet, loads, go):
    stuck = shared.Event()
    fleet(read, loads, stuck, {"lease": 0.5, "max_load": 1}, processes=1, callers=1)
    wait_until(lambda: loads.value == 1)
    go.set()
    assert fleet(read, loads, go, {}).results() == [2] * 100


def test_a_stale_key_is_refreshed_once_while_everyone_is_served(r, fleet, loads, go):
    r.store_stale("k", "0")
    before = r.stats()["stale"]
    callers = fleet(read, loads, go, {"stale": 600, "background": False})
    wait_until(lambda: loads.value == 1 and r.stats()["stale"] - before >= 100)
    go.set()
    assert sorted(callers.results()) == [0] * 99 + [1]


def read_absence(guard, loads):
    return guard.get("k", lambda: increment(loads) and None, lease=60, absence_ttl=30)


def test_a_missing_row_is_asked_for_once(r, fleet, loads):
    assert fleet(read_absence, loads).results() == [None] * 100
    assert loads.value == 1
    assert 0 < r.peek("k").ms <= 33_000


def read_versions(guard, version):
    """Rows as (least acceptable, got), each from a load of 50 ms."""

    def load():
        row = version.value
        time.sleep(0.05)
        return row

    return [(version.value - 1, guard.get("k", load, wait=PATIENCE)) for _ in range(3)]


def test_a_key_that_is_invalidated_faster_than_it_loads_keeps_answering(r, fleet):
    version = shared.Value("i", 1)
    answers = background(fleet(read_versions, version).results)
    with r.counting() as moved:
        while not answers.done():
            increment(version)
            r("CGUARD.INVALIDATE k")
            time.sleep(0.01)
    # The newest version may not have been invalidated yet; the one before it has.
    assert [pair for caller in answers.result() for pair in caller if pair[1] < pair[0]] == []
    assert moved["fills_refused"] > 0


def read_batch(guard, loaded):
    def load(keys):
        for _ in keys:
            increment(loaded)
        return {key: key for key in keys}

    keys = [f"k:{n}" for n in range(20)]
    return guard.get_many(keys, load, lease=60, wait=PATIENCE) == {key: key for key in keys}


def test_batches_load_each_missing_key_once(r, fleet, loads):
    r.pipeline([("SET", f"k:{n}", f'"k:{n}"') for n in range(5)])
    assert fleet(read_batch, loads).results() == [True] * 100
    assert loads.value == 15


def read_own_key(guard, number):
    return guard.get(f"k:{increment(number)}", lambda: "row", budget=("db", 7, 600))


def test_a_budget_holds_over_all_processes(r, fleet, loads):
    results = fleet(read_own_key, loads).results()
    assert results.count("row") == 7
    assert sum(isinstance(result, Shed) for result in results) == 93


def ask_limiter(guard):
    return bool(guard.rate_limit("api", 20, 600))


def test_a_rate_limit_holds_over_all_processes(fleet):
    assert fleet(ask_limiter).results().count(True) == 20


def take_turn(guard, total):
    with guard.lock("job", wait=PATIENCE) as lock:
        seen = total.value
        time.sleep(0.001)
        total.value = seen + 1
        return seen, lock.token


def test_a_lock_has_one_holder_at_a_time_and_its_tokens_grow(fleet, loads):
    turns = sorted(fleet(take_turn, loads).results())
    assert [seen for seen, _ in turns] == list(range(100))
    assert all(earlier[1] < later[1] for earlier, later in itertools.pairwise(turns))


def hold(guard, pid, go):
    with guard.lock("job", ttl=0.5):
        pid.value = os.getpid()
        while not go.value:
            time.sleep(0.01)


def test_a_stopped_holder_loses_its_lock_and_is_told(guard, fleet):
    pid, go = shared.RawValue("i"), shared.RawValue("i")
    holder = fleet(hold, pid, go, processes=1, callers=1)
    freeze(wait_until(lambda: pid.value))
    with guard.lock("job", wait=PATIENCE):
        go.value = 1
        os.kill(pid.value, signal.SIGCONT)
        assert [type(result) for result in holder.results()] == [LockLost]


def keep(guard, reads, done):
    keeper = guard.filter("ids").keep(lambda: increment(reads) and range(100), check=0.02)
    assert done.wait(PATIENCE)
    return keeper.rebuilds


def test_keepers_take_turns(r, guard, fleet, loads, go):
    def all_have_looked_again():
        wait_until(lambda: (info := guard.filter("ids").info()) and info.gating)
        looks = calls(r, "get")
        wait_until(lambda: calls(r, "get") >= looks + 20)

    keepers = fleet(keep, loads, go, callers=1)
    all_have_looked_again()
    assert loads.value == 1
    r("DEL ids")
    all_have_looked_again()
    go.set()
    assert (loads.value, sum(keepers.results())) == (2, 2)
    assert guard.get("k", never, filter="ids", item=100) is None
