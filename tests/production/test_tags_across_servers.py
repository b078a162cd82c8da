"""Tags on replicas, through failovers, and while slots move."""

import contextlib
import os

import pytest
from redis.crc import key_slot
from support.client import Client
from support.clock import Clock
from support.topology import catch_up, follow, move_atomically, restart

from harness import Cluster, wait_until


@pytest.mark.parametrize("synced", ["before", "after"])
def test_replica_agrees_and_stays_safe_when_promoted(start, synced):
    primary, replica = start(), start()
    if synced == "before":
        follow(replica, primary)
    primary.pipeline(
        [f"CGUARD.SET {key} old EX 600 STALE 600 TAGS 1 {key}" for key in ("dead", "soft", "alive")]
    )
    old_token = primary.lease("loading")
    primary.pipeline(["CGUARD.TAG.INVALIDATE 2 dead loading", "CGUARD.TAG.INVALIDATE 1 soft SOFT"])
    primary.lease("soft")
    (follow if synced == "after" else catch_up)(replica, primary)
    assert [replica.peek(key).verdict for key in ("dead", "soft", "alive")] == ["miss", "stale", "hit"]
    assert replica("DEBUG DIGEST") == primary("DEBUG DIGEST")
    assert replica.error("CGUARD.TAG.INVALIDATE 1 alive").startswith("READONLY")

    replica("REPLICAOF NO ONE")
    assert replica.fill("loading", "old", old_token, "EX 600 TAGS 1 loading") == 0
    assert replica.fill("loading", "new", replica.lease("loading"), "EX 600 TAGS 1 loading") == 1
    replica("CGUARD.TAG.INVALIDATE 3 soft alive loading")
    assert [replica.peek(key).verdict for key in ("soft", "alive", "loading")] == ["miss"] * 3


@pytest.mark.parametrize("load", ["disabled", "on-empty-db", "swapdb"])
def test_full_sync_leaves_each_entry_with_the_tags_of_its_database(start, load):
    primary, replica = start(), start("--repl-diskless-load", load)
    for db in range(4):
        primary.pipeline([("SELECT", db), "CGUARD.SET k old EX 600 TAGS 1 x"])
    follow(replica, primary)
    primary.pipeline(["SELECT 1", "CGUARD.TAG.INVALIDATE 1 x"])
    catch_up(replica, primary)
    assert [replica.multi(("SELECT", db), "CGUARD.GET_RO k")[1][0] for db in range(3)] == [
        "hit",
        "miss",
        "hit",
    ]
    primary.pipeline(["SELECT 0", "CGUARD.TAG.INVALIDATE 1 x"])
    catch_up(replica, primary)
    assert [replica.multi(("SELECT", db), "CGUARD.GET_RO k")[1][0] for db in (0, 2, 3)] == [
        "miss",
        "hit",
        "hit",
    ]


def test_old_primary_hears_of_an_invalidation_dated_before_its_own_fill(start, tmp_path):
    clock = Clock(tmp_path)
    old, new = start(env=clock.env), start()
    clock.step(old, 60)
    follow(new, old)
    old("CGUARD.SET k old EX 600 TAGS 1 x")
    catch_up(new, old)
    new("REPLICAOF NO ONE")
    follow(old, new)
    new("CGUARD.TAG.INVALIDATE 1 x")
    catch_up(old, new)
    assert [node.peek("k").verdict for node in (old, new)] == ["miss", "miss"]


def test_moved_entry_dies_on_a_replica_that_is_behind(start):
    primary, replica = start(), start("--cguard.lease", 0.001, "--cguard.lease-grace", 0.001, "--hz", 100)
    follow(replica, primary)
    replica.pipeline(["CONFIG SET masterauth wrong", "CLIENT KILL TYPE master"])
    primary.pipeline(
        ["CGUARD.SET k old EX 600 TAGS 1 x", "MOVE k 1", "SELECT 1", "CGUARD.TAG.INVALIDATE 1 x"]
    )
    replica.let_pass(50)
    replica("CONFIG SET masterauth", "")
    catch_up(replica, primary)
    wait_until(lambda: replica.stats()["tag_recent_bytes"] == 0, what="the replica to forget")
    replica("SELECT 1")
    assert [node.peek("k").verdict for node in (primary, replica)] == ["miss", "miss"]


def test_fill_right_after_a_restart_is_alive_in_the_aof(start):
    r = start("--appendonly", "yes")
    r("CGUARD.TAG.INVALIDATE 1 x")
    restart(r)
    r("CGUARD.SET k new EX 600 TAGS 1 x")
    restart(r)
    assert r.peek("k").verdict == "hit"


