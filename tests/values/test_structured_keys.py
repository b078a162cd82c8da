"""Dicts, lists, tuples, sets and records as arguments. No server is needed."""

import collections
import dataclasses
import datetime as dt
import enum
import os
import subprocess
import sys
import uuid
from decimal import Decimal

import cguard
import pydantic
import pytest
from cguard._api.keys import item_bytes
from hypothesis import given
from hypothesis import strategies as st


def key_maker(template="k:{x}", function=lambda x: x):
    return cguard.Guard.from_url("redis://127.0.0.1:1").cached(template, ttl=1)(function).key


key = key_maker()


@dataclasses.dataclass
class Search:
    words: list
    page: int = 1


@dataclasses.dataclass
class Suggestion(Search):
    pass


class Query(pydantic.BaseModel):
    page: int = 1


class Colour(enum.Enum):
    RED = "red"


class LastValues(dict):
    """Like Django's QueryDict."""

    def items(self):
        return [(name, values[-1]) for name, values in super().items()]


def test_different_arguments_make_different_keys():
    day, point = dt.date(2020, 1, 2), collections.namedtuple("Point", "x y")
    leaves = [
        1,
        "1",
        1.5,
        "1.5",
        Decimal("1.5"),
        b"1",
        True,
        "True",
        None,
        "None",
        "%none",
        "",
        day,
        str(day),
    ]
    leaves += [dt.datetime(2020, 1, 2), uuid.UUID(int=0), "é", "\\xe9", "\udcff", [], {}]
    leaves += [dt.time(1), dt.timedelta(hours=1), dt.timedelta(days=1), "1:00:00"]
    values = [[leaf] for leaf in leaves] + [{"a": leaf} for leaf in leaves]
    values += [[], (), {}, set(), [1, 2], [2, 1], (1, 2), {1, 2}, {1: 2}, {2: 1}, point(1, 2), [[1], 2], [12]]
    values += [
        ["a", "b"],
        ["a,b"],
        ["a','b"],
        Search([]),
        Search([], 2),
        Suggestion([]),
        Query(),
        Query(page=1),
    ]
    values += [{"words": [], "page": 1}, LastValues(a=[1, 3]), LastValues(a=[2, 3])]
    values += [collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)]
    assert len({key(value) for value in values}) == len(values)


VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.text("a,:'[]", max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text("a:'", max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=8, max_size=8))
def test_keys_are_equal_exactly_when_arguments_are(values):
    assert all((key([a]) == key([b])) == (a == b) for a in values for b in values)


def test_equal_arguments_make_one_key():
    assert key({"a": 1, "b": {2, 3}}) == key({"b": frozenset([3, 2]), "a": 1})
    assert key([Colour.RED]) == key([type("Safe", (str,), {})("red")]) == key(["red"])
    assert key(Search(["a"])) == key(Search(page=1, words=["a"]))


def test_a_key_is_the_same_in_every_process_and_release():
    value = "{'tags': {'a', 'b', 'c', 'd'}, 'page': (1, None), 'ids': [2.5]}"
    maker = "Template('k:{x}', {}).compile(lambda x: x)"
    program = f"from cguard._api.keys import Template; print({maker}({value}))"
    for seed in "12":
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert printed.strip() == b"b'k:%%66EFBA245B7B8A7AD3EEC9FEE66B4282CE9EC611'"


def test_a_key_does_not_grow_with_its_argument():
    assert len(key(list(range(100_000)))) == len(key([])) == len("k:") + 42


@pytest.mark.parametrize("template", ["{x}:{y}", "{x}a{y}"])
def test_no_string_passes_for_a_digest(template):
    pair, digest = key_maker(template, lambda x, y: x), key([1]).removeprefix("k:")
    values = [
        [1],
        digest,
        digest.encode() + b"!",
        "%25" + digest[1:],
        "%2525" + digest[1:],
        digest[1:],
        digest[2:],
    ]
    assert len({pair(x, y) for x in values for y in values}) == len(values) ** 2


@pytest.mark.parametrize("value", [object(), [object()], {"a": iter([])}, Search, Search([len])])
def test_contents_without_a_reliable_text_are_refused(value):
    with pytest.raises(TypeError, match="cannot be part of a key"):
        key(value)


def test_a_row_is_not_taken_for_a_filters_id():
    with pytest.raises(TypeError, match="a tuple cannot be part of a key or an id"):
        item_bytes((1,))
