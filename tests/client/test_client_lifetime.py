"""Closing, and fork."""

import asyncio
import os
import subprocess
import sys
import threading

import cguard
import pytest
from adapter import PATIENCE, Origin, background, never

from harness import Cluster, wait_until

PATIENT = cguard.Settings(timeout=30)


def test_closing_leaves_no_thread_or_connection_and_a_later_call_starts_afresh(r, app):
    threads = set(threading.enumerate())
    guard = app.guard(f"{r.server.url}?client_name=closing", local=600)
    keeper = guard.filter("ids").keep(lambda: [1], check=0.05)
    guard.get("k", Origin(), lease=600)
    wait_until(lambda: keeper.rebuilds)
    guard.close()
    wait_until(lambda: "name=closing" not in r("CLIENT LIST"))
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert guard.get("k", never) == "row"


def use_across_fork(guard, flavour):
    """The child reads while the parent holds a lock, a local value and idle connections."""
    lock = guard.lock("job", ttl=600).__enter__()
    wait_until(lambda: guard.get("k", never, local=600) and guard.stats["get"].local_hits)
    if (child := os.fork()) == 0:
        status = 1
        try:
            raw = getattr(guard, "raw", guard)
            finish = asyncio.run if flavour == "asyncio" else lambda value: value
            hits = raw.stats["get"].local_hits
            finish(raw.get("k", never, local=600))
            assert raw.stats["get"].local_hits == hits, "it has no invalidation link of its own yet"
            assert [finish(raw.get(f"child:{n}", lambda n=n: n)) for n in range(20)] == list(range(20))
            assert lock.lost
            inherited = getattr(lock, "raw", lock)
            finish(inherited.__aexit__(None) if flavour == "asyncio" else inherited.__exit__(None))
            finish(raw.close())
            status = 0
        finally:
            os._exit(status)
    values = [guard.get(f"parent:{n}", lambda n=n: -n) for n in range(20)]
    status = os.waitpid(child, 0)[1]
    lock.__exit__(None)
    guard.get("k", never, local=600)
    stats = guard.stats["get"]
    return status, values == [-n for n in range(20)], stats.degraded, stats.local_hits


def test_a_forked_child_has_its_own_connections_and_leaves_the_parents_alone(r, app, fleet):
    r("SET k 1")
    assert fleet(use_across_fork, app.name, processes=1, callers=1).results() == [(0, True, 0, 2)]


def test_closing_lets_refreshes_finish(r, app):
    keys, origin = [f"k:{n}" for n in range(10)], Origin(held=True)
    guard = app.guard(r.server, {"close_wait": PATIENCE}, lease=600, background=True)
    for key in keys:
        r.store_stale(key, '"old"')
        assert guard.get(key, origin) == "old"
    closing = background(guard.close)
    wait_until(lambda: not getattr(guard, "raw", guard)._engines)
    origin.release()
    closing.result(PATIENCE)
    assert {r.peek(key).value for key in keys} == {'"row"'}


def test_a_script_that_never_closes_finishes_its_refresh(r):
    r.store_stale("k", '"old"')
    script = f"""
import atexit, threading, cguard
ending = threading.Event()
atexit.register(ending.set)
guard = cguard.Guard.from_url({r.server.url!r}, cguard.Settings(timeout=30, close_wait=30))
print(guard.get("k", lambda: ending.wait() and "new", ttl=600, background=True))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "old\n"
    assert r.peek("k").value == '"new"'


def forbid_threads(monkeypatch):
    """As at the system's limit, and as Python 3.12 does once it has begun to exit."""

    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)


def test_a_guard_works_where_no_thread_can_be_started(r, monkeypatch):
    forbid_threads(monkeypatch)
    with cguard.Guard.from_url(r.server.url, PATIENT, ttl=600, lease=600, local=600) as guard:
        assert guard.get("k", Origin(), tags="t") == guard.get("k", never) == "row"
        r("SET k 2")
        assert guard.get("k", never) == 2  # Nothing would listen for invalidations, so nothing is kept.
        guard.invalidate("k")
        with pytest.raises(ZeroDivisionError):
            guard.get("k", lambda: 1 / 0)
        with pytest.raises(RuntimeError, match="no thread"):
            guard.warm(["a"], never)


def test_so_does_one_on_a_cluster(monkeypatch):
    keys = [f"k:{n}" for n in range(20)]
    with Cluster() as cluster, cguard.Guard.from_url(cluster.url, PATIENT, ttl=600, lease=600) as guard:
        forbid_threads(monkeypatch)
        for row in ("old", "new"):
            rows = dict.fromkeys(keys, row)
            assert (
                guard.get_many(keys, lambda _, rows=rows: rows, tags="t")
                == guard.get_many(keys, never)
                == rows
            )
            guard.invalidate_tags("t")
        monkeypatch.undo()


def test_an_invalidation_is_replayed_where_no_thread_can_be_started(start, monkeypatch):
    server = start().server
    guard = cguard.Guard.from_url(server.url, ttl=600)
    server.client().set("k", 1)
    server.client().save()
    wait_until(lambda: guard.get("k", Origin()) == 1)
    server.kill()
    with pytest.raises(cguard.NotDelivered):
        guard.invalidate("k")
    forbid_threads(monkeypatch)
    server.restart()
    with guard:
        wait_until(lambda: not server.client().exists("k"), what="the replay")
