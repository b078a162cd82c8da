"""What any client must do on Cluster."""

import itertools

import pytest
from faults import frozen
from redis.crc import key_slot
from remote import Thrown, results

from harness import Cluster, Server, wait_until
from harness.server import HOST

KEYS = [f"user:{n}" for n in range(30)]


def redirects(cluster):
    lines = "".join(cluster.call(server, "INFO", "errorstats") for server in cluster.servers).split()
    return [line for line in lines if "MOVED" in line]


def waiters(cluster):
    return sum(server.client().info("cguard")["cguard_waiters"] for server in cluster.servers)


def test_keys_and_tags_need_no_hash_tags_and_no_redirects(cluster, connect):
    guard = connect(cluster)
    before = redirects(cluster)
    assert results(guard.start(KEYS, "old", tags=["t"])) == ["old"] * 30
    assert results(guard.start(KEYS, "new")) == ["old"] * 30
    guard.invalidate_tags("t")
    assert results(guard.start(KEYS, "new")) == ["new"] * 30
    guard.invalidate(*KEYS)
    assert results(guard.start(KEYS, "newer")) == ["newer"] * 30
    assert redirects(cluster) == before


def test_a_filter_may_be_in_another_slot(cluster, connect):
    guard, owner = connect(cluster), cluster.owner("users")
    cluster.call(
        owner, "CGUARD.BF.COMMIT", "users", cluster.call(owner, "CGUARD.BF.REBUILD", "users", 1e-6, 1000)
    )
    for key in KEYS[:5]:
        guard.created(key, filter="users", item=key)
    for row in ("old", "new"):
        assert [guard.get(key, row, filter="users", item=key, stale=600) for key in KEYS] == [row] * 5 + [
            None
        ] * 25
        guard.invalidate(*KEYS, soft=True)
    assert len(guard.loads) == 10


def test_reads_and_waits_follow_a_slot_that_moves(cluster, connect):
    guard, slot, source = connect(cluster), key_slot(b"m"), cluster.owner("m")
    target = next(server for server in cluster.primaries if server is not source)
    guard.get("{m}old", "old")
    cluster.begin_move(slot, source, target)
    callers = guard.start(["{m}new"] * 10)
    load = guard.load(1)
    callers += connect(cluster).start(["{m}new"] * 10)
    wait_until(lambda: waiters(cluster))
    load.end("new")
    assert results(callers) == ["new"] * 20
    cluster.move_keys(slot, source, target)
    cluster.end_move(slot, source, target)
    wait_until(lambda: cluster.agreed_owner("m"))
    assert [guard.get(key, "again") for key in ("{m}old", "{m}new")] == ["old", "new"]


def test_a_tag_reaches_a_node_that_is_importing_its_first_slot(connect):
    announced = ("--cluster-announce-ip", HOST)  # A lone node does not know its own address.
    with Cluster(*announced, primaries=1) as cluster, Server("--cluster-enabled", "yes") as newcomer:
        guard, (source,) = connect(cluster), cluster.primaries
        guard.get("k", "old", tags=["t"])
        cluster.call(source, "CLUSTER", "MEET", HOST, newcomer.port)
        wait_until(lambda: cluster.node_id(newcomer) in cluster.call(source, "CLUSTER", "NODES"))
        wait_until(lambda: "cluster_state:ok" in cluster.call(newcomer, "CLUSTER", "INFO"))
        cluster.begin_move(key_slot(b"k"), source, newcomer)
        cluster.move_keys(key_slot(b"k"), source, newcomer)
        assert cluster.call(newcomer, "DBSIZE") == 1
        guard.invalidate_tags("t")
        assert guard.get("k", "new") == "new"


def test_one_frozen_node_costs_only_its_own_keys(connect):
    with Cluster("--cluster-node-timeout", 600_000, primaries=2) as cluster:
        guard = connect(cluster, timeout=0.8)
        sick, well = (next(key for key in KEYS if cluster.owner(key) is node) for node in cluster.primaries)
        for key in (sick, well):
            cluster.call(cluster.owner(key), "CGUARD.SET", key, '"old"', "EX", 600, "TAGS", 1, key)
        wait_until(lambda: results(guard.start([sick, well], "direct")) == ["old", "old"])
        with frozen(cluster.primaries[0]):
            assert guard.get(sick, "direct") == "direct"
            with pytest.raises(Thrown, match="NotDelivered"):
                guard.invalidate_tags(sick)
            wait_until(lambda: guard.get(well, "direct") == "old")
        assert guard.get(sick, "new") == "new"
        wait_until(lambda: cluster.call(cluster.primaries[0], "CGUARD.GET_RO", sick)[1] != '"old"')


def test_a_replica_takes_over_from_a_dead_primary(connect):
    with Cluster(primaries=1, replicas=1) as cluster:
        (primary,), (replica,) = cluster.primaries, cluster.replicas
        cluster.call(primary, "CGUARD.SET", "k", '"old"', "EX", 600, "TAGS", 1, "t")
        wait_until(lambda: len(cluster.call(primary, "CLUSTER", "SLOTS")[0]) == 4, what="a listed replica")
        guard, rows = connect(cluster), itertools.count()
        assert guard.get("k", "direct") == "old"
        primary.kill()
        with pytest.raises(Thrown, match="NotDelivered"):
            guard.invalidate_tags("t")
        cluster.call(replica, "CLUSTER", "FAILOVER", "TAKEOVER")

        def is_cached():
            first, second = guard.get("k", next(rows)), guard.get("k", next(rows))
            assert first != "old"
            return first == second

        wait_until(is_cached)
