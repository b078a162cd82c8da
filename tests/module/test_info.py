"""INFO cguard counts exactly."""

import pytest
from support.samples import build

BOUNDS = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000]


def counters(moved):
    """And without the gauges that other tests cover, some of which fall by themselves."""
    left_out = ("load_ms", "valueless", "tags", "tag_bytes", "tag_recent", "tag_sweep")
    return {name: count for name, count in moved.items() if not name.startswith(left_out)}


def test_everything_starts_at_zero(start):
    assert set(start().stats().values()) == {0}


@pytest.mark.parametrize(
    ("sample", "command", "expected"),
    [
        ("value", "GET k", {"hit": 1}),
        ("string", "GET_RO k", {"hit": 1}),
        ("value", "MGET 3 k k cold", {"hit": 2, "miss": 1, "leases_granted": 1}),
        ("stale", "GET k", {"stale": 1, "leases_granted": 1}),
        ("stale", "GET_RO k NOSTALE", {"miss": 1}),
        ("absence", "GET k", {"negative": 1}),
        ("placeholder", "GET k", {"busy": 1}),
        ("placeholder", "GET k WAIT 0.001", {"busy": 1, "waits": 1}),
        ("failed", "GET k", {"failed": 1}),
        ("limiter", "GET cold BUDGET k 1 3600", {"shed": 1}),
        ("limiter", "GET cold BUDGET k 10 3600", {"miss": 1, "leases_granted": 1}),
        ("value", "GET cold FILTER exact made-up", {"filtered": 1}),
        ("filter-loading", "GET cold FILTER k a", {"miss": 1, "leases_granted": 1, "gate_bypasses": 1}),
        ("filter-loading", "BF.CHECK k a b c", {"gate_bypasses": 3}),
        ("value", "BF.CHECK missing a", {"gate_bypasses": 1}),
        ("value", "BF.RESERVE new 0.01 10", {"filters": 1}),
        ("placeholder", "SET k v EX 60 TOKEN {}", {"fills": 1}),
        ("placeholder", "SETNULL k TOKEN {}", {"fills": 1}),
        ("placeholder", "SET k v EX 60 TOKEN 1", {"fills_refused": 1}),
        ("placeholder", "SET k v EX 60", {}),
        ("placeholder", "FAIL k {}", {"loads_failed": 1}),
        ("placeholder", "FAIL k 1", {}),
        ("value", "INVALIDATE k", {"invalidations": 1}),
        ("value", "INVALIDATE missing", {"invalidations": 1}),
        ("value", "TAG.INVALIDATE 2 a b", {"tag_invalidations": 2}),
        ("value", "DISCARD k v", {"discards": 1}),
        ("value", "INSPECT k", {}),
        ("permits", "ACQUIRE k 3", {"permits_granted": 1}),
        ("permits", "ACQUIRE k 2", {"permits_refused": 1}),
        ("lock", "LOCK free", {"locks_granted": 1}),
        ("lock", "LOCK k", {"locks_refused": 1}),
        ("lock", "LOCK k WAIT 0.001", {"locks_refused": 1, "waits": 1}),
        ("limiter", "RATELIMIT k 10 3600", {"ratelimit_allowed": 1}),
        ("limiter", "RATELIMIT k 1 3600", {"ratelimit_refused": 1}),
    ],
)
def test_command_moves_its_counters_and_no_others(r, sample, command, expected):
    r.store_filter("exact")
    token = build(r, sample, "k")
    with r.counting() as moved:
        r(f"CGUARD.{command.format(token)}")
    assert counters(moved) == expected


def test_waiter_counts_once_when_it_is_answered(r):
    token, _ = r.lease("k"), r.lease("other")
    with r.counting() as waiting:
        heir, follower, _ = [r.waiter(f"CGUARD.GET {key} WAIT 60") for key in ("k", "k", "other")]
    assert waiting == {"waits": 3, "waiters": 3, "waited_keys": 2}

    with r.counting() as answered:
        r("CGUARD.UNLOCK k", token)
        r.fill("k", "v", heir.answer().token)
        follower.answer()
    verdicts = {"miss": 1, "hit": 1, "leases_granted": 1, "leases_inherited": 1, "fills": 1}
    assert counters(answered) == {**verdicts, "waiters": -2, "waited_keys": -1}


def test_load_time_lands_in_a_cumulative_histogram(r):
    began = r.now()
    with r.counting() as moved:
        token = r.lease("k")
        r.let_pass(30)
        r.fill("k", "v", token)
    took = moved["load_ms_sum"]
    assert 30 <= took <= r.now() - began + 1
    assert moved["load_ms_count"] == 1
    assert [moved.get(f"load_ms_le_{bound}", 0) for bound in BOUNDS] == [took <= bound for bound in BOUNDS]


def test_counters_survive_resetstat_and_flushall(r):
    r.get("k")
    with r.counting() as moved:
        r.pipeline(["CONFIG RESETSTAT", "FLUSHALL"])
    assert counters(moved) == {}
