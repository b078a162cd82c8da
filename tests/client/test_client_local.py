"""The in-process cache."""

import pickle
import threading

import pytest
from adapter import PATIENCE, Origin, background, never, outcomes
from faults import BRIEF, Proxy, gets

from harness import wait_until


def keep(guard, key, load=never, **options):
    """Reads until the value comes from the local cache."""

    def is_local():
        hits = guard.stats["get"].local_hits
        values.append(guard.get(key, load, **{"local": 600} | options))
        return guard.stats["get"].local_hits > hits

    values = []
    wait_until(is_local, what="a local hit")
    return values[-1]


def links(r):
    return [line.split()[0][3:] for line in r("CLIENT LIST").splitlines() if " flags=tB " in line]


def test_a_local_hit_sends_nothing(r, guard):
    # Stored before the link is up, so that no invalidation is on its way.
    r.pipeline(["CGUARD.SET k:1 1 EX 600", "CGUARD.SETNULL k:0"])
    get = guard.cached("k:{n}", local=600)(lambda n: never())
    wait_until(lambda: get(1) and get.stats.local_hits)
    assert keep(guard, "k:0", lambda: None) is None
    reads = gets(r)
    assert [get(1), get(0)] == [1, None]
    assert gets(r) == reads


def test_it_is_opt_in(r, guard):
    r("SET k 1")
    keep(guard, "k")
    reads = gets(r)
    guard.get("k", never)
    assert gets(r) == reads + 1


def test_never_stale_overrides_the_guards_default(r, app):
    guard = app.guard(r.server, local=600)
    r("SET k 1")
    keep(guard, "k")
    guard.get("k", never, never_stale=True)
    assert guard.stats["get"].local_hits == 1


@pytest.mark.parametrize(
    "change",
    [
        *("DEL k:1", "UNLINK k:1", "SET k:1 2", "PEXPIRE k:1 1", "RENAME k:1 other", "FLUSHALL", "FLUSHDB"),
        "SWAPDB 0 1",
        *("CGUARD.INVALIDATE k:1", "CGUARD.INVALIDATE k:1 SOFT", "CGUARD.INVALIDATE k:1 HOLD 600"),
        *("CGUARD.SET k:1 2 EX 600", "CGUARD.SETJ k:1 600 2"),
    ],
)
def test_any_clients_change_is_seen(r, guard, change):
    assert keep(guard, "k:1", lambda: 1, stale=600) == 1
    r(change)
    wait_until(lambda: guard.get("k:1", lambda: 2, local=600) == 2)


def test_its_own_invalidation_is_seen_at_once(r, app):
    with Proxy(r.server) as proxy, app.guard(proxy, {"timeout": 3}) as guard:
        keep(guard, "k", lambda: 1)
        proxy.mute_pushes = True
        guard.invalidate("k")
        assert guard.get("k", lambda: 2, local=600) == 2


@pytest.mark.parametrize(("ttl", "local"), [(600, 0.3), (0.5, 600)], ids=["local", "freshness"])
def test_age_is_bounded_without_any_invalidation(r, guard, ttl, local):
    keep(guard, "k", lambda: 1, ttl=ttl, local=local, stale=600, jitter=0, ahead=False)
    hits = guard.stats["get"].local_hits
    r.let_pass(min(ttl, local) * 1000)
    guard.get("k", lambda: 2, local=local)
    assert guard.stats["get"].local_hits == hits


def test_size_is_bounded_and_the_least_recently_used_goes(r, app):
    guard = app.guard(r.server, {"local_bytes": 35_000}, local=600)
    stats = guard.stats["get"]

    def is_local(key):
        hits = stats.local_hits
        guard.get(key, never)
        return stats.local_hits > hits

    for key, size in {"k:a": 10_000, "k:b": 10_000, "k:c": 10_000, "k:d": 10_000, "k:huge": 40_000}.items():
        r("SET", key, f'"{"x" * size}"')
    assert [is_local(f"k:{name}") for name in "abcad"] == [False, False, False, True, False]
    assert [is_local("k:huge"), is_local("k:huge")] == [False, False]
    assert [is_local(f"k:{name}") for name in "acdb"] == [True, True, True, False]


