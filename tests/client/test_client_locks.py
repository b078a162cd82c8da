"""Locks and their watchdog."""

import contextvars
import threading
import time

import pytest
from adapter import PATIENCE, background
from cguard import LockLost, LockNotAcquired
from faults import BRIEF, frozen, wait_for_redis, wait_for_waiters

from harness import wait_until


def test_a_lock_is_held_for_its_block(r, guard):
    with guard.lock("job") as lock:
        lock.check()
        assert (r("GET job"), lock.lost) == (str(lock.token), False)
    assert (r("EXISTS job"), lock.token) == (0, 0)
    with pytest.raises(LockLost):
        lock.check()


def test_an_exception_releases_it(r, guard):
    with pytest.raises(KeyError), guard.lock("job"):
        raise KeyError
    assert r("EXISTS job") == 0


@pytest.mark.parametrize("wait", [0, 0.05])
def test_a_lock_that_is_not_free_in_time(r, guard, wait):
    r("SET job theirs NX PX 600000")
    with pytest.raises(LockNotAcquired), guard.lock("job", wait=wait):
        pass
    assert r("GET job") == "theirs"


def test_a_waiter_gets_it_on_release(r, guard):
    def take():
        with guard.lock("job", wait=PATIENCE) as lock:
            return lock.token

    with guard.lock("job") as lock:
        first, waiter = lock.token, background(take)
        wait_for_waiters(r)
    assert waiter.result(PATIENCE) > first


def test_it_is_not_re_entrant(guard):
    with guard.lock("job") as lock, pytest.raises(RuntimeError, match="in use"), lock:
        pass


def test_a_short_lock_is_renewed_beside_a_long_one(r, guard):
    with guard.lock("long", ttl=600), guard.lock("short", ttl=1) as lock:
        r.let_pass(1500)
        assert (r("GET short"), lock.lost) == (str(lock.token), False)


def test_the_holder_is_told_when_it_is_taken_away(r, guard):
    told = threading.Event()
    with pytest.raises(LockLost, match="was lost"), guard.lock("job", ttl=1, on_lost=told.set) as lock:
        r("SET job theirs")
        assert (told.wait(PATIENCE), lock.lost) == (True, True)
        with pytest.raises(LockLost, match="not held"):
            lock.check()
    assert r("GET job") == "theirs"


def test_a_loss_that_only_the_release_finds_is_raised_unless_something_else_is(r, guard):
    with pytest.raises(LockLost), guard.lock("job", ttl=600):
        r("DEL job")
    with pytest.raises(KeyError), guard.lock("job", ttl=600):
        r("DEL job")
        raise KeyError


def test_renewal_has_an_end(r, guard):
    told = threading.Event()
    with pytest.raises(LockLost), guard.lock("job", ttl=0.3, max_hold=0.5, on_lost=told.set):
        assert told.wait(PATIENCE)
        wait_until(lambda: not r("EXISTS job"))


def test_the_watchdog_does_not_spin_when_a_renewal_falls_on_the_limit(guard):
    told, used = threading.Event(), time.process_time()
    with pytest.raises(LockLost), guard.lock("job", ttl=1.5, max_hold=0.5001, on_lost=told.set):
        assert told.wait(PATIENCE)
    assert time.process_time() - used < 0.3, "spinning would take a second"


def test_the_holder_is_told_during_an_outage(start, app):
    r, told = start(), threading.Event()
    guard = app.guard(r.server, BRIEF)
    wait_for_redis(guard)
    with pytest.raises(LockLost), guard.lock("job", ttl=0.5, on_lost=told.set), frozen(r.server):
        assert told.wait(PATIENCE)


def test_a_lock_outlives_a_dropped_connection(start, app):
    r = start()
    with app.guard(r.server) as guard, guard.lock("job", ttl=1.5) as lock:
        r("CLIENT KILL TYPE normal")
        r.let_pass(1600)
        assert r("GET job") == str(lock.token)


def test_on_lost_runs_in_its_holders_context(r, guard):
    tenant, seen = contextvars.ContextVar("tenant"), []
    tenant.set("first")
    with guard.lock("starts-the-watchdog", ttl=600):
        tenant.set("second")
        with pytest.raises(LockLost), guard.lock("job", ttl=3, on_lost=lambda: seen.append(tenant.get())):
            r("DEL job")
            wait_until(lambda: seen)
    assert seen == ["second"]
