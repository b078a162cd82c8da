"""get_many and warm-up."""

import pytest
import redis
from adapter import PATIENCE, Origin, background, never
from cguard import Busy, Failed, SerializationError, Shed, Warmed
from faults import calls, wait_for_waiters

from harness import wait_until


def upper(keys):
    return {key: key.upper() for key in keys if key != "gone"}


def test_one_command_for_the_cached_and_one_query_for_the_rest(r, guard):
    r("SET b 2")
    origin, keys = Origin(upper), ["c", "b", "gone", "a", "c"]
    expected = [("c", "C"), ("b", 2), ("gone", None), ("a", "A")]
    assert list(guard.get_many(keys, origin).items()) == expected
    assert origin.calls == [(["c", "gone", "a"],)]
    before = r.info("stats")["total_commands_processed"]
    assert list(guard.get_many(iter(keys), never).items()) == expected
    assert r.info("stats")["total_commands_processed"] == before + 2  # And the first INFO.
    assert guard.get_many([], never) == {}


def test_a_large_batch_is_still_one_query(guard):
    origin, keys = Origin(upper), [f"k:{n}" for n in range(10_000)]
    assert guard.get_many(keys, origin, lease=60) == guard.get_many(keys, never) == upper(keys)
    assert origin.loads == 1


def test_keys_that_others_load_are_waited_for_and_taken_over(r, guard):
    filled, dropped, origin = r.lease("filled"), r.lease("dropped"), Origin(upper)
    batch = background(guard.get_many, ["filled", "dropped", "own"], origin)
    wait_for_waiters(r)
    assert r.peek("own").value == '"OWN"', "its own keys first, or two batches could wait for each other"
    r.fill("filled", "1", filled)
    r("CGUARD.UNLOCK dropped", dropped)
    assert batch.result(PATIENCE) == {"filled": 1, "dropped": "DROPPED", "own": "OWN"}
    assert origin.calls == [(["own"],), (["dropped"],)]


def test_a_refusal_is_raised_or_replaced_for_its_key_alone(r, guard):
    r.lease("busy")
    r("CGUARD.FAIL failed", r.lease("failed"), "BACKOFF", 600)
    values = guard.get_many(["busy", "failed", "a"], upper, wait=0.05, fallback=type)
    assert values == {"busy": Busy, "failed": Failed, "a": "A"}
    with pytest.raises(Busy):
        guard.get_many(["a", "busy"], never, wait=0)


@pytest.mark.parametrize(
    ("rows", "error", "verdict"),
    [
        (OSError("down"), OSError, "failed"),
        (["A", "B"], TypeError, "failed"),
        ({1: "A"}, ValueError, "failed"),
        ({"a": "A", "b": {1}}, SerializationError, "miss"),
    ],
    ids=["raises", "list", "ids-for-keys", "unserializable"],
)
def test_a_bad_load_caches_nothing_and_ends_every_lease(r, guard, rows, error, verdict):
    with pytest.raises(error):
        guard.get_many(["a", "b"], Origin(rows), lease=600, backoff=600)
    assert [r.get(key).verdict for key in "ab"] == [verdict] * 2


def test_a_key_of_the_wrong_type_leaves_no_lease_on_the_others(r, guard):
    r("LPUSH list x")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.get_many([*(f"k:{n}" for n in range(600)), "list"], never, lease=600)
    assert r.get("k:0").verdict == "miss"


def test_stale_keys_are_refreshed_behind_or_along_with_the_missing(r, guard):
    r.store_stale("a", '"old"')
    assert guard.get_many(["a"], upper, background=True) == {"a": "old"}
    wait_until(lambda: r.peek("a").value == '"A"')
    r.store_stale("a", '"old"')
    assert guard.get_many(["a", "b"], upper) == {"a": "A", "b": "B"}


def test_stale_on_error_in_a_batch(r, guard):
    r.store_stale("a", '"old"')
    options = {"stale": 600, "stale_on_error": True}
    assert guard.get_many(["a"], Origin(OSError()), **options) == {"a": "old"}
    with pytest.raises(OSError, match="down"):
        guard.get_many(["a", "cold"], Origin(OSError("down")), **options)


def test_a_batch_spends_one_load_of_a_budget(r, guard):
    options = {"budget": ("db", 1, 600), "lease": 600}
    assert guard.get_many(["a", "b"], upper, **options) == {"a": "A", "b": "B"}
    assert guard.get_many(["a", "c"], never, fallback=type, **options) == {"a": "A", "c": Shed}
    assert r.get("c").verdict == "miss"


def test_a_batch_asks_the_filter(r, guard):
    r.store_filter("ids", "1")
    origin = Origin(upper)
    values = guard.get_many(["k:1", "k:2"], origin, filter="ids", item=lambda key: key[2:])
    assert (values, origin.calls, r("EXISTS k:2")) == ({"k:1": "K:1", "k:2": None}, [(["k:1"],)], 0)


def test_a_batch_uses_the_local_cache(r, guard):
    r("MSET k:1 1 k:2 2")
    guard.get_many(["k:1", "k:2"], never, local=600)
    reads = calls(r, "cguard.mget")
    assert guard.get_many(["k:1", "k:2"], never, local=600) == {"k:1": 1, "k:2": 2}
    assert calls(r, "cguard.mget") == reads
    r("SET k:2 3")
    wait_until(lambda: guard.get_many(["k:1", "k:2"], never, local=600) == {"k:1": 1, "k:2": 3})


def test_warm_up_loads_what_is_missing_a_few_at_a_time(r, guard):
    r("SET 1 1")
    origin = Origin(lambda key: 1 / int(key), held=True)
    warming = background(guard.warm, map(str, range(12)), origin, concurrency=3, lease=60)
    origin.wait_for(3)
    origin.release()
    warmed = warming.result(PATIENCE)
    assert (warmed.ready, origin.loads, origin.most_running) == (11, 11, 3)
    assert {key: type(error) for key, error in warmed.failed.items()} == {"0": ZeroDivisionError}
    assert r.peek("4").value == "0.25"


def test_warm_up_keeps_to_the_pace_of_the_budget(guard):
    add = guard.cached("{a}:{b}", budget=("db", 2, 0.2))(lambda a, b=0: a + b)
    assert add.warm([1, (2, 3), 4, 5, 6, 7]) == Warmed(ready=6)
    assert (add(2, 3), add.stats.loads, add.stats.shed > 0) == (5, 6, True)


def test_batches_that_are_shed_leave_no_keys(r, guard):
    options = {"budget": ("db", 1, 600), "fallback": type}
    guard.get_many(["a"], upper, **options)
    guard.get_many(["learns-that-it-is-spent"], never, **options)
    keys = r("DBSIZE")
    assert guard.get_many(["a", "b", "c"], never, **options) == {"a": "A", "b": Shed, "c": Shed}
    assert r("DBSIZE") == keys


def test_warm_up_has_refreshed_stale_keys_when_it_returns(r, guard):
    keys, origin = [f"k:{n}" for n in range(30)], Origin()
    for key in keys:
        r.store_stale(key, '"old"')
    assert guard.warm(keys, origin, concurrency=2, lease=60).ready == 30
    assert ({r.peek(key).value for key in keys}, origin.most_running <= 2) == ({'"row"'}, True)
