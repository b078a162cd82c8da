"""Tags, on one server and on a cluster."""

import pytest
import redis
from adapter import Origin, background, never, outcomes
from cguard import NotDelivered
from faults import BRIEF, Proxy, frozen, gets, wait_for_redis
from support.client import left_of

from harness import Cluster, wait_until


def verdicts(r, *keys):
    return [r.peek(key).verdict for key in keys]


def test_tags_come_from_templates_and_from_the_value(r, guard):
    tags = ["cat:{cat}", lambda rows: [f"product:{n}" for n in rows]]
    page = guard.cached("page:{cat}:{n}", tags=tags)(lambda cat, n: [n] if n else None)
    keys = ["page:a:0", "page:a:1", "page:b:1", "page:b:2"]
    assert [page("a", 0), page("a", 1), page("b", 1), page("b", 2)] == [None, [1], [1], [2]]
    guard.invalidate_tags("product:2", "unused")
    assert verdicts(r, *keys) == ["negative", "hit", "hit", "miss"]
    guard.invalidate_tags("cat:a")
    assert verdicts(r, *keys) == ["miss", "miss", "hit", "miss"]


def test_get_get_many_and_warm_take_tags_as_they_are(r, guard):
    guard.get("a", Origin(), tags="{t}")
    guard.get_many(["b", "c"], lambda _: {"b": "{t}", "c": "other"}, tags=lambda value: value)
    guard.warm(["d"], Origin(), tags=(tag for tag in [b"{t}"]))
    guard.invalidate_tags("{t}")
    guard.invalidate_tags()
    assert verdicts(r, *"abcd") == ["miss", "miss", "hit", "miss"]


def test_a_function_drops_all_its_own_entries(r, guard):
    user = guard.cached("user:{n}")(lambda n: n or None)
    other = guard.cached("user:{n}:orders")(lambda n: n)
    assert [user(0), user(1), other(1)] == [None, 1, 1]
    user.invalidate_all()
    assert verdicts(r, "user:0", "user:1", "user:1:orders") == ["miss", "miss", "hit"]


def test_several_keys_are_invalidated_at_once(r, guard):
    r("MSET a 1 b 1 c 1")
    guard.invalidate("a", b"b")
    guard.invalidate(*[])
    assert r("KEYS *") == ["c"]


def test_a_tags_invalidation_can_be_soft_or_held(r, guard):
    guard.get("k", Origin(), stale=600, tags="soft")
    guard.invalidate_tags("soft", soft=True)
    guard.invalidate_tags("held", hold=100)
    guard.get("new", Origin(), tags="held")
    assert (r.peek("k").verdict, r.peek("new").ms) == ("stale", left_of(100))


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([7], "must be str or bytes"),
        ("t" * 1025, "longer than 1024"),
        ([*map(str, range(1025))], "1024 tags"),
    ],
    ids=["number", "long", "many"],
)
def test_bad_tags_are_a_clear_error_that_stores_nothing(r, guard, tags, message):
    with pytest.raises((TypeError, ValueError), match=message):
        guard.get("k", Origin(), tags=tags, lease=600)
    assert r.get("k").verdict == "miss"


def test_none_is_no_tag(guard):
    assert guard.get("a", Origin(), tags=None) == "row"
    assert guard.get("b", Origin(), tags=[lambda _: None, lambda _: [None, "t"]]) == "row"
    assert (guard.inspect("a").get("tags", []), guard.inspect("b")["tags"]) == ([], ["t"])


def test_a_tag_template_must_name_the_functions_parameters(guard):
    with pytest.raises(ValueError, match=r"names \['cat'\]"):
        guard.cached("k:{n}", tags="cat:{cat}")(lambda n: n)


def test_a_user_who_may_not_invalidate_a_tag_is_told(start, app):
    r = start()
    r("ACL SETUSER app on >secret ~app:* +@all")
    with pytest.raises(redis.exceptions.NoPermissionError):
        app.guard(f"redis://app:secret@127.0.0.1:{r.server.port}").invalidate_tags("theirs")


def test_a_load_that_began_before_the_invalidation_is_not_stored(r, guard):
    origin = Origin("old", held=True)
    loading = background(guard.get, "k", origin, tags="t", lease=60)
    origin.wait_for()
    guard.invalidate_tags("t")
    later = background(guard.get, "k", lambda: "new", tags="t", lease=60)
    wait_until(lambda: guard.stats["get"].waits)
    origin.release()
    assert (outcomes([loading, later]), guard.get("k", never)) == (["old", "new"], "new")


def keep(guard, key):
    """Reads until the value comes from the local cache."""
    stats = guard.stats["get"]
    hits = stats.local_hits
    wait_until(lambda: guard.get(key, never, local=600) and stats.local_hits > hits)


def test_the_local_cache_hears_of_tags_that_the_reader_does_not_know(r, guard):
    r("CGUARD.SET k:2 1 EX 600 TAGS 1 other")
    for tag in ("first", "second"):
        r("CGUARD.SET k:1 1 EX 600 TAGS 1", tag)
        keep(guard, "k:1")
        keep(guard, "k:2")
        r("CGUARD.TAG.INVALIDATE 1", tag)
        wait_until(lambda: guard.get("k:1", lambda: 2, local=600) == 2)
    reads = gets(r)
    assert (guard.get("k:2", never, local=600), gets(r)) == (1, reads)


def test_its_own_invalidation_reaches_the_local_cache_at_once(r, app):
    with Proxy(r.server) as proxy, app.guard(proxy) as guard:
        r("CGUARD.SET k 1 EX 600 TAGS 1 t")
        keep(guard, "k")
        proxy.mute_pushes = True
        guard.invalidate_tags("t")
        assert guard.get("k", lambda: 2, local=600) == 2
        proxy.mute_pushes = False


def test_an_undelivered_invalidation_is_replayed_and_the_old_value_is_never_read(start, app):
    r = start()
    guard = app.guard(r.server, BRIEF)
    wait_for_redis(guard)
    r("CGUARD.SET k 1 EX 600 TAGS 1 t")
    r("CGUARD.SET unread 1 EX 600 TAGS 1 t")
    r("CONFIG SET min-replicas-to-write 1")
    for version in (2, 3):
        with pytest.raises(NotDelivered) as raised:
            guard.invalidate_tags("t")
        assert (raised.value.key, raised.value.queued) == ("t", True)
        assert [guard.get("k", Origin(version), tags="t", local=600) for _ in range(2)] == [version] * 2
    r("CONFIG SET min-replicas-to-write 0")
    assert guard.get("k", lambda: 3) == 3
    wait_until(lambda: r.peek("unread").verdict == "miss")


def test_a_silent_node_does_not_keep_the_others_from_hearing_or_serving(app):
    with Cluster(primaries=2, replicas=0) as cluster, app.guard(cluster, {"timeout": 1}) as guard:
        keys = {cluster.owner(f"k:{n}"): f"k:{n}" for n in range(20)}
        (silent, theirs), (_, ours) = keys.items()
        guard.warm([theirs, ours], Origin("old"), tags="t")
        with frozen(silent):
            with pytest.raises(NotDelivered):
                guard.invalidate_tags("t")
            assert [guard.get(key, Origin("new"), tags="t") for key in (ours, theirs)] == ["new"] * 2
            assert guard.get(ours, never) == "new"
        assert guard.get(theirs, Origin("new")) == "new"
