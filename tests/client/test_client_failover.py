"""Failovers and resharding, with loads, waiters and locks in flight."""

import contextlib
import random
import threading
import time
from collections import Counter

import pytest
import redis
from adapter import PATIENCE, background, never, outcomes
from cguard import LockLost, LockNotAcquired, NotDelivered, Unavailable
from faults import wait_for_redis
from network import Network
from redis.crc import key_slot
from support.topology import follow

from harness import Cluster, Sentinels, wait_until

KEYS = [f"row:{n}" for n in range(6)]
LOCKS = [f"lock:{n}" for n in range(3)]
SETTINGS = {"timeout": 2}


class Traffic:
    """Readers, writers and lock holders. Where nothing can be lost, they check every promise."""

    def __init__(self, guard, lossless):
        self.done = Counter()
        self._guard, self._lossless = guard, lossless
        self._rows, self._invalidated = dict.fromkeys(KEYS, 0), dict.fromkeys(KEYS, 0)
        self._tokens = dict.fromkeys(LOCKS, 0)
        self._inside = {name: threading.Lock() for name in LOCKS}
        self._stopped = threading.Event()
        steps = [self._read] * 8 + [self._read_many, self._write] + [self._lock] * 6
        self._workers = [background(self._repeat, step, seed) for seed, step in enumerate(steps)]

    def _repeat(self, step, seed):
        rng = random.Random(seed)
        while not self._stopped.is_set():
            time.sleep(rng.random() / 200)
            step(rng)

    def _load(self, keys):
        rows = {key: self._rows[key] for key in keys}
        time.sleep(0.02)
        return rows

    def _read(self, rng):
        key = rng.choice(KEYS)
        oldest_allowed = self._invalidated[key]
        row = self._guard.get(key, lambda: self._load([key])[key], wait=PATIENCE)
        assert row >= oldest_allowed or not self._lossless

    def _read_many(self, rng):
        oldest_allowed = dict(self._invalidated)
        rows = self._guard.get_many(KEYS, self._load, wait=PATIENCE)
        assert all(rows[key] >= oldest_allowed[key] for key in KEYS) or not self._lossless

    def _write(self, rng):
        key = rng.choice(KEYS)
        self._rows[key] += 1
        with contextlib.suppress(NotDelivered):  # This process will not read the key until it is.
            self._guard.invalidate(key)
        self._invalidated[key] = self._rows[key]

    def _lock(self, rng):
        name = rng.choice(LOCKS)
        expected = (Unavailable, LockNotAcquired) + (LockLost,) * (not self._lossless)
        with contextlib.suppress(*expected), self._guard.lock(name, ttl=6, wait=10) as lock:
            if self._lossless:
                assert self._inside[name].acquire(blocking=False), "two holders"
                assert lock.token > self._tokens[name]
                self._tokens[name] = lock.token
                time.sleep(0.01)
                self._inside[name].release()
            self.done["locks"] += 1

    def flow(self):
        """Return once Redis has again granted loads and locks, and made callers wait."""
        stats = self._guard.stats["get"]

        def progress():
            assert not [worker.result() for worker in self._workers if worker.done()]
            return stats.miss, stats.waits, self.done["locks"]

        before = progress()
        wait_until(lambda: all(now > then + 5 for now, then in zip(progress(), before, strict=True)), 60)

    def close(self):
        self._stopped.set()
        for worker in self._workers:
            worker.result(2 * PATIENCE)


def leases(server):
    with contextlib.suppress(redis.ConnectionError):  # A sentinel disconnects clients when it promotes.
        return server.client().info("cguard")["cguard_leases_granted"]
    return 0


def assert_takes_over(traffic, server):
    wait_until(lambda: leases(server) > 5, timeout=60, what="the new primary to grant leases")
    traffic.flow()


def assert_nobody_waits(servers):
    for server in servers:
        assert server.client().info("cguard")["cguard_waiters"] == 0


@pytest.mark.parametrize("how", ["kill", "sentinel", "failover"])
def test_sentinel_follows_the_primary(app, how):
    with Sentinels() as group:
        client = app.redis.Sentinel(group.addresses).master_for(group.SERVICE)
        (heir,) = group.replicas
        with contextlib.closing(Traffic(app.guard(client, SETTINGS), lossless=how == "failover")) as traffic:
            traffic.flow()
            if how == "kill":
                group.primary.kill()
            elif how == "sentinel":
                group.fail_over()
            else:
                group.hand_over(heir)
            assert_takes_over(traffic, heir)
        assert_nobody_waits([heir])


