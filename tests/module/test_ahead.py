"""GET ... AHEAD: refreshing a hot key shortly before it expires."""

import pytest
from support.client import TOKEN, Between, Read

TTL_MS = 3000


def store_slow_loads(r, *keys):
    """Loads so slow that "shortly" is at its most: the second half of the TTL."""
    tokens = [r.lease(key) for key in keys]
    r.let_pass(TTL_MS // 6)
    r.multi(*[f"CGUARD.SET {k} v PX {TTL_MS} JITTER 0 TOKEN {t}" for k, t in zip(keys, tokens, strict=True)])


def test_rules_of_the_last_stretch(r):
    """One test, because each rule needs the same long wait."""
    store_slow_loads(r, "one-reader", "batch", "unasked", "no-budget", "failing", "deleted")
    r(f"CGUARD.SET no-token v PX {TTL_MS} JITTER 0")
    r("CGUARD.RATELIMIT spent 1 600")
    assert r.get("one-reader", "AHEAD").token == 0
    r.let_pass(TTL_MS // 2)

    served = ("hit", "v", 0, Between(1, TTL_MS // 2))
    granted = ("hit", "v", TOKEN, Between(1, TTL_MS // 2))
    with r.counting() as moved:
        first = r.get("one-reader", "AHEAD")
        assert [first, r.get("one-reader", "AHEAD NOSTALE WAIT 60")] == [granted, served]
        assert r("CGUARD.MGET 1 batch AHEAD") == [list(granted)]
        assert [r.get("unasked"), r.get("no-token", "AHEAD")] == [served, served]
        assert r.get("no-budget", "AHEAD BUDGET spent 1 600") == served

        assert r("CGUARD.FAIL failing", r.lease("failing", "AHEAD"), "BACKOFF", 600) == 1
        assert r.get("failing", "AHEAD") == served

        revoked = r.lease("deleted", "AHEAD")
        r("DEL deleted")
        assert [r.fill("deleted", "new", revoked), r.fill("one-reader", "new", first.token)] == [0, 1]
    assert moved["leases_ahead"] == moved["leases_granted"] == 4


def test_key_that_is_read_constantly_is_never_missed(r):
    store_slow_loads(r, "k")
    load_ms, end = TTL_MS // 6, r.now() + 2 * TTL_MS
    verdicts, loads, token, ready_at = set(), 0, 0, 0
    while (now := r.now()) < end:
        read = r.get("k", "AHEAD")
        verdicts.add(read.verdict)
        if read.token:
            loads, token, ready_at = loads + 1, read.token, now + load_ms
        if token and now >= ready_at:
            assert r.fill("k", "v", token, f"PX {TTL_MS} JITTER 0") == 1
            token = 0
        r.let_pass(10)
    assert verdicts == {"hit"}
    assert loads == Between(2, 4)


@pytest.mark.timeout(300)
def test_hot_key_is_never_missed_or_waited_for_over_twenty_expiries(r):
    """An expiry counts only if the server's clock shows that this process kept pace during it."""
    ttl_ms, load_ms, slack_ms = 2000, 100, 50

    def load(token, granted_at):
        """The verdicts of the reads made meanwhile, and when the fill had landed."""
        verdicts, due = set(), r.now() + load_ms
        while r.now() < due:
            verdicts.add(r.get("k", "AHEAD").verdict)
            r.let_pass(2)
        _, stored, at = r.timed(f"CGUARD.SET k v PX {ttl_ms} JITTER 0 TOKEN", token)
        assert stored == 1
        return verdicts, at, at - granted_at <= load_ms + slack_ms

    began = r.now()
    _, filled_at, last_on_time = load(r.lease("k"), began)
    periods = []
    while len(periods) < 20:
        verdicts, token, asked_at = set(), 0, filled_at
        while not token:
            r.let_pass(2)
            previous = asked_at
            asked_at, reply, answered_at = r.timed("CGUARD.GET k AHEAD LEASE 600")
            verdicts.add(Read(*reply).verdict)
            token = Read(*reply).token
        meanwhile, now, on_time = load(token, asked_at)
        if last_on_time and on_time and answered_at - previous <= slack_ms:
            assert verdicts | meanwhile == {"hit"}
            periods.append(now - filled_at)
        filled_at, last_on_time = now, on_time
    assert len(periods) / (sum(periods) / ttl_ms) <= 1.25


def test_quick_load_is_refreshed_only_in_the_last_tenth(r):
    began = r.now()
    r.fill("k", "v", r.lease("k"), "PX 1000 JITTER 0")
    longest_load = r.now() - began + 5
    while not (read := r.get("k", "AHEAD")).token:
        r.let_pass(5)
    # A miss means that this process was stalled all through that tenth.
    assert read.verdict == "miss" or read.ms <= max(100, 3 * longest_load)
