"""Tags on one server: what an invalidation does, and what it leaves behind."""

import pytest
import redis
from support.client import TOKEN, both_protocols, left_of
from support.topology import rewrite_aof

from harness import wait_until


def store(r, key, tags, options="EX 600", value="old"):
    tags = tags.split()
    return r("CGUARD.SET", key, value, *options.split(), "TAGS", len(tags), *tags)


def invalidate(r, tags, options=""):
    return r(f"CGUARD.TAG.INVALIDATE {len(tags.split())} {tags} {options}")


def verdicts(r, keys):
    return [r.peek(key).verdict for key in keys.split()]


@both_protocols
def test_invalidation_ends_every_entry_with_the_tag_and_no_other(r):
    for key, tags in {"a": "x", "b": "x y", "c": "y", "d": "z"}.items():
        store(r, key, tags)
    r.pipeline(["CGUARD.SETNULL absent TAGS 1 x", "CGUARD.SET untagged v EX 600"])
    assert invalidate(r, "x unknown") == "OK"
    assert verdicts(r, "a b absent c d untagged") == ["miss"] * 3 + ["hit"] * 3
    assert [read[0] for read in r("CGUARD.MGET 4 c a b a")] == ["hit", "miss", "miss", "busy"]


def test_refill_is_alive_until_the_next_invalidation(r):
    for _ in range(3):
        assert r.fill("k", "v", r.lease("k"), "EX 600 TAGS 1 x") == 1
        assert r.get("k").verdict == "hit"
        invalidate(r, "x")


def test_fill_replaces_the_tags(r):
    store(r, "k", "x")
    store(r, "k", "y")
    invalidate(r, "x")
    assert verdicts(r, "k") == ["hit"]


def test_fill_older_than_an_invalidation_is_refused_though_no_entry_had_the_tag(r):
    tokens = {key: r.lease(key) for key in ("a", "b", "c")}
    invalidate(r, "x")
    assert r.fill("a", "old", tokens["a"], "EX 600 TAGS 2 y x") == 0
    assert r("CGUARD.SETNULL b TAGS 1 x TOKEN", tokens["b"]) == 0
    assert r.fill("c", "v", tokens["c"], "EX 600 TAGS 1 y") == 1
    assert r.get("a")[:3] == ("miss", None, TOKEN)


def test_refused_fill_passes_its_lease_to_a_waiter(r):
    token = r.lease("k")
    invalidate(r, "x")
    waiter = r.waiter("CGUARD.GET k WAIT 60")
    r.fill("k", "old", token, "EX 600 TAGS 1 x")
    assert waiter.answer()[:3] == ("miss", None, TOKEN)


def test_invalidation_revokes_a_refresh_whatever_its_new_tags(r):
    store(r, "k", "x", "PX 1 STALE 600")
    r.let_pass(2)
    token = r.lease("k")
    waiter = r.waiter("CGUARD.GET k NOSTALE WAIT 60")
    invalidate(r, "x")
    heir = waiter.answer()
    assert heir[:3] == ("miss", None, TOKEN)
    assert [r.fill("k", "old", token, "EX 600 TAGS 1 y"), r.fill("k", "new", heir.token)] == [0, 1]


def test_soft_opens_the_stale_window_and_a_hard_one_still_ends_it(r):
    store(r, "k", "x", "EX 600 STALE 600")
    store(r, "windowless", "x")
    invalidate(r, "x", "SOFT")
    assert [r.get("k")[:3], r.get("k")[:3]] == [("stale", "old", TOKEN), ("stale", "old", 0)]
    assert verdicts(r, "windowless") == ["miss"]
    invalidate(r, "x")
    assert verdicts(r, "k") == ["miss"]


def test_second_soft_invalidation_opens_no_window_again(r):
    store(r, "k", "x", "EX 600 STALE 0.01")
    invalidate(r, "x", "SOFT")
    r.let_pass(10)
    assert r.multi("CGUARD.TAG.INVALIDATE 1 x SOFT", "CGUARD.GET_RO k")[1][0] == "miss"