def test_hold_ends_loads_after_the_clock_has_stepped_back(start, tmp_path):
    clock = Clock(tmp_path)
    r = start(env=clock.env)
    clock.step(r, 60)
    r("CGUARD.LOCK any")
    clock.step(r, -60)
    token = r.multi("CGUARD.TAG.INVALIDATE 1 x HOLD 0.05", "CGUARD.GET k")[1][2]
    r.let_pass(50)
    assert r.fill("k", "old", token, "EX 600 TAGS 1 x") == 0


@pytest.fixture(scope="module")
def cluster():
    with Cluster(primaries=2) as cluster:
        yield cluster


@pytest.fixture(params=["classic", "atomic"])
def migration(request, cluster):
    """Clients of the node that has the key `k` and of the other, and a function that moves its slot."""
    servers = sorted(cluster.primaries, key=lambda server: server is not cluster.owner("k"))
    with contextlib.closing(Client(servers[0])) as source, contextlib.closing(Client(servers[1])) as target:
        if request.param == "classic":
            yield source, target, lambda: cluster.move_slot(key_slot(b"k"), *servers)
        else:
            yield source, target, lambda: move_atomically(cluster, source, target)
        for node in (source, target):
            node("FLUSHALL")
            node.server.check()


@pytest.mark.parametrize("first", ["source", "target"])
def test_entry_that_moves_between_the_two_invalidations_is_dead(migration, request, first):
    source, target, move = migration
    tag = request.node.name
    source.pipeline(
        [("CGUARD.SET k old EX 600 TAGS 1", tag), ("CGUARD.SET {k}alive v EX 600 TAGS 1", tag + "2")]
    )
    token = source.lease("{k}loading")
    earlier, later = (source, target) if first == "source" else (target, source)
    earlier("CGUARD.TAG.INVALIDATE 1", tag)
    move()
    if first == "target":  # The source has yet to hear of it, and no longer has the entry.
        assert target.peek("k").verdict == "miss"
        later("CGUARD.TAG.INVALIDATE 1", tag)
    assert [target.peek(key).verdict for key in ("k", "{k}alive")] == ["miss", "hit"]
    assert target("CGUARD.SET {k}loading old EX 600 TOKEN", token, "TAGS", 1, tag) == 0
    target("CGUARD.TAG.INVALIDATE 1", tag + "2")
    assert target.peek("{k}alive").verdict == "miss"


def test_invalidations_do_not_disturb_an_atomic_migration(cluster):
    servers = sorted(cluster.primaries, key=lambda server: server is not cluster.owner("k"))
    with contextlib.closing(Client(servers[0])) as source, contextlib.closing(Client(servers[1])) as target:
        source.pipeline([f"CGUARD.SET {{k}}{n} old EX 600 TAGS 1 moving:{n}" for n in range(2000)])
        source("CONFIG SET rdb-key-save-delay 100")
        invalidated = []

        def invalidate_one_more():
            invalidated.append(len(invalidated))
            for node in (target, source):
                node("CGUARD.TAG.INVALIDATE 1", f"moving:{invalidated[-1]}")

        try:
            move_atomically(cluster, source, target, meanwhile=invalidate_one_more)
        finally:
            source("CONFIG SET rdb-key-save-delay 0")
        reads = target.pipeline([f"CGUARD.GET_RO {{k}}{n}" for n in range(2000)])
        assert [n for n, read in enumerate(reads) if read[0] != "hit"] == invalidated[:2000]
        target("FLUSHALL")


def test_entry_without_a_ttl_is_swept_though_an_import_hid_it(cluster):
    servers = sorted(cluster.primaries, key=lambda server: server is not cluster.owner("k"))
    with contextlib.closing(Client(servers[0])) as source, contextlib.closing(Client(servers[1])) as target:
        source("CGUARD.SET k old EX 600 STALE FOREVER TAGS 1 endless")
        source.pipeline([("SET", f"{{k}}{n}", os.urandom(2000)) for n in range(2000)])
        source("CONFIG SET rdb-key-save-delay 500")
        try:
            move_atomically(cluster, source, target, lambda: target("CGUARD.TAG.INVALIDATE 1 other"))
        finally:
            source("CONFIG SET rdb-key-save-delay 0")
        target("CGUARD.TAG.INVALIDATE 1 endless")
        wait_until(lambda: not target("EXISTS k"), what="the sweep")
        target("FLUSHALL")
