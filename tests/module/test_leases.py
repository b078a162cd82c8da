"""Who may fill a key, and how a lease ends."""

import pytest
from support.client import TOKEN, Between, both_protocols, left_of

pytestmark = both_protocols

REVOCATIONS = [
    "DEL k",
    "UNLINK k",
    "SET k other",
    "FLUSHALL",
    "RENAME k elsewhere",
    "PEXPIREAT k 1",
    "CGUARD.INVALIDATE k",
    "CGUARD.INVALIDATE k SOFT",
    "CGUARD.INVALIDATE k HOLD 60",
    "CGUARD.SET k other EX 600",
    "CGUARD.SETJ k 600 other",
    "CGUARD.SETNULL k",
]


def lapsed_lease(r, key):
    token = r.lease(key, "LEASE 0.001")
    r.let_pass(2)
    return token


@pytest.mark.parametrize(
    ("fill", "served"),
    [("CGUARD.SET k v EX 600 TOKEN", ("hit", "v", 0)), ("CGUARD.SETNULL k TOKEN", ("negative", None, 0))],
)
def test_token_fills_once(r, fill, served):
    token = r.lease("k")
    assert r(fill, token) == 1
    assert r.fill("k", "again", token) == 0
    assert r.get("k")[:3] == served


@pytest.mark.parametrize("revocation", REVOCATIONS)
@pytest.mark.parametrize("stale", [False, True], ids=["cold", "stale"])
def test_revoked_token_can_do_nothing(r, revocation, stale):
    if stale:
        r.store_stale("k", "old")
    token = r.lease("k")
    r(revocation)
    with r.changing_nothing():
        assert r.fill("k", "late", token) == 0
        assert r("CGUARD.SETNULL k TOKEN", token) == 0
        assert [r(f"CGUARD.{name} k", token) for name in ("FAIL", "EXTEND", "UNLOCK")] == [0, 0, 0]


def test_revoked_token_stays_refused_under_the_next_lease(r):
    revoked = r.lease("k")
    r("DEL k")
    current = r.lease("k")
    assert r.fill("k", "old", revoked) == 0
    assert r.fill("k", "new", current) == 1


def test_token_that_was_never_granted_for_the_key_is_refused(r):
    earlier, token, later = r.lease("a"), r.lease("k"), r.lease("b")
    assert [r.fill("k", "v", wrong) for wrong in (1, earlier, later, 2**53 - 1)] == [0, 0, 0, 0]
    assert r.fill("k", "v", token) == 1


def test_tokens_grow_with_each_grant_of_any_kind(r):
    grants = ("CGUARD.GET k{}", "CGUARD.LOCK lock{}", "CGUARD.BF.REBUILD f{}")
    replies = r.pipeline([grant.format(i) for i in range(300) for grant in grants])
    tokens = [reply[2] if isinstance(reply, list) else reply for reply in replies]
    assert tokens == sorted(set(tokens)) == [TOKEN] * 900


def test_key_outlives_its_lease_by_a_minute(r):
    r.lease("k", "LEASE 100")
    assert r("PTTL k") == left_of(160)


def test_lease_does_not_shorten_a_stale_window(r):
    r.store_stale("k", "v", window=5000)
    r.lease("k", "LEASE 1")
    assert r("PTTL k") == left_of(5000)


@pytest.mark.parametrize("winner", [0, 1, 2])
def test_first_fill_wins_among_all_tokens_since_the_last_write(r, winner):
    tokens = [lapsed_lease(r, "k"), lapsed_lease(r, "k"), r.lease("k")]
    assert r.fill("k", "first", tokens[winner]) == 1
    assert [r.fill("k", "second", token) for token in tokens] == [0, 0, 0]
    assert r.get("k").value == "first"


def test_fail_starts_a_backoff_of_a_second_by_default(r):
    token = r.lease("k")
    r("CONFIG SET cguard.retries 0")
    assert r.multi(("CGUARD.FAIL k", token), "CGUARD.GET k") == [1, ["failed", None, 0, Between(1, 1000)]]


def test_lease_is_granted_again_after_the_backoff(r):
    r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 0.005)
    r.let_pass(5)
    assert r.get("k") == ("miss", None, TOKEN, 10000)


def test_backoff_may_be_longer_than_the_lease_and_its_grace(r):
    r("CGUARD.FAIL k", r.lease("k", "LEASE 1"), "BACKOFF", 5000)
    assert r("PTTL k") > 4_900_000


def test_only_the_latest_token_can_fail_and_only_once(r):
    older, latest = lapsed_lease(r, "k"), lapsed_lease(r, "k")
    assert [r("CGUARD.FAIL k", token) for token in (older, latest, latest)] == [0, 1, 0]


def test_fail_after_a_fill_is_refused(r):
    token = r.lease("k")
    r.fill("k", "v", token)
    assert r("CGUARD.FAIL k", token) == 0
    assert r.get("k").verdict == "hit"


def test_slow_load_still_fills_after_a_later_one_failed(r):
    slow = lapsed_lease(r, "k")
    r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
    assert r.fill("k", "v", slow) == 1
    assert r.get("k").verdict == "hit"


def test_unlock_gives_a_lease_up_without_a_backoff(r):
    token = r.lease("k")
    assert [r("CGUARD.UNLOCK k", held) for held in (token + 1, token, token)] == [0, 1, 0]
    assert r.lease("k") > token


@pytest.mark.parametrize(("length", "seconds"), [("5000", 5000), ("100", 100), ("", 10)])
def test_extend_sets_the_end_of_a_lease(r, length, seconds):
    token = r.lease("k", "LEASE 600")
    assert r(f"CGUARD.EXTEND k {token} {length}") == 1
    assert r.get("k") == ("busy", None, 0, left_of(seconds))
    assert r("PTTL k") > (seconds + 50) * 1000


def test_lease_that_has_run_out_has_no_holder(r):
    token = lapsed_lease(r, "k")
    assert [r("CGUARD.EXTEND k", token), r("CGUARD.UNLOCK k", token)] == [0, 0]
    assert r.fill("k", "v", token) == 1


def fail_and_read(r, token):
    return r.multi(("CGUARD.FAIL k", token), "CGUARD.GET k")[1]


def test_first_two_failures_in_a_row_pass_the_lease_on(r):
    r("CONFIG SET cguard.backoff 600")
    for _ in range(2):  # A fill begins the count anew.
        token = r.lease("k")
        for _ in range(2):
            verdict, _, token, _ = fail_and_read(r, token)
            assert verdict in ("miss", "stale") and token
        r.fill("k", "v", token, "PX 1 JITTER 0 STALE 600")
        r.let_pass(2)


def test_waiter_inherits_the_lease_of_a_first_failure(r):
    token = r.lease("k")
    first, second = (r.waiter("CGUARD.GET k WAIT 60") for _ in range(2))
    r("CGUARD.FAIL k", token)
    r.fill("k", "v", first.answer().token)
    assert second.answer().value == "v"


def test_origin_that_always_fails_gets_one_load_for_each_backoff(r):
    r("CONFIG SET cguard.backoff 0.02")
    token = fail_and_read(r, fail_and_read(r, r.lease("k"))[2])[2]
    for _ in range(3):
        assert fail_and_read(r, token) == ["failed", None, 0, Between(1, 20)]
        r.let_pass(20)
        token = r.lease("k")
