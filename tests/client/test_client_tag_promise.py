"""A read that begins after a tag's invalidation never gets a row from before it, whatever the servers do."""

import contextlib
import random
import threading
import time

import pytest
from adapter import PATIENCE, background, outcomes
from cguard import NotDelivered
from redis.crc import key_slot
from support.client import Client
from support.topology import move_atomically

from harness import Cluster, Sentinels, Server, wait_until
from harness.server import HOST

PATIENT = {"timeout": 2}
KEYS = [f"{{{slot}}}:{n}" for slot in "kxyz" for n in range(3)]


@contextlib.contextmanager
def checked_traffic(guards, seed):
    """Readers and a writer on a versioned origin. No read may get a row from before an invalidation."""
    versions, promised, done, wrong = [0] * 3, [0] * 3, threading.Event(), []
    counts = {"reads": 0, "writes": 0}

    def load(n):
        row = versions[n % 3]
        time.sleep(0.003)
        return row

    def read(guard, rng):
        options = rng.choice([{}, {"stale": 600}, {"never_stale": True}, {"stale": 600, "background": True}])
        while not done.wait(0.002):
            n = rng.randrange(12)
            least = promised[n % 3]
            row = guard.get(
                KEYS[n], lambda n=n: load(n), ttl=rng.choice([0.05, 600]), tags=f"t:{n % 3}", **options
            )
            counts["reads"] += 1
            if row < least:
                wrong.append((n, row, least))

    def write(rng):
        while not done.wait(0.005):
            group = rng.randrange(3)
            versions[group] += 1
            with contextlib.suppress(NotDelivered):
                rng.choice(guards).invalidate_tags(f"t:{group}")
                promised[group] = versions[group]
                counts["writes"] += 1

    def go_on():
        before = dict(counts)
        wait_until(lambda: all(counts[name] > before[name] + 30 for name in counts), 2 * PATIENCE)

    workers = [background(read, guards[n % len(guards)], random.Random(seed + n)) for n in range(8)]
    workers.append(background(write, random.Random(seed)))
    try:
        go_on()
        yield go_on
        go_on()
    finally:
        done.set()
    assert (outcomes(workers), wrong) == ([None] * 9, [])


def test_the_promise_holds_through_a_restart(start, app):
    r = start("--appendonly", "yes", "--appendfsync", "always")
    with checked_traffic([app.guard(r.server, PATIENT) for _ in range(2)], seed=1):
        r.server.restart()


def test_it_holds_through_a_failover(app):
    with Sentinels() as group:
        clients = [app.redis.Sentinel(group.addresses).master_for(group.SERVICE) for _ in range(2)]
        with checked_traffic([app.guard(client, PATIENT) for client in clients], seed=2):
            group.hand_over(group.replicas[0])


def test_it_holds_through_a_clusters_failover(app):
    with Cluster("--cluster-node-timeout", 3000, primaries=2, replicas=1) as cluster:
        primary = cluster.owner("k")
        heir = cluster.replicas[cluster.primaries.index(primary)]
        guards = [app.guard(cluster, PATIENT) for _ in range(2)]
        with checked_traffic(guards, seed=5):
            cluster.call(heir, "CLUSTER", "FAILOVER")
            wait_until(lambda: heir.client().info("replication")["role"] == "master", PATIENCE)


def test_an_invalidation_that_a_dead_primary_missed_reaches_its_heir(app):
    with Cluster("--cluster-node-timeout", 3000, primaries=2, replicas=1) as cluster:
        primary, guard = cluster.owner("k"), app.guard(cluster, PATIENT)
        heir = cluster.replicas[cluster.primaries.index(primary)]
        wait_until(lambda: guard.get("k", lambda: "old", tags="t") and heir.client().dbsize())
        primary.kill()
        with pytest.raises(NotDelivered):
            guard.invalidate_tags("t")
        cluster.call(heir, "CLUSTER", "FAILOVER", "TAKEOVER")
        misses = guard.stats["get"].miss

        def is_reloaded():
            assert guard.get("k", lambda: "new", tags="t") == "new"
            return guard.stats["get"].miss > misses

        wait_until(is_reloaded, 2 * PATIENCE)


def test_it_holds_while_slots_move_to_a_node_that_has_just_joined(app):
    with (
        Cluster(primaries=1) as cluster,
        Server("--cluster-enabled", "yes") as new,
        checked_traffic([app.guard(cluster, PATIENT) for _ in range(2)], seed=3) as go_on,
    ):
        (old,) = cluster.primaries
        cluster.call(old, "CLUSTER", "MEET", HOST, new.port)
        wait_until(lambda: cluster.node_id(new) in cluster.call(old, "CLUSTER", "NODES"))
        wait_until(lambda: "cluster_state:ok" in cluster.call(new, "CLUSTER", "INFO"))
        for slot in (key_slot(b"k"), key_slot(b"x")):
            for stage in (cluster.begin_move, cluster.move_keys, cluster.end_move):
                stage(slot, old, new)
                go_on()


def test_it_holds_through_an_atomic_move(app):
    with (
        Cluster(primaries=2) as cluster,
        checked_traffic([app.guard(cluster, PATIENT) for _ in range(2)], seed=4),
        contextlib.closing(Client(cluster.owner("k"))) as source,
        contextlib.closing(Client(next(s for s in cluster.primaries if s is not source.server))) as target,
    ):
        move_atomically(cluster, source, target)