@pytest.mark.parametrize("options", [{}, {"serializer": pickle}], ids=["json", "pickle"])
def test_a_caller_who_mutates_a_result_changes_nothing(guard, options):
    keep(guard, "flat", lambda: {"a": 1}, **options).clear()
    keep(guard, "row", lambda: {"a": [1], "b": 2}, **options)["a"].clear()
    assert keep(guard, "row", **options) == {"a": [1], "b": 2}
    keep(guard, "deep", lambda: {"a": [[1]]}, **options)["a"][0].clear()
    assert (keep(guard, "flat", **options), keep(guard, "deep", **options)) == ({"a": 1}, {"a": [[1]]})


def test_a_dropped_link_empties_it_and_a_new_link_is_made(r, guard):
    keep(guard, "k", lambda: 1)
    (link,) = links(r)
    r.multi(("CLIENT KILL ID", link), "SET k 2")
    wait_until(lambda: guard.get("k", never, local=600) == 2)
    assert keep(guard, "k") == 2
    r("SET k 3")
    wait_until(lambda: guard.get("k", never, local=600) == 3)


def test_a_silent_link_empties_it(r, app):
    with Proxy(r.server) as proxy:
        guard = app.guard(proxy, BRIEF)
        keep(guard, "k", lambda: 1)
        proxy.mute_pushes = True
        r("SET k 2")
        wait_until(lambda: guard.get("k", lambda: 2, local=600) == 2)


def test_a_reply_that_an_invalidation_overtook_is_not_kept(r, app):
    r("MSET k:1 1 k:mark 1")
    with Proxy(r.server) as proxy, app.guard(proxy, local=600) as guard:
        keep(guard, "k:mark")
        reads = gets(r)
        proxy.replies_pass.clear()
        overtaken = background(guard.get, "k:1", never)
        wait_until(lambda: gets(r) > reads)
        r("SET k:1 2")
        r("SET k:mark 2")
        # Once the mark is asked of the server again, both invalidations have arrived.
        marker = background(wait_until, lambda: guard.get("k:mark", never) == 2)
        wait_until(lambda: gets(r) > reads + 1)
        proxy.replies_pass.set()
        assert outcomes([overtaken, marker]) == [1, True]
        assert guard.get("k:1", never) == 2


def test_a_refused_fill_is_not_kept(r, guard):
    origin = Origin("old", held=True)
    loading = background(guard.get, "k", origin, local=600)
    origin.wait_for()
    r("DEL k")
    origin.release()
    assert (loading.result(PATIENCE), guard.get("k", lambda: "new", local=600)) == ("old", "new")


def test_many_prefixes_share_one_link_and_none_is_missed(r, guard):
    keys = ["plain", "p:1", *(f"{n}:k" for n in range(70))]
    r.pipeline([("SET", key, 1) for key in keys])
    assert outcomes([background(keep, guard, key) for key in keys]) == [1] * 72
    wait_until(lambda: len(links(r)) == 1)
    r.pipeline([("SET", key, 2) for key in keys])
    wait_until(lambda: all(guard.get(key, never, local=600) == 2 for key in keys))


def test_readers_racing_a_writer_end_on_its_last_value(r, guard):
    done = threading.Event()
    r("SET k 0")

    def read():
        while not done.wait(0.0005):
            guard.get("k", never, local=600)

    readers = [background(read) for _ in range(4)]
    try:
        for version in range(1, 101):
            r("SET k", version)
            wait_until(lambda expected=version: guard.get("k", never, local=600) == expected)
    finally:
        done.set()
    assert outcomes(readers) == [None] * 4
    assert keep(guard, "k") == 100


def test_a_user_who_may_not_track_reads_from_redis(start, app, caplog):
    r = start()
    r("ACL SETUSER app on >secret ~* +@all -client|tracking")
    guard = app.guard(f"redis://app:secret@127.0.0.1:{r.server.port}", local=600)
    for value in range(3):
        r("SET k", value)
        assert guard.get("k", never) == value
    assert "no local caching" in caplog.text
