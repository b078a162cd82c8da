"""INSPECT: what it shows, and that it changes nothing."""

import pytest
from support.client import Between, as_dict, both_protocols, left_of
from support.samples import RECIPES, build

RECENT = Between(0, 60_000)
NOTHING_GOING_ON = {"lease_ms": 0, "failures": 0, "backoff_ms": 0, "hold_ms": 0, "waiters": 0}


def inspect(r, key="k"):
    return as_dict(r("CGUARD.INSPECT", key))


@both_protocols
def test_fresh_entry_shows_every_field(r):
    r.fill("k", "value", r.lease("k"), "EX 600 JITTER 0 STALE 60 TAGS 2 a b")
    assert inspect(r) == {
        **{"kind": "entry", "state": "fresh", "ttl_ms": left_of(660), "size": 5, **NOTHING_GOING_ON},
        **{"age_ms": RECENT, "load_ms": RECENT, "fresh_ms": left_of(600), "stale_ms": 60_000},
        **{"tags": ["a", "b"], "invalidated_tags": []},
    }


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("value", {"state": "fresh", "load_ms": None, "stale_ms": 0, "tags": [], **NOTHING_GOING_ON}),
        ("endless", {"ttl_ms": -1, "stale_ms": -1}),
        (
            "refreshing",
            {"state": "stale", "fresh_ms": 0, "stale_ms": left_of(3600), "lease_ms": left_of(3600)},
        ),
        ("absence", {"state": "absent", "size": 0}),
        ("placeholder", {"state": "empty", "age_ms": None, "lease_ms": left_of(3600)}),
        ("retried", {"failures": 1, "backoff_ms": 0, "lease_ms": 0}),
        ("failed", {"failures": 1, "backoff_ms": left_of(3600)}),
        ("held-value", {"state": "fresh", "hold_ms": left_of(3600), "fresh_ms": left_of(3600)}),
        ("string", {"kind": "string", "size": 1}),
        ("lock", {"kind": "string", "ttl_ms": left_of(3600)}),
        ("filter-gating", {"kind": "filter", "state": "gating", "items": 4, "capacity": 20}),
        ("limiter", {"kind": "limiter", "window_ms": 3_600_000, "spent": 4}),
        ("permits", {"kind": "permits", "held": 2, "next_free_ms": left_of(3600)}),
    ],
)
def test_each_state_is_explained(r, sample, expected):
    build(r, sample, "k")
    assert {name: value for name, value in inspect(r).items() if name in expected} == expected


def test_missing_and_foreign_keys_have_a_kind(r):
    r("RPUSH list x")
    assert [inspect(r, key) for key in ("missing", "list")] == [
        {"kind": "none", "ttl_ms": 0, "waiters": 0},
        {"kind": "other", "ttl_ms": -1, "waiters": 0},
    ]


@pytest.mark.parametrize(("option", "state"), [("SOFT", "stale"), ("", "empty")])
def test_it_names_the_tag_that_ended_the_freshness(r, option, state):
    r.pipeline(["CGUARD.SET k v EX 600 STALE 600 TAGS 3 a b c", f"CGUARD.TAG.INVALIDATE 1 b {option}"])
    shown = inspect(r)
    assert (shown["state"], shown["invalidated_tags"], shown["age_ms"]) == (state, ["b"], RECENT)


def test_it_counts_waiters(r):
    r.lease("k")
    for _ in range(2):
        r.waiter("CGUARD.GET k WAIT 60")
    assert inspect(r)["waiters"] == 2


def test_it_shows_no_token_and_is_no_hit_miss_or_touch(r):
    r("CONFIG SET maxmemory-policy allkeys-lfu")
    tokens = {name: build(r, name) for name in RECIPES}

    def traces():
        stats = r.info("stats")
        return stats["keyspace_hits"], stats["keyspace_misses"], r.stats()["hit"], r.stats()["miss"]

    frequencies = r.pipeline([("OBJECT FREQ", name) for name in RECIPES])
    with r.changing_nothing():
        before = traces()
        shown = {name: inspect(r, name) for name in [*RECIPES, "missing"]}
        assert traces() == before
    after = r.pipeline([("OBJECT FREQ", name) for name in RECIPES])
    assert all(now <= earlier for now, earlier in zip(after, frequencies, strict=True))
    assert not any(str(token) in str(shown) for token in tokens.values() if token)
