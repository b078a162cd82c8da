"""A filter gates only while it is known to be complete."""

import pytest
from support.client import TOKEN, both_protocols
from support.samples import build
from support.topology import catch_up, crash_and_restart, follow, restart, rewrite_aof

from harness import wait_until

# Ways to put a filter that was stored under "f" somewhere that later adds did not reach.
MOVES = {
    "restore": lambda r: r("RESTORE f 0", r("DUMP f"), "REPLACE"),
    "copy": lambda r: r.pipeline(["COPY f other", "COPY other f REPLACE"]),
    "rename": lambda r: r.pipeline(["RENAME f other", "RENAME other f"]),
    "move": lambda r: r.pipeline(["MOVE f 1", "SELECT 1"]),
    "swapdb": lambda r: r.pipeline(["SWAPDB 0 1", "SELECT 1"]),
    "reload": lambda r: r("DEBUG RELOAD"),
}


def assert_gates(r, key="f"):
    assert [r.filter_info(key, "STATE"), r.filter_info(key, "GATING")] == ["gating", 1]
    assert r("CGUARD.BF.CHECK", key, "real", "made-up") == [1, 0]
    assert r.get("cold", "FILTER", key, "made-up") == ("filtered", None, 0, 0)


def assert_lets_everything_through(r, state):
    assert [r.filter_info("f", "STATE"), r.filter_info("f", "GATING")] == [state, 0]
    assert r("CGUARD.BF.CHECK f real made-up") == [1, 1]
    assert r.get("cold", "FILTER f made-up").verdict == "miss"
    r("DEL cold")


def assert_only_a_rebuild_helps(r):
    assert "rebuild" in r.error("CGUARD.BF.COMMIT f").lower()
    token = r("CGUARD.BF.REBUILD f 0.000001 100 CURRENT")
    r("CGUARD.BF.ADD f real")
    r("CGUARD.BF.COMMIT f", token)
    assert_gates(r)


@both_protocols
def test_filter_gates_from_its_commit(r):
    r("CGUARD.BF.RESERVE f 0.000001 100")
    r("CGUARD.BF.ADD f real")
    assert_lets_everything_through(r, "loading")
    assert r("CGUARD.BF.COMMIT f") == r("CGUARD.BF.COMMIT f") == "OK"
    with r.changing_nothing():
        assert_gates(r)
    assert r.get("k", "FILTER f real") == ("miss", None, TOKEN, 10000)


def test_id_passes_as_soon_as_it_is_added(r):
    r.store_filter("f")
    reads = r.multi("CGUARD.GET k FILTER f new", "CGUARD.BF.ADD f new", "CGUARD.GET k FILTER f new")
    assert [reads[0][0], reads[2][0]] == ["filtered", "miss"]


@pytest.mark.parametrize(
    ("sample", "verdict"), [("value", "hit"), ("string", "hit"), ("absence", "negative"), ("stale", "stale")]
)
def test_filter_is_asked_only_when_there_is_nothing_to_serve(r, sample, verdict):
    r.store_filter("f")
    build(r, sample, "k")
    assert r.get("k", "FILTER f made-up").verdict == verdict


def test_missing_filter_lets_everything_through(r):
    assert r("CGUARD.BF.CHECK f a b") == [1, 1]
    assert r.get("k", "FILTER f a").verdict == "miss"
    assert r("EXISTS f") == 0


def test_filter_recreated_by_an_add_after_its_eviction_does_not_gate(start):
    r = start("--maxmemory-policy", "allkeys-random")
    r.store_filter("f", "real")
    r("CONFIG SET maxmemory 1")
    wait_until(lambda: r("EXISTS f") == 0)
    r("CONFIG SET maxmemory 0")
    assert r("CGUARD.BF.ADD f newest") == 1
    assert_lets_everything_through(r, "partial")
    assert_only_a_rebuild_helps(r)


@pytest.mark.parametrize(
    ("options", "setting", "reason"),
    [
        ("NONSCALING", "maxmemory 0", "full"),
        ("EXPANSION 1000", "cguard.filter-max-bytes 100kb", "filter-max-bytes"),
        ("", "maxmemory 1", "maxmemory"),
    ],
)
def test_add_that_cannot_be_taken_ends_gating(r, options, setting, reason):
    r.store_filter("f", "real", *range(99), options=f"0.000000001 100 {options}")
    r(f"CONFIG SET {setting}")
    assert reason in r.error("CGUARD.BF.ADD f made-up")
    r("CONFIG SET maxmemory 0")
    assert_lets_everything_through(r, "overflowed")
    assert r("CGUARD.BF.EXISTS f real") == 1
    assert_only_a_rebuild_helps(r)


