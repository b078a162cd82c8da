"""The module on a cluster's nodes: redirections, and slots that move under waiters."""

import contextlib

import pytest
from redis.crc import key_slot
from support.client import TOKEN, Client
from support.samples import KEYED, RECIPES, build, describe_all, shortest_call
from support.topology import move_atomically

from harness import Cluster, wait_until


@pytest.fixture(scope="module")
def cluster():
    with Cluster(primaries=2) as cluster:
        yield cluster


@pytest.fixture
def nodes(cluster):
    """Clients of the node that has the key `k`, and of the other."""
    servers = sorted(cluster.primaries, key=lambda server: server is not cluster.owner("k"))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(Client(server))) for server in servers]
        yield clients
        for client in clients:
            client("FLUSHALL")
            client.server.check()


def move(nodes):
    return key_slot(b"k"), nodes[0].server, nodes[1].server


@pytest.mark.parametrize("name", KEYED)
def test_every_command_is_redirected(nodes, name):
    assert nodes[1].error(shortest_call(name)).startswith("MOVED")


@pytest.mark.parametrize(
    "command", ["CGUARD.MGET 2 k other", "CGUARD.GET k FILTER other x", "CGUARD.GET k BUDGET other 1 1"]
)
def test_keys_of_two_slots_are_refused(nodes, command):
    with nodes[0].changing_nothing():
        assert nodes[0].error(command).startswith("CROSSSLOT")


def test_full_node_makes_no_placeholder(cluster):
    for key in "ab":  # One on each node.
        with contextlib.closing(Client(cluster.owner(key))) as node, contextlib.ExitStack() as stack:
            node("CONFIG SET maxmemory 1")
            stack.callback(node, "CONFIG SET maxmemory 0")
            assert node.error("CGUARD.GET", key).startswith("OOM")
            assert node("DBSIZE") == 0


@pytest.mark.parametrize("command", ["CGUARD.LOCK k 600 WAIT 50", "CGUARD.GET k LEASE 600 WAIT 50"])
def test_waiter_is_not_granted_a_key_that_has_migrated(cluster, nodes, command):
    source, target = nodes
    source(command)
    waiter = source.waiter(command)
    cluster.begin_move(*move(nodes))
    cluster.move_keys(*move(nodes))
    assert waiter.error().startswith("TRYAGAIN")
    assert waiter.error(command).startswith("ASK")
    assert source("DBSIZE") == 0

    arrival = target.peer()
    arrival("ASKING")
    arrival.send(command)
    wait_until(lambda: target.stats()["waiters"] == 1)
    cluster.end_move(*move(nodes))
    target("DEL k")
    reply = arrival.receive()
    assert (reply[2] if isinstance(reply, list) else reply) == TOKEN


def test_release_during_a_migration_makes_no_second_copy(cluster, nodes):
    source, _ = nodes
    token = source("CGUARD.LOCK k 600")
    waiter = source.waiter("CGUARD.LOCK k 600 WAIT 50")
    cluster.begin_move(*move(nodes))
    assert source("CGUARD.UNLOCK k", token) == 1
    assert waiter.error().startswith("TRYAGAIN")
    assert source("DBSIZE") == 0
    cluster.end_move(*move(nodes))


def test_waiter_does_not_recreate_a_limiter_that_has_migrated(cluster, nodes):
    source, target = nodes
    source.lease("k", "LEASE 600 BUDGET {k}b 5 600")
    waiter = source.waiter("CGUARD.GET k WAIT 50 BUDGET {k}b 5 600")
    cluster.begin_move(*move(nodes))
    source("MIGRATE 127.0.0.1", target.server.port, "{k}b", 0, 30_000)
    source("CGUARD.INVALIDATE k HOLD 600")
    assert waiter.error().startswith("TRYAGAIN")
    cluster.move_keys(*move(nodes))
    cluster.end_move(*move(nodes))


@pytest.mark.parametrize("command", ["CGUARD.GET k BUDGET {k}b 5 600", "CGUARD.MGET 2 k {k}b"])
@pytest.mark.parametrize("moved", ["k", "{k}b"])
def test_key_on_the_other_side_of_a_migration_is_not_created_again(cluster, nodes, command, moved):
    source, target = nodes
    source.store_stale("k", "old")
    source("CGUARD.RATELIMIT {k}b 5 600" if "BUDGET" in command else "SET {k}b value")
    cluster.begin_move(*move(nodes))
    source("MIGRATE 127.0.0.1", target.server.port, moved, 0, 30_000)
    assert source.error(command).startswith(("TRYAGAIN", "ASK"))
    target("ASKING")
    assert target.error(command).startswith("TRYAGAIN")
    assert (source("DBSIZE"), target("DBSIZE")) == (1, 1)
    cluster.move_keys(*move(nodes))
    cluster.end_move(*move(nodes))


@pytest.mark.parametrize("command", ["CGUARD.LOCK k 600 WAIT 50", "CGUARD.GET k LEASE 600 WAIT 50"])
def test_demoted_primary_sends_its_waiters_away(command):
    with Cluster(primaries=1, replicas=1) as cluster, contextlib.closing(Client(cluster.primaries[0])) as old:
        old(command)
        waiter = old.waiter(command)
        cluster.call(cluster.replicas[0], "CLUSTER", "FAILOVER")
        assert waiter.error().startswith(("UNBLOCKED", "TRYAGAIN", "MOVED"))
        assert old.stats()["waiters"] == 0


@pytest.mark.parametrize("how", [lambda cluster, *nodes: cluster.move_slot(*move(nodes)), move_atomically])
def test_every_kind_of_key_moves_whole(cluster, nodes, how):
    source, target = nodes
    for name in RECIPES:
        # Samples name their tags by their keys, and the nodes remember the last run's invalidations.
        build(source, name, "{k}" + name + how.__name__ * name.startswith("tag"))
    before = describe_all(source)
    waiter = source.waiter("CGUARD.LOCK {k}lock WAIT 50")
    how(cluster, *nodes)
    assert waiter.error().startswith(("TRYAGAIN", "MOVED"))
    after = describe_all(target)
    for facts in (*before.values(), *after.values()):
        facts["expires"] = facts["expires"] > 0  # MIGRATE sends the time that is left.
    assert after == before
    assert target.filter_info("{k}filter-gating", "STATE") == "unconfirmed"