def test_the_local_cache_follows_a_sentinels_failover_though_no_read_leaves_the_process(app):
    with Sentinels() as group:
        (heir,), old = group.replicas, group.primary.client()
        guard = app.guard(app.redis.Sentinel(group.addresses).master_for(group.SERVICE), local=600)
        wait_until(lambda: guard.get("k", lambda: "old") and guard.stats["get"].local_hits)
        wait_until(lambda: heir.client().exists("k"))
        old.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")  # So it stays a primary.
        group.fail_over()
        wait_until(lambda: background(heir.client().delete, "k").exception(PATIENCE) is None)
        wait_until(lambda: guard.get("k", lambda: "new") == "new")
        assert old.info("replication")["role"] == "master"


@pytest.mark.parametrize("local", [0, 600])
def test_one_address_that_is_repointed_after_a_failover(start, app, local):
    old, new = start(), start()
    follow(new, old)
    with Network(old.server) as address, app.guard(address, local=local) as guard:
        assert outcomes([background(guard.get, "k", lambda: "old") for _ in range(10)]) == ["old"] * 10
        old("FAILOVER")
        wait_until(lambda: old.info("replication").get("master_link_status") == "up")
        assert guard.get("k", never) == guard.get("k", never, local=0) == "old"
        address.server = new.server
        wait_for_redis(guard)
        assert outcomes([background(guard.invalidate, "k") for _ in range(10)]) == [None] * 10
        assert not new("EXISTS k")
        wait_until(lambda: old.info("clients")["tracking_clients"] == 0)
        old.server.kill()
        assert guard.get("k", lambda: "new") == "new"


def test_resharding_loses_no_invalidation_and_doubles_no_lock(app):
    with Cluster(replicas=1) as cluster:
        with contextlib.closing(Traffic(app.guard(cluster, SETTINGS), lossless=True)) as traffic:
            for key in KEYS[:3] + LOCKS:
                source = wait_until(lambda key=key: cluster.agreed_owner(key))
                target = cluster.primaries[cluster.primaries.index(source) - 1]
                move = (key_slot(key.encode()), source, target)
                for stage in (cluster.begin_move, cluster.move_keys, cluster.end_move):
                    stage(*move)
                    traffic.flow()
        assert_nobody_waits(cluster.servers)


def test_the_first_invalidation_of_a_tag_after_a_clusters_failover_is_delivered(app):
    with Cluster(replicas=1) as cluster:
        guard, primary = app.guard(cluster), cluster.owner("k")
        tag = next(tag for tag in KEYS if cluster.owner(tag) is not primary)
        assert guard.get("k", lambda: "old", tags=tag) == "old"
        cluster.call(cluster.replicas[cluster.primaries.index(primary)], "CLUSTER", "FAILOVER")
        wait_until(lambda: cluster.call(primary, "ROLE")[0] == "slave")
        guard.invalidate_tags(tag)
        assert guard.get("k", lambda: "new") == "new"
        # The other nodes may call it a primary for seconds yet, so it is not tried until they stop.
        assert primary.client().info("errorstats").get("errorstat_READONLY", {"count": 0})["count"] <= 1


def test_an_invalidation_waits_out_a_short_time_in_which_the_cluster_is_down(app):
    with Cluster(primaries=1) as cluster:
        guard, (server,) = app.guard(cluster), cluster.primaries
        assert guard.get("k", lambda: "old") == "old"
        cluster.call(server, "CLUSTER", "DELSLOTS", 0)
        wait_until(lambda: "cluster_state:fail" in cluster.call(server, "CLUSTER", "INFO"))
        invalidation = background(guard.invalidate, "k")
        wait_until(lambda: "CLUSTERDOWN" in cluster.call(server, "INFO", "errorstats"))
        cluster.call(server, "CLUSTER", "ADDSLOTS", 0)
        invalidation.result(PATIENCE)
        assert guard.get("k", lambda: "new") == "new"


@pytest.mark.parametrize("how", ["kill", "failover"])
def test_cluster_follows_the_primary(app, how):
    with Cluster("--cluster-node-timeout", 3000, replicas=1) as cluster:
        primary = cluster.owner(KEYS[0])
        heir = cluster.replicas[cluster.primaries.index(primary)]
        with contextlib.closing(Traffic(app.guard(primary, SETTINGS), lossless=how == "failover")) as traffic:
            traffic.flow()
            primary.kill() if how == "kill" else cluster.call(heir, "CLUSTER", "FAILOVER")
            assert_takes_over(traffic, heir)
        assert_nobody_waits([heir])