def test_filter_with_room_takes_adds_at_maxmemory(r):
    r.store_filter("f")
    r("CONFIG SET maxmemory 1")
    assert r("CGUARD.BF.ADD f real") == 1
    assert_gates(r)


def test_filter_stops_at_512_layers(r):
    r.store_filter("f", options="0.000001 1 EXPANSION 1")
    assert isinstance(r("CGUARD.BF.MADD f", *range(600))[-1], Exception)
    assert r.filter_info("f", "FILTERS") == 512
    assert_lets_everything_through(r, "overflowed")


@pytest.mark.parametrize("move", MOVES)
def test_moved_filter_is_unconfirmed_until_its_next_commit(r, move):
    r.store_filter("f", "real")
    MOVES[move](r)
    assert_lets_everything_through(r, "unconfirmed")
    assert r("CGUARD.BF.MEXISTS f real made-up") == [1, 0]
    r("CGUARD.BF.COMMIT f")
    assert_gates(r)


@pytest.mark.parametrize(("away", "back"), [("RENAME f g", "RENAME g f"), ("SWAPDB 0 1", "SWAPDB 0 1")])
def test_filter_that_was_away_during_an_add_does_not_rule_it_out(r, away, back):
    r.store_filter("f", "real")
    r.pipeline([away, "CGUARD.BF.ADD f missed", back])
    assert r("CGUARD.BF.CHECK f missed") == [1]


def test_copy_leaves_its_source_gating(r):
    r.store_filter("f", "real")
    r("COPY f other")
    assert_gates(r)


def test_migrated_filter_is_unconfirmed(r, start):
    target = start()
    r.store_filter("f", "real")
    r("MIGRATE 127.0.0.1", target.server.port, "f", 0, 30000)
    assert_lets_everything_through(target, "unconfirmed")


@pytest.mark.parametrize("sample", ["filter-loading", "filter-partial", "filter-overflowed"])
@pytest.mark.parametrize("trust", ["no", "yes"])
def test_reload_does_not_make_an_incomplete_filter_complete(r, sample, trust):
    r("CONFIG SET cguard.trust-loaded-filters", trust)
    build(r, sample, "f")
    r("DEBUG RELOAD")
    assert_lets_everything_through(r, sample.removeprefix("filter-"))


def test_adds_lost_in_a_crash_are_not_turned_away(start):
    r = start()
    r.store_filter("f", "real")
    r("SAVE")
    r("CGUARD.BF.ADD f lost")
    crash_and_restart(r)
    assert [r("CGUARD.BF.EXISTS f lost"), r("CGUARD.BF.CHECK f lost")] == [0, [1]]
    assert_lets_everything_through(r, "unconfirmed")
    wait_until(lambda: "BF.COMMIT" in r.server.log(), what="a line in the log")
    r.pipeline(["CGUARD.BF.ADD f lost", "CGUARD.BF.COMMIT f"])
    assert_gates(r)


@pytest.mark.parametrize("trust", ["no", "yes"])
@pytest.mark.parametrize("preamble", [None, "yes", "no"], ids=["log", "preamble", "rewritten"])
def test_filter_from_the_aof_gates_only_if_trusted(start, preamble, trust):
    r = start("--appendonly", "yes", "--cguard.trust-loaded-filters", trust)
    r.store_filter("f", "real")
    if preamble:
        r("CONFIG SET aof-use-rdb-preamble", preamble)
        rewrite_aof(r)
    restart(r)
    assert_gates(r) if trust == "yes" else assert_lets_everything_through(r, "unconfirmed")


@pytest.mark.parametrize("trust", ["no", "yes"])
def test_filter_on_a_replica_gates_after_promotion_only_if_trusted(start, trust):
    primary, replica = start("--repl-diskless-sync", "no"), start("--cguard.trust-loaded-filters", trust)
    follow(replica, primary)
    primary.store_filter("f", "real")
    catch_up(replica, primary)
    assert [replica.filter_info("f", "STATE"), replica("CGUARD.BF.CHECK f made-up")] == ["replica", [1]]

    replica("REPLICAOF NO ONE")
    if trust == "no":
        assert_lets_everything_through(replica, "unconfirmed")
        wait_until(lambda: "BF.COMMIT" in replica.server.log(), what="a line in the log")
        replica("CGUARD.BF.COMMIT f")
    assert_gates(replica)
    assert_gates(primary)


def test_primary_that_was_demoted_for_a_while_is_unconfirmed(start):
    r, other = start(), start()
    r.store_filter("f", "real")
    r.pipeline([("REPLICAOF 127.0.0.1", other.server.port), "REPLICAOF NO ONE"])
    assert_lets_everything_through(r, "unconfirmed")
