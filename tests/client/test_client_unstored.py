"""A row that is never stored must not make its callers load one after another."""

import itertools
import threading

import pytest
from adapter import PATIENCE, background, outcomes
from cguard import SerializationError
from cguard._cache.policy import Isolation
from faults import wait_for_waiters

from harness import wait_until

TRIES_IN_TURN = 4


def stampede(r, guards, row, **options):
    """Each guard stands for a process. After a few loads, none returns until two are running together."""
    numbers, queued, together = itertools.count(1), threading.Event(), threading.Event()
    running = []

    def load():
        assert queued.wait(PATIENCE)
        if next(numbers) > TRIES_IN_TURN:
            running.append(1)
            if len(running) > 1:
                together.set()
            assert together.wait(PATIENCE / 3), "this load ran alone"
        return row

    calls = [background(guard.get, "k", load, **options) for guard in guards]
    wait_until(lambda: sum(guard.stats["get"].waits for guard in set(guards)) == len(guards) - 1)
    wait_for_waiters(r, max(1, len(set(guards)) - 1))
    queued.set()
    return outcomes(calls)


@pytest.fixture
def guards(r, app):
    return [app.guard(r.server) for _ in range(10)]


def test_a_row_whose_ttl_is_zero(r, guards):
    assert stampede(r, guards, "row", ttl=lambda _: 0, fallback=repr) == ["row"] * 10
    assert r.peek("k").value is None


def test_a_row_that_cannot_be_written(r, guards):
    assert {type(outcome) for outcome in stampede(r, guards, object())} == {SerializationError}


def test_a_row_that_the_server_refuses(start, app):
    r = start()
    r("ACL SETUSER default -cguard.set")
    assert stampede(r, [app.guard(r.server) for _ in range(10)], "row") == ["row"] * 10


@pytest.mark.parametrize("processes", [1, 10])
def test_a_row_from_a_transaction_in_which_the_loader_wrote(r, app, processes):
    class Writing(app.Guard):
        def _isolation(self, loaded=False):
            return Isolation.PRIVATE if loaded else Isolation.SHARED

    app.Guard = Writing
    guards = [app.guard(r.server) for _ in range(processes)] * (10 // processes)
    assert stampede(r, guards, "row") == ["row"] * 10
    assert r.peek("k").value is None