def test_what_is_stored_during_a_hold_ends_with_it(start):
    r = start()
    invalidate(r, "x", "HOLD 600")
    store(r, "a", "x", "EX 9000 STALE FOREVER")
    r.fill("b", "v", r.lease("b"), "EX 9000 TAGS 1 x")
    store(r, "c", "y", "EX 9000 JITTER 0")
    assert [r("PTTL", key) for key in "abc"] == [left_of(600), left_of(600), left_of(9000)]


def test_load_begun_during_a_hold_cannot_fill_after_it(r):
    token = r.multi("CGUARD.TAG.INVALIDATE 1 x HOLD 0.05", "CGUARD.GET k")[1][2]
    r.let_pass(50)
    assert r.fill("k", "old", token, "EX 600 TAGS 1 x") == 0


@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
@pytest.mark.parametrize(
    ("steps", "db"),
    [
        (["COPY k n"], 0),
        (["COPY k n DB 1"], 1),
        (["RENAME k n"], 0),
        (["RENAME k n", "MOVE n 1"], 1),
        (["RENAME k n", "SWAPDB 0 1"], 1),
        (["RENAME k n", "DEBUG RELOAD"], 0),
        (["RESTORE n 0"], 0),
    ],
)
@pytest.mark.parametrize("invalidated", ["before", "after", "never"])
def test_entry_keeps_its_state_and_its_tags_wherever_it_goes(r, request, steps, db, invalidated, soft):
    tag = request.node.name  # The shared server remembers earlier tests' invalidations.
    store(r, "k", tag, "EX 600 STALE 600")
    if invalidated == "before":
        invalidate(r, tag, "SOFT" * soft)
    for step in steps:
        r(step, *[r("DUMP k")] * step.startswith("RESTORE"))
    if db:
        invalidate(r, tag if invalidated == "never" else "other")
    r("SELECT", db)
    if invalidated == "after":
        invalidate(r, tag, "SOFT" * soft)
    expected = "hit" if invalidated == "never" else "stale" if soft else "miss"
    # A moved entry that has missed an invalidation is not told which kind it was.
    allowed = {expected, "miss"} if "MOVE n 1" in steps and invalidated == "after" else {expected}
    assert r.peek("n").verdict in allowed


def test_moved_entry_that_has_been_read_follows_its_new_database(r):
    store(r, "k", "read-after-moving", "EX 600 STALE 600")
    r.pipeline(["MOVE k 1", "SELECT 1", "CGUARD.GET_RO k", "CGUARD.TAG.INVALIDATE 1 read-after-moving SOFT"])
    assert verdicts(r, "k") == ["stale"]


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("db", [0, 1, 2])
def test_migrate_to_any_database_carries_no_dead_entry_alive(start, moved, db):
    r, target = start(), start()
    r("SELECT", int(not moved))
    store(r, "dead", "x")
    store(r, "alive", "y")
    r.pipeline([*["MOVE dead 1", "MOVE alive 1"] * moved, "SELECT 1", "CGUARD.TAG.INVALIDATE 1 x"])
    r("MIGRATE 127.0.0.1", target.server.port, "", db, 30_000, "KEYS", "dead", "alive")
    target("SELECT", db)
    assert verdicts(target, "dead alive") == ["miss", "hit"]


def test_migrate_to_a_database_that_does_not_exist_takes_no_memory(start):
    r, target = start(), start()
    store(r, "k", "x")
    before = r.info("memory")["used_memory"]
    assert "out of range" in r.error("MIGRATE 127.0.0.1", target.server.port, "k", 1_000_000, 30_000)
    assert r.info("memory")["used_memory"] < before + 2_000_000


