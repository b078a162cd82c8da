"""Keys, templates and options."""

import datetime
import enum
import inspect
import itertools
import types
import uuid

import cguard
import cguard.asyncio
import pytest
from adapter import Origin, never
from cguard import Json


class Colour(enum.Enum):
    RED = "red"


def test_positional_keyword_and_default_arguments_make_one_key(r, guard):
    origin = Origin()
    page = guard.cached("page:{name}:{number}")(lambda name, number=1: origin(name, number))
    assert [page("a"), page("a", 1), page(number=1, name="a"), page("a", "1")] == ["row"] * 4
    assert origin.calls == [("a", 1)]
    assert r("KEYS *") == [page.key("a")] == ["page:a:1"]


@pytest.mark.parametrize("key", ["home", "", "a b{c}%\r\n", b"\xff\0"])
def test_a_key_is_used_as_it_is(r, guard, key):
    origin = Origin()
    guard.get(key, origin)
    assert r("DEL", key) == 1
    guard.get(key, origin)
    assert origin.loads == 2


def test_arguments_appear_as_their_text(guard):
    key = guard.cached("k:{x}")(lambda x: x).key
    texts = {
        -7: "-7",
        1.5: "1.5",
        "é:%": "é:%",
        b"raw": "raw",
        None: "%none",
        Colour.RED: "red",
        datetime.date(2020, 1, 2): "2020-01-02",
        uuid.UUID(int=0): "00000000-0000-0000-0000-000000000000",
    }
    assert {value: key(value) for value in texts} == {value: f"k:{text}" for value, text in texts.items()}
    assert guard.cached("{x}:{y}")(lambda x, y: x).key("a:b", "c") == "a%3Ab:c"


@pytest.mark.parametrize("template", ["{x}:{y}", "k{x}-{y}!", "{x}.{y}", "{x}n{y}", "{x}::{y}"])
def test_different_arguments_never_share_a_key(template):
    key = cguard.Guard.from_url("redis://127.0.0.1:1").cached(template, ttl=1)(lambda x, y: x).key
    values = ["", ":", "a", "a:", ":a", "%3A", "%", "%25", "-", -1, 1, 1.5, ".", "n", "None", None]
    pairs = list(itertools.product([*values, "%none", "%25none", "%2525none"], repeat=2))
    assert len({key(*pair) for pair in pairs}) == len(pairs)


@pytest.mark.parametrize("value", [object(), [object()]], ids=lambda value: type(value).__name__)
def test_an_argument_without_a_reliable_text_is_refused(guard, value):
    with pytest.raises(TypeError, match="cannot be part of a key"):
        guard.cached("k:{x}")(lambda x: never())(value)


def test_attributes_and_ignored_parameters(r, guard):
    class Users:
        @guard.cached("user:{user.id}", ignore=["self", "db"])
        def name(self, db, user):
            return db

    user = types.SimpleNamespace(id=7)
    assert [Users().name("first", user), Users().name("second", user)] == ["first", "first"]
    assert Users.name.key(user) == "user:7"
    Users.name.invalidate(user)
    assert r("KEYS *") == []


