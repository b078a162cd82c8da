"""Durations, the prefix, the passthrough guard, and the hooks that a framework's guard uses."""

import gc
import math
import weakref
from datetime import timedelta

import cguard
import pytest
from adapter import PATIENCE, Origin, never
from cguard._cache.policy import Isolation
from faults import gets
from support.client import left_of

from harness import wait_until

MINUTE = timedelta(minutes=1)


def test_any_duration_may_be_a_timedelta(r, app):
    guard = app.guard(r.server, {"timeout": MINUTE, "close_wait": MINUTE}, jitter=0)
    durations = dict.fromkeys(["ttl", "stale", "absence_ttl", "wait", "lease", "max_load", "backoff"], MINUTE)
    assert guard.get("k", Origin(), local=MINUTE, budget=("db", 1, MINUTE), **durations) == "row"
    assert (r.peek("k").ms, r("PTTL k")) == (left_of(60), left_of(120))
    guard.invalidate("k", hold=MINUTE)
    with guard.lock("job", ttl=MINUTE, wait=MINUTE, max_hold=MINUTE):
        assert (r("PTTL job"), r("PTTL k")) == (left_of(60), left_of(60))
    assert guard.rate_limit("api", 1, MINUTE)
    keeper = guard.filter("ids").keep(lambda: [1], every=MINUTE, check=MINUTE)
    wait_until(lambda: keeper.rebuilds)
    assert (r("PTTL ids:rebuilt"), cguard.Settings(timeout=MINUTE).timeout) == (left_of(60), 60)


def test_the_ttl_may_depend_on_the_value(r, guard):
    token = guard.cached("token:{n}", ttl=lambda n: timedelta(seconds=n), jitter=0, lease=600)(lambda n: n)
    assert [token(100), token(0), token(-5), token(None)] == [100, 0, -5, None]
    assert (r.peek("token:100").ms, r.peek("token:%none").verdict) == (left_of(100), "negative")
    assert [r.get(f"token:{n}").verdict for n in (0, -5)] == ["miss"] * 2, "expired already, so not stored"
    guard.get_many(["a", "b"], lambda _: {"a": 200, "b": 300}, ttl=int, jitter=0)
    assert (r.peek("a").ms, r.peek("b").ms) == (left_of(200), left_of(300))
    for result in ("soon", math.nan):
        with pytest.raises((TypeError, ValueError), match="the result of ttl"):
            guard.get("bad", Origin(result and 1), ttl=lambda _, result=result: result, lease=600, wait=0)


def test_a_prefix_goes_before_every_name_and_is_never_shown(r, app):
    guard = app.guard(r.server, prefix="shop:", budget=("budget", 9, 600), permits=("db", 9))
    guard.filter("ids").rebuild([1], error_rate=1e-9)
    user = guard.cached("user:{n}", filter="ids", tags="users")(lambda n: r("EXISTS shop:db"))
    assert (user(1), user(2), user.key(1)) == (1, None, "user:1")
    user.created(2)
    guard.created("user:3", filter="ids", item=3)
    assert guard.get("a", Origin()) == guard.get_many([b"a"], never)[b"a"] == "row"
    assert guard.warm(["b"], Origin(KeyError())).failed.keys() == {"b"}
    guard.rate_limit("api", 1, 600)
    with guard.lock("job"):
        assert sorted(r("KEYS *")) == [
            f"shop:{n}" for n in ["a", "api", "b", "budget", "ids", "job", "user:1"]
        ]
    assert (r("CGUARD.BF.CHECK shop:ids 2 3"), "users" in guard.inspect("user:1")["tags"]) == ([1, 1], True)
    r("CGUARD.TAG.INVALIDATE 1 users")
    assert r.peek("shop:user:1").verdict == "hit"
    guard.invalidate_tags("users")
    guard.invalidate("a")
    assert [r.peek(key).verdict for key in ("shop:user:1", "shop:a")] == ["miss"] * 2
    r.lease("shop:a")
    assert guard.get("a", never, wait=0, fallback=lambda refusal: refusal.key) == "a"