def test_dead_entry_does_not_revive_by_moving_back(r):
    store(r, "k", "moving")
    r.pipeline(["MOVE k 1", "SELECT 1", "CGUARD.TAG.INVALIDATE 1 moving", "MOVE k 0", "SELECT 0"])
    assert verdicts(r, "k") == ["miss"]


@pytest.mark.parametrize("forgotten", [False, True])
def test_dump_from_before_an_invalidation_restores_dead(start, forgotten):
    r = start("--cguard.lease", 0.001, "--cguard.lease-grace", 0.001) if forgotten else start()
    store(r, "k", "x")
    dump = r("DUMP k")
    r.pipeline(["DEL k", "CGUARD.TAG.INVALIDATE 1 x"])
    wait_until(lambda: r.stats()["tags"] == (not forgotten))
    r("RESTORE k 0", dump)
    assert verdicts(r, "k") == ["miss"]


@pytest.mark.parametrize("how", ["log", "rewrite", "snapshot"])
def test_files_keep_the_dead_dead_and_the_living_tagged(start, how):
    r = start("--appendonly", "yes", "--aof-use-rdb-preamble", "no")
    store(r, "dead", "x")
    store(r, "soft", "y", "EX 600 STALE 600")
    token = r.lease("loading")
    r.pipeline(["CGUARD.TAG.INVALIDATE 1 x", "CGUARD.TAG.INVALIDATE 1 y SOFT"])
    store(r, "alive", "x y")
    if how == "rewrite":
        rewrite_aof(r)
    r("SAVE")
    r.close()
    r.server.restart("--appendonly", "no" if how == "snapshot" else "yes")
    assert verdicts(r, "dead soft alive") == ["miss", "stale", "hit"]
    assert r.fill("loading", "old", token, "EX 600 TAGS 1 any") == 0
    invalidate(r, "y")
    assert verdicts(r, "soft alive") == ["miss", "miss"]


@pytest.mark.parametrize("reloaded", [False, True])
def test_dead_entry_without_a_ttl_is_removed(start, reloaded):
    r = start("--hz", 100)
    for db in (0, 3):
        r("SELECT", db)
        r.pipeline([f"CGUARD.SET k{n} v EX 600 STALE FOREVER TAGS 1 t{n % 2}" for n in range(2000)])
        r.multi("CGUARD.TAG.INVALIDATE 1 t0")
        if reloaded:
            r("DEBUG RELOAD")
        wait_until(lambda: r("DBSIZE") == 1000, what="the sweep")
        assert r.peek("k1").verdict == "hit"
    invalidate(r, "t1")
    wait_until(lambda: r("DBSIZE") == 0, what="the second sweep")


def begin_long_sweep(r):
    """Returns when it has passed database 0. It stays in database 1 until that is flushed."""
    r.pipeline(["SELECT 1", "DEBUG POPULATE 300000", "SELECT 0"])
    store(r, "marker", "marker", "EX 600 STALE FOREVER")
    invalidate(r, "marker")
    wait_until(lambda: r("DBSIZE") == 0, what="the sweep to begin")


def finish_sweep(r):
    r.pipeline(["SELECT 1", "FLUSHDB", "SELECT 0"])
    wait_until(lambda: not r.stats()["tag_sweep"], what="the sweep to end")


@pytest.mark.parametrize("move", ["SWAPDB 0 2", "MOVE k 0", "COPY k k DB 0"])
@pytest.mark.parametrize("dies", ["before", "after"])
def test_entry_without_a_ttl_that_moves_behind_the_sweep_is_removed(start, move, dies):
    r = start()
    r("SELECT 2")
    store(r, "k", "x", "EX 600 STALE FOREVER")
    begin_long_sweep(r)
    r.pipeline(["SELECT 2", *["CGUARD.TAG.INVALIDATE 1 x"] * (dies == "before"), move])
    finish_sweep(r)
    if dies == "after":
        invalidate(r, "x")
    wait_until(lambda: r("DBSIZE") == 0, what="the dead entry to go")


