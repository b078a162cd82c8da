"""Keyspace notifications for the module's writes."""

import pytest
from support.samples import build


@pytest.fixture
def protocol():
    """In RESP2 a message is read as any other reply."""
    return 2


def events_of(r, action, classes="g$d"):
    r("CONFIG SET notify-keyspace-events", f"K{classes}")
    listener = r.peer()
    listener("SUBSCRIBE __keyspace@0__:k")
    action()
    r("PUBLISH __keyspace@0__:k end")
    return list(iter(lambda: listener.receive()[2], "end"))


@pytest.mark.parametrize(
    ("sample", "command", "events"),
    [
        (None, "SETJ k 60 v", "set expire"),
        (None, "LOCK k", "set expire"),
        ("lock", "EXTEND k {}", "expire"),
        ("lock", "UNLOCK k {}", "del"),
        ("value", "INVALIDATE k", "del"),
        ("endless", "INVALIDATE k SOFT", "cguard.invalidate"),
        ("value", "INVALIDATE k HOLD 60", "cguard.invalidate"),
        (None, "SET k v EX 60", "cguard.set"),
        ("placeholder", "SET k v EX 60 TOKEN {}", "cguard.set"),
        (None, "SETNULL k", "cguard.setnull"),
        ("placeholder", "FAIL k {}", "cguard.fail"),
        (None, "GET k", "cguard.lease"),
        ("stale", "MGET 1 k", "cguard.lease"),
        ("placeholder", "EXTEND k {}", "cguard.lease"),
        ("placeholder", "UNLOCK k {}", "cguard.lease"),
        (None, "RATELIMIT k 5 60", "cguard.ratelimit"),
        (None, "GET cold BUDGET k 5 60", "cguard.ratelimit"),
        (None, "BF.RESERVE k 0.01 10", "cguard.bf.reserve"),
        (None, "BF.ADD k a", "cguard.bf.reserve cguard.bf.add"),
        ("filter-empty", "BF.MADD k a b", "cguard.bf.add"),
        ("filter-loading", "BF.COMMIT k", "cguard.bf.commit"),
        ("filter-rebuilding", "BF.COMMIT k {}", "cguard.bf.commit"),
        ("filter-gating", "BF.REBUILD k CURRENT", "cguard.bf.rebuild"),
        ("filter-rebuilding", "BF.FEED k {} x", "cguard.bf.rebuild cguard.bf.feed"),
        ("filter-rebuilding", "EXTEND k {}", "cguard.bf.rebuild"),
        ("filter-rebuilding", "UNLOCK k {}", "cguard.bf.rebuild"),
        ("value", "GET k", ""),
        ("placeholder", "GET k", ""),
        ("placeholder", "SET k v EX 60 TOKEN 1", ""),
        ("lock", "LOCK k", ""),
        ("limiter", "RATELIMIT k 1 3600", ""),
        ("filter-gating", "BF.ADD k d", ""),
        (None, "INVALIDATE k", ""),
    ],
)
def test_command_sends_its_events(r, sample, command, events):
    token = sample and build(r, sample, "k")
    assert events_of(r, lambda: r(f"CGUARD.{command.format(token)}")) == events.split()


@pytest.mark.parametrize(
    ("option", "events"), [("", {"cguard.bf.grow"}), ("NONSCALING", {"cguard.bf.overflow"})]
)
def test_add_to_a_full_filter(r, option, events):
    r.store_filter("k", "a", options=f"0.000000001 1 {option}")
    assert set(events_of(r, lambda: r("CGUARD.BF.MADD k b"))) == {*events, "cguard.bf.add"}


@pytest.mark.parametrize(("classes", "events"), [("$", ["set"]), ("g", ["expire"]), ("d", ["cguard.set"])])
def test_events_belong_to_their_classes(r, classes, events):
    assert events_of(r, lambda: r.pipeline(["CGUARD.SETJ k 60 v", "CGUARD.SET k v EX 60"]), classes) == events


def test_grant_to_a_waiter_is_announced(r):
    r.lease("k")
    waiter = r.waiter("CGUARD.GET k WAIT 60")
    assert events_of(r, lambda: (r("DEL k"), waiter.answer())) == ["del", "cguard.lease"]