def test_a_passthrough_guard_loads_every_read_and_accepts_every_other_call(app, monkeypatch):
    monkeypatch.setattr("cguard._cache.engine.Router", never)
    origin = Origin((1, 2))
    with app.blocking(app.Guard.passthrough(local=600, permits=("db", 1))) as guard:
        pair = guard.cached("pair:{n}", filter="ids", tags="pairs", budget=("b", 1, 600))(lambda n: origin(n))
        assert ([pair(1), pair(1), guard.get("k", origin)], origin.loads) == ([[1, 2]] * 3, 3)
        assert guard.get_many(["a", "b"], lambda _: {"a": 1}) == {"a": 1, "b": None}
        assert (pair.warm([1]).ready, guard.warm(["k"], origin).ready, origin.loads) == (1, 1, 5)
        pair.invalidate(1)
        pair.created(1)
        pair.invalidate_all()
        guard.invalidate("a", "b")
        guard.invalidate_tags("pairs")
        with guard.lock("job") as first, guard.lock("other") as second:
            assert (0 < first.token < second.token, first.lost) == (True, False)
        ids = guard.filter("ids")
        ids.add(1)
        ids.keep(never).stop()
        assert (ids.rebuild([1, 2]), ids.info(), bool(guard.rate_limit("api", 1, 1))) == (2, None, True)
        assert (guard.hot_keys(), guard.health(), guard.inspect("k")) == ([], {}, {"kind": "none"})


class Transactional(cguard.Guard):
    isolation, waits = Isolation.SHARED, True

    def _isolation(self, loaded=False):
        return self.isolation

    def _may_wait(self):
        return self.waits


@pytest.fixture
def hooked(r):
    with Transactional.from_url(r.server.url, cguard.Settings(timeout=PATIENCE), ttl=600) as guard:
        yield guard


def test_a_caller_with_uncommitted_writes_neither_reads_nor_fills(r, hooked):
    r("SET k 1")
    wait_until(lambda: hooked.get("k", never, local=600) and hooked.stats["get"].local_hits)
    hooked.isolation, reads = Isolation.PRIVATE, gets(r)
    assert [hooked.get("k", Origin(2), local=local) for local in (0, 600)] == [2, 2]
    assert hooked.get_many(["k", "cold"], lambda _: {"k": 2}) == {"k": 2, "cold": None}
    assert (r("KEYS *"), r("GET k"), gets(r)) == (["k"], "1", reads)


def test_a_caller_in_an_old_snapshot_takes_hits_and_fills_nothing(r, hooked):
    r("SET k 1")
    hooked.isolation = Isolation.SNAPSHOT
    assert hooked.get_many(["k", "cold"], lambda keys: dict.fromkeys(keys, 2)) == {"k": 1, "cold": 2}
    assert (hooked.get("k", never), r("KEYS *")) == (1, ["k"])


def test_a_loader_that_writes_keeps_its_row_to_itself(r, hooked):
    assert hooked.get("k", lambda: setattr(hooked, "isolation", Isolation.PRIVATE) or 1, lease=600) == 1
    assert r.get("k").verdict == "miss"


def test_a_caller_who_may_not_wait_loads_for_itself(r, hooked):
    r.lease("k")
    r("CGUARD.ACQUIRE db 1 600")
    hooked.waits = False
    assert (hooked.get("k", Origin()), hooked.get("other", Origin(), permits=("db", 1))) == ("row", "row")


def test_each_call_has_its_own_functions_and_the_guard_keeps_none(r, guard):
    functions = weakref.WeakSet()

    def options(n):
        functions.add(ttl := lambda _: 1000 * n)
        return {"ttl": ttl, "jitter": 0, "wait": 0, "fallback": lambda _: -n}

    r.lease("busy")
    for n in (1, 2):
        assert guard.get("busy", Origin(), **options(n)) == -n
        guard.get(f"get:{n}", Origin(), **options(n))
        guard.get_many([f"many:{n}"], lambda keys: dict.fromkeys(keys, 1), **options(n))
        guard.warm([f"warm:{n}"], Origin(), **options(n))
        assert {round(r("TTL", f"{name}:{n}") / 1000) for name in ("get", "many", "warm")} == {n}
    guard.close()
    wait_until(lambda: (gc.collect(), not functions)[1])