@pytest.mark.parametrize("move", ["MOVE k 1", "COPY k k DB 1"])
def test_entry_without_a_ttl_that_arrives_dead_is_removed(start, move):
    r = start()
    store(r, "k", "x", "EX 600 STALE FOREVER")
    r.pipeline(["SELECT 1", "CGUARD.TAG.INVALIDATE 1 x", "SELECT 0"])
    wait_until(lambda: not r.stats()["tag_sweep"], what="the sweep to end")
    r.pipeline([move, "SELECT 1"])
    wait_until(lambda: r("DBSIZE") == 0, what="the dead entry to go")


def test_sweeping_stops_when_every_entry_has_a_ttl(start):
    r = start("--hz", 100)
    r("DEBUG POPULATE 30000")
    store(r, "k", "x", "EX 600 STALE FOREVER")

    def has_stopped_while_busy():
        store(r, "mortal", "x")
        r.pipeline(["RENAME mortal renamed", "CGUARD.TAG.INVALIDATE 1 x"])
        return not r.stats()["tag_sweep"]

    wait_until(has_stopped_while_busy)
    assert r("EXISTS k") == 0


@pytest.mark.parametrize("removal", ["FLUSHALL ASYNC", "FLUSHALL SYNC", "expiry"])
def test_tags_cost_nothing_once_their_entries_are_gone(start, removal):
    r = start("--cguard.lease", 0.01, "--cguard.lease-grace", 0.01, "--hz", 100)
    ttl = 0.05 if removal == "expiry" else 600
    r.pipeline([f"CGUARD.SET k{n} v EX {ttl} TAGS 2 all t{n}" for n in range(5000)])
    r.pipeline([f"CGUARD.TAG.INVALIDATE 1 t{n}" for n in range(0, 10_000, 2)])
    if removal != "expiry":
        assert r.stats()["tags"] > 5000
        r(removal)
    gauges = ("tags", "tag_bytes", "tag_recent_bytes")
    wait_until(lambda: not any(map(r.stats().get, gauges)), what="the tags to be freed")


def test_past_its_memory_for_invalidations_the_server_refuses_older_fills(start):
    r = start("--cguard.tag-memory", "10kb")
    token = r.lease("k")
    r.pipeline([f"CGUARD.TAG.INVALIDATE 1 t{n}" for n in range(1000)])
    stats = r.stats()
    assert stats["tag_recent_bytes"] <= 10 * 1024 and stats["tags"] + stats["tags_forgotten"] == 1000
    assert r.fill("k", "old", token, "EX 600 TAGS 1 t0") == 0
    assert r.fill("k", "new", r.lease("k"), "EX 600 TAGS 1 t0") == 1


def test_lowered_memory_for_invalidations_is_given_back_in_steps(start):
    r = start()
    r.pipeline([("CGUARD.TAG.INVALIDATE", 1000, *range(n, n + 1000)) for n in range(0, 20_000, 1000)])
    r("CONFIG SET cguard.tag-memory 10kb")
    invalidate(r, "x")
    assert 0 < r.stats()["tags_forgotten"] < 1000
    r.pipeline(["CGUARD.TAG.INVALIDATE 1 x"] * 200)
    assert r.stats()["tag_recent_bytes"] <= 10 * 1024


def test_long_load_is_not_refused_for_another_tags_invalidation(start):
    r = start("--cguard.lease", 0.001, "--cguard.lease-grace", 0.001, "--hz", 100)
    token = r.lease("k", "LEASE 600")
    invalidate(r, "other")
    r.let_pass(50)
    assert r.fill("k", "v", token, "EX 600 TAGS 1 x") == 1


