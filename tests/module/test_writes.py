"""SETJ, SET, SETNULL and INVALIDATE, and the jitter of their TTLs."""

from collections import Counter

import pytest
from support.client import TOKEN, Between, both_protocols, left_of
from support.samples import build

WRITES = ["CGUARD.SETJ {} 1000 v", "CGUARD.SET {} v EX 1000", "CGUARD.SETNULL {} PX 1000000"]


def sample_ttls(r, write, count):
    """Each TTL in milliseconds, as the bounds that the clock just before and after the write allows."""
    steps = ("TIME", write, "TIME", "PEXPIRETIME {}")
    replies = r.pipeline([step.format(key) for key in range(count) for step in steps])

    def ms(time):
        return int(time[0]) * 1000 + int(time[1]) // 1000

    return [
        (expiry - ms(after), expiry - ms(before))
        for before, after, expiry in zip(replies[::4], replies[2::4], replies[3::4], strict=True)
    ]


@both_protocols
def test_setj_writes_a_plain_string(r):
    assert r("CGUARD.SETJ k 600 v JITTER 0") == "OK"
    assert [r("TYPE k"), r("GET k"), r("PTTL k")] == ["string", "v", left_of(600)]


@both_protocols
@pytest.mark.parametrize("write", ["CGUARD.SET k v EX 60", "CGUARD.SETNULL k"])
def test_plain_get_cannot_misread_a_guarded_entry(r, write):
    assert r(write) == 1
    assert r.error("GET k").startswith("WRONGTYPE")


@pytest.mark.parametrize("sample", ["value", "string", "absence", "placeholder", "failed", "endless"])
@pytest.mark.parametrize(
    ("write", "served"),
    list(zip(WRITES, [("hit", "v"), ("hit", "v"), ("negative", None)], strict=True)),
)
def test_write_without_a_token_replaces_whatever_was_cached(r, sample, write, served):
    build(r, sample, "k")
    r(write.format("k"), "JITTER", 0)
    assert r.get("k") == (*served, 0, left_of(1000))
    assert r("PTTL k") == left_of(1000)


@pytest.mark.parametrize(
    ("options", "fresh", "ttl"),
    [
        ("EX 600", left_of(600), left_of(600)),
        ("EX 600.5", left_of(600.5), left_of(600.5)),
        ("PX 600000", left_of(600), left_of(600)),
        ("EX 600 STALE 300", left_of(600), left_of(900)),
        ("EX 600 STALE FOREVER", left_of(600), -1),
        ("EX 3153600000", left_of(3153600000), left_of(3153600000)),
    ],
)
def test_key_lasts_for_its_freshness_and_its_stale_window(r, options, fresh, ttl):
    r("SET k old EX 5000")
    r(f"CGUARD.SET k v JITTER 0 {options}")
    assert (r.get("k").ms, r("PTTL k")) == (fresh, ttl)


def test_stale_forever_keeps_no_ttl_through_a_lease(r):
    r.store_stale("k", "v", "FOREVER")
    assert r.get("k") == ("stale", "v", TOKEN, 0)
    assert r("PTTL k") == -1


def test_absence_lasts_a_minute_by_default(r):
    r("CGUARD.SETNULL k JITTER 0")
    assert r.get("k") == ("negative", None, 0, left_of(60))


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("option", "low", "high"),
    [
        ("", 900_000, 1_100_000),
        ("JITTER 50", 500_000, 1_500_000),
        ("JITTER 2.5", 975_000, 1_025_000),
        ("SPREAD 600", 1_000_000, 1_600_000),
    ],
)
def test_jitter_is_uniform_over_its_range_at_millisecond_grain(r, write, option, low, high):
    ttls = sample_ttls(r, f"{write} {option}", 600)
    assert all(most >= low and least <= high for least, most in ttls)
    quarters = Counter(min(3, max(0, (most - low) * 4 // (high - low))) for _, most in ttls)
    assert [quarters[quarter] for quarter in range(4)] == [Between(85, 215)] * 4  # Six deviations.
    assert len({most % 1000 for _, most in ttls}) > 300


@pytest.mark.parametrize("write", WRITES)
def test_jitter_zero_is_exact(r, write):
    assert all(least <= 1_000_000 <= most for least, most in sample_ttls(r, f"{write} JITTER 0", 50))


def test_full_jitter_on_the_shortest_ttl_leaves_no_endless_key(r):
    r.pipeline([f"CGUARD.SETJ {key} 0.001 v JITTER 100" for key in range(200)])
    r.let_pass(3)
    assert r("EXISTS", *range(200)) == 0


@both_protocols
@pytest.mark.parametrize("sample", ["value", "endless", "string", "absence", "placeholder", "failed"])
def test_invalidate_removes_the_key(r, sample):
    build(r, sample, "k")
    assert r("CGUARD.INVALIDATE k") == 1
    assert r("EXISTS k") == 0
    assert r("CGUARD.INVALIDATE k") == 0


@both_protocols
@pytest.mark.parametrize(("window", "ttl"), [(300, left_of(300)), ("FOREVER", -1)])
def test_soft_invalidation_starts_the_stale_window_now(r, window, ttl):
    r("CGUARD.SET k v EX 5000 STALE", window)
    assert r("CGUARD.INVALIDATE k SOFT") == 1
    assert r("PTTL k") == ttl
    assert r.get("k") == ("stale", "v", TOKEN, 0)


@pytest.mark.parametrize("sample", ["value", "string", "absence", "placeholder"])
def test_soft_invalidation_keeps_nothing_without_a_stale_window(r, sample):
    build(r, sample, "k")
    assert r("CGUARD.INVALIDATE k SOFT") == 1
    assert r.get("k") == ("miss", None, TOKEN, 10000)


def test_soft_invalidation_of_a_missing_key_creates_none(r):
    with r.changing_nothing():
        assert r("CGUARD.INVALIDATE k SOFT") == 0


@pytest.mark.parametrize("write", ["CGUARD.SETJ k 600 other", "CGUARD.SET k other EX 600"])
def test_rewritten_key_stays_hot_under_lfu(r, write):
    r("CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0")
    r.pipeline(["SET k v", *["GET k"] * 100, write])
    assert r("OBJECT FREQ k") > 100


@pytest.mark.parametrize(("at_most", "seconds"), [(120, 120), (9000, 600)])
def test_absence_lasts_the_default_but_at_most_what_is_given(r, at_most, seconds):
    r("CONFIG SET cguard.absence-ttl 600")
    r("CGUARD.SETNULL k JITTER 0 ATMOST", at_most)
    assert r("PTTL k") == left_of(seconds)