def test_a_cached_function_keeps_its_name_and_signature(guard):
    @guard.cached("k:{x}")
    def row(x: int):
        """A row."""

    row = getattr(row, "raw", row)
    assert (row.__name__, row.__doc__, str(inspect.signature(row))) == ("row", "A row.", "(x: int)")


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        ("k:{x}", {}, r"leaves out \['y'\]"),
        ("{x}:{y}:{z}", {}, r"names \['z'\]"),
        ("{x}{y}", {}, "separator"),
        ("{x}:{y[0]}", {}, "write each field"),
        ("{x}:{y!r}", {}, "write each field"),
        ("{x}:{}", {}, "write each field"),
        ("{x}:{0}", {}, "write each field"),
        ("{x}:{y.class}", {}, "write each field"),
        ("{x}:{y}", {"ignore": ["y"]}, "not in the template"),
        ("{x}:{y}", {"filter": "f"}, "which argument"),
        ("{x}:{y}", {"filter": "f", "item": "x"}, "item must be a template"),
        ("{x}:{y}", {"item": "{x}"}, "needs a filter"),
        ("{x}:{y}", {"hold": 0}, "hold"),
    ],
)
def test_a_bad_template_fails_where_it_is_written(guard, template, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        guard.cached(template, **options)(lambda x, y: x)


BAD_OPTIONS = [
    *({"ttl": value} for value in (0, -1, "60", True, None, float("nan"), float("inf"))),
    *({name: -1} for name in ("stale", "absence_ttl", "wait", "lease", "max_load", "backoff", "local")),
    {"tll": 60},
    {"jitter": 101},
    {"audit": 2},
    {"budget": ("db", 10)},
    {"budget": ("db", 0, 1)},
    {"never_stale": True, "local": 1},
    {"never_stale": "no"},
    {"background": "no"},
    {"stale_on_error": True},
    {"serializer": "json"},
    {"serializer": Json},
    {"fallback": []},
    {"filter": "f"},
    {"item": 1},
]


def test_a_bad_option_is_named_and_nothing_is_sent(r, guard):
    for options in BAD_OPTIONS:
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            guard.get("k", never, **options)
    assert r("KEYS *") == []


def test_awkward_but_valid_numbers_reach_the_server(r, guard):
    options = {"ttl": 1000 / 3, "stale": 3e9, "lease": 10 / 3, "jitter": 2.5, "budget": ("db", 1, 0.1 + 0.2)}
    assert guard.get("k", Origin(), **options) == "row"
    assert r.peek("k").verdict == "hit"


def test_bad_arguments(r, app, guard):
    for call, message in [
        (lambda: guard.get(42, never), "a key must be"),
        (lambda: guard.get("k", "value"), "the loader must be a function"),
        (lambda: guard.get_many("key", never), "not one key"),
        (lambda: guard.warm(["k"], never, concurrency=0), "concurrency"),
        (lambda: guard.lock("k", ttl=0), "ttl"),
        (lambda: guard.rate_limit("k", 0, 1), "limit"),
        (lambda: app.guard(r.server, ttl=0), "ttl"),
        (lambda: app.guard(r.server, {"connections": 0}), "connections"),
        (lambda: app.Guard(r.server.url), "from_url"),
        (lambda: app.Guard.from_url(None), "the URL must be"),
        (lambda: app.Guard.passthrough().cached(sample(app.name)), "needs a key template"),
        (lambda: app.Guard.passthrough().cached("k")(classmethod(sample(app.name))), "put @cached below"),
        (lambda: app.Guard.from_url(r.server.url, {"timeout": 1}), "settings"),
        (lambda: app.Guard.from_url(r.server.url).cached("k")(sample(app.name)), "ttl is required"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def sample(flavour):
    async def coroutine(): ...

    return coroutine if flavour == "asyncio" else lambda: None


def test_a_function_of_the_other_kind_is_refused(r, app):
    function = sample("threads" if app.name == "asyncio" else "asyncio")
    with pytest.raises(TypeError, match="use cguard"):
        app.Guard.from_url(r.server.url, ttl=1).cached("k")(function)


def test_an_async_generator_is_refused_with_the_remedy():
    async def rows():
        yield 1

    with pytest.raises(TypeError, match="return a list"):
        cguard.asyncio.Guard.passthrough().cached("k")(rows)


@pytest.mark.parametrize("other", ["user:{name}:orders", "user:orders:{name}"])
def test_an_argument_cannot_reach_the_key_of_another_function(guard, other):
    user = guard.cached("user:{name}")(lambda name: name)
    orders = guard.cached(other)(lambda name: ["an order"])
    assert (orders("bob"), orders("a:b"), user("a:b")) == (["an order"], ["an order"], "a:b")
    with pytest.raises(ValueError, match="is a key of"):
        user(orders.key("bob").removeprefix("user:"))