def test_eviction_gets_the_memory_of_tags_back_at_once(start):
    r = start("--maxmemory-policy", "allkeys-lru")
    r.pipeline(
        [
            ("CGUARD.SET", n, "v" * 1000, "EX", 600, "TAGS", 10, *range(n * 10, n * 10 + 10))
            for n in range(2000)
        ]
    )
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] * 4 // 5)
    wait_until(lambda: r("SET any v") and r.info("stats")["current_eviction_exceeded_time"] == 0)
    assert 1300 < r("DBSIZE") < 2000


def test_tags_count_in_memory_usage(r):
    r("CGUARD.SET a v EX 600")
    store(r, "b", "x" * 1000, value="v")
    assert 1000 < r("MEMORY USAGE b") - r("MEMORY USAGE a") < 1500


@pytest.mark.parametrize(
    "command", ["CGUARD.SET k v EX 60 TAGS", "CGUARD.SETNULL k TAGS", "CGUARD.TAG.INVALIDATE"]
)
def test_limits_are_errors_that_store_nothing(r, command):
    with r.changing_nothing():
        assert "from 1 to 1024" in r.error(command, 1025, *range(1025))
        assert "1025 bytes, over the limit of 1024" in r.error(command, 1, "x" * 1025)
        assert "more than the tags given" in r.error(command, 2, "x")
    assert r(command, 1024, *(f"{n:04}".ljust(1024, "\xff") for n in range(1024))) in (1, "OK")


def test_tag_may_be_spelled_like_an_option(r):
    assert r("CGUARD.SET k v TAGS 2 TOKEN SOFT EX 600 STALE 600") == 1
    assert r.multi("CGUARD.TAG.INVALIDATE 1 SOFT", "CGUARD.GET_RO k")[1][0] == "miss"


@pytest.mark.parametrize("scripted", [False, True])
def test_invalidating_needs_write_access_to_each_name(r, scripted):
    r("ACL SETUSER tester reset on nopass +@all ~app:* %R~shared:*", "(+get ~secret)", "(+@all %W~other:*)")
    (user := r.peer())("AUTH tester any")
    prefix = ["EVAL", "return redis.call(unpack(ARGV))", 0] * scripted
    store(user, "app:k", "app:t shared:t secret")
    for tags in ("shared:t", "secret", "app:t secret", "app:t other:t", "_CGUARD_WRITES"):
        with pytest.raises(redis.ResponseError, match="permissions"):
            user(*prefix, "CGUARD.TAG.INVALIDATE", len(tags.split()), *tags.split())
    assert verdicts(r, "app:k") == ["hit"]
    assert user(*prefix, "CGUARD.TAG.INVALIDATE", 1, "other:t") == "OK"
    assert user(*prefix, "CGUARD.TAG.INVALIDATE", 1, "app:t") == "OK"
    assert verdicts(r, "app:k") == ["miss"]
    r("ACL DELUSER tester")


def test_full_server_takes_invalidations(r):
    store(r, "k", "x")
    r("CONFIG SET maxmemory 1")
    assert (invalidate(r, "x"), verdicts(r, "k")) == ("OK", ["miss"])


@pytest.mark.parametrize("protocol", [2])
@pytest.mark.parametrize(
    ("command", "name"),
    [("CGUARD.TAG.INVALIDATE 1 x", "__cguard__:tag:x"), ("SWAPDB 0 1", "__cguard__:reset")],
)
def test_tracking_clients_hear_of_it(r, command, name):
    listener = r.peer()
    r.peer()("CLIENT TRACKING ON BCAST PREFIX __cguard__: REDIRECT", listener("CLIENT ID"))
    listener("SUBSCRIBE __redis__:invalidate")
    r(command)
    assert listener.receive()[2] == [name]


def test_plain_read_under_a_rule_sees_a_dead_entry_as_no_key(r):
    r("CONFIG SET cguard.protect *")
    store(r, "k", "x")
    assert r("GET k") == "old"
    invalidate(r, "x")
    assert [r("GET k"), r("MGET k")] == [None, [None]]
