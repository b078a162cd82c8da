"""A cached value that cannot be read is a miss."""

import dataclasses

import pytest
from adapter import Origin, background, never, outcomes
from cguard import Json, SerializationError
from fleet import increment, shared


@dataclasses.dataclass
class Old:
    name: str


@dataclasses.dataclass
class New:
    title: str


def read_new(guard, loads):
    return guard.get("k", lambda: increment(loads) and New("a"), serializer=Json(New), lease=60).title


def test_a_value_of_an_older_shape_is_replaced_by_one_load_over_the_fleet(r, fleet):
    loads = shared.Value("i")
    r("CGUARD.SET k", '{"name":"a"}', "EX", 600)
    assert (fleet(read_new, loads).results(), loads.value) == (["a"] * 100, 1)
    assert r.peek("k").value == '{"title":"a"}'


@pytest.mark.parametrize("options", [{}, {"local": 600}, {"background": True}], ids=str)
def test_each_is_counted_and_the_first_is_logged(r, guard, caplog, options):
    r("SET plain", "not json")
    r("CGUARD.SET entry", "not json", "EX", 600)
    r.store_stale("stale", "not json")
    keys = ["plain", "entry", "stale"]
    assert [guard.get(key, Origin(key), **options) for key in keys] == keys
    assert [guard.get(key, never) for key in keys] == keys
    assert (guard.stats["get"].unreadable, caplog.text.count("which cannot be read")) == (3, 1)


def test_a_batch_loads_only_what_it_cannot_read(r, guard):
    r("MSET a 1 b", "{", "c", "{")
    origin = Origin(lambda keys: dict.fromkeys(keys, 2))
    assert guard.get_many(["a", "b", "c", "cold"], origin) == {"a": 1, "b": 2, "c": 2, "cold": 2}
    assert origin.calls == [(["b", "c", "cold"],)]


def test_old_and_new_code_side_by_side_never_fail(guard):
    def read(kind):
        return {guard.get("k", lambda: kind("a"), serializer=Json(kind)) == kind("a") for _ in range(20)}

    assert outcomes([background(read, kind) for kind in (Old, New) * 4]) == [{True}] * 8


def test_an_unreadable_stale_value_does_not_hide_the_loaders_exception(r, guard):
    r.store_stale("k", "{")
    with pytest.raises(KeyError):
        guard.get("k", Origin(KeyError()), stale=600, stale_on_error=True)


def test_it_is_a_miss_where_it_cannot_be_discarded_too(start, app):
    r = start()
    r("SET k {")
    r("CONFIG SET min-replicas-to-write 1")
    assert app.guard(r.server).get("k", Origin()) == "row"


def test_a_value_that_could_not_be_read_back_is_not_stored(r, guard):
    class OneWay:
        dumps, loads = staticmethod(str), staticmethod(int)

    with pytest.raises(SerializationError, match="loaded for 'k'"):
        guard.get("k", Origin(), serializer=OneWay, lease=600)
    assert r.get("k").verdict == "miss"
