"""A read that grants nothing behaves as a read, though GET is a write command."""

import pytest
from support.samples import build
from support.topology import break_snapshots


@pytest.mark.parametrize("sample", ["value", "string", "absence", "placeholder", "refreshing", "failed"])
@pytest.mark.parametrize("read", ["CGUARD.GET k AHEAD BUDGET b 5 60", "CGUARD.MGET 1 k", "CGUARD.GET_RO k"])
def test_read_without_a_token_does_not_abort_watch(r, sample, read):
    build(r, sample, "k")
    r("WATCH k b")
    with r.changing_nothing():
        r.peer()(read)
    assert r.multi("PING") == ["PONG"]


@pytest.mark.parametrize(
    ("sample", "refusal"),
    [
        ("placeholder", "CGUARD.SET k v EX 60 TOKEN 1"),
        ("placeholder", "CGUARD.FAIL k 1"),
        ("lock", "CGUARD.LOCK k"),
        ("lock", "CGUARD.UNLOCK k 1"),
        ("lock", "CGUARD.EXTEND k 1"),
        ("limiter", "CGUARD.RATELIMIT k 1 3600"),
        ("limiter", "CGUARD.GET cold BUDGET k 1 3600"),
        ("filter-gating", "CGUARD.GET cold FILTER k a"),
    ],
)
def test_key_that_was_only_consulted_does_not_abort_watch(r, sample, refusal):
    build(r, sample, "k")
    r("WATCH k")
    r.peer()(refusal)
    assert r.multi("PING") == ["PONG"]


@pytest.mark.parametrize(
    ("sample", "write"),
    [
        ("stale", "CGUARD.GET k"),
        ("value", "CGUARD.SET k v EX 60"),
        ("value", "CGUARD.SETJ k 60 v"),
        ("value", "CGUARD.INVALIDATE k"),
        ("endless", "CGUARD.INVALIDATE k SOFT"),
        ("lock", "CGUARD.EXTEND k {}"),
        ("lock", "CGUARD.UNLOCK k {}"),
        ("limiter", "CGUARD.RATELIMIT k 10 3600"),
        ("filter-empty", "CGUARD.BF.ADD k new"),
        ("filter-loading", "CGUARD.BF.COMMIT k"),
    ],
)
def test_write_aborts_watch(r, sample, write):
    token = build(r, sample, "k")
    r("WATCH k")
    r.peer()(write.format(token))
    assert r.multi("PING") is None


@pytest.mark.parametrize(
    "refuse_writes",
    [
        lambda r: r("CONFIG SET min-replicas-to-write 1"),
        lambda r: r("CLIENT PAUSE 60000 WRITE"),
        break_snapshots,
    ],
    ids=["min-replicas", "write-pause", "failed-snapshot"],
)
def test_get_ro_works_while_writes_are_refused(start, refuse_writes):
    r = start()
    build(r, "value", "k")
    refuse_writes(r)
    assert r.peek("k")[:2] == ("hit", "v")
