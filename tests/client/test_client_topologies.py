"""Cluster and Sentinel, while nothing fails over."""

import asyncio
import contextlib

import cguard.asyncio
import pytest
import redis.asyncio
import redis.asyncio.cluster
from adapter import PATIENCE, Origin, background, never, timed
from cguard import Shed
from faults import BRIEF, calls, frozen, gets, wait_for_redis, wait_for_waiters
from network import Network
from support.client import Client

from harness import Cluster, Sentinels, wait_until

KEYS = [f"k:{n}" for n in range(30)]
READS = ("get", "fetch", "get_ro", "mget", "bf.check", "ratelimit")


@pytest.fixture(scope="module")
def cluster():
    with Cluster(primaries=3, replicas=0) as cluster:
        yield cluster


@pytest.fixture
def nodes(cluster):
    with contextlib.ExitStack() as stack:
        nodes = {s: stack.enter_context(contextlib.closing(Client(s))) for s in cluster.primaries}
        for node in nodes.values():
            node("FLUSHALL")
        yield nodes


@pytest.fixture
def guard(cluster, nodes, app):
    with app.guard(app.redis.RedisCluster.from_url(cluster.url, decode_responses=True)) as guard:
        yield guard


def reads(nodes):
    return sum(calls(node, f"cguard.{command}") for node in nodes.values() for command in READS)


def size(nodes):
    return sum(node("DBSIZE") for node in nodes.values())


def test_the_url_of_any_node_finds_the_cluster(cluster, nodes, app):
    guard = app.guard(cluster.primaries[2])
    assert [guard.get(key, Origin(key)) for key in KEYS] == KEYS
    assert all(node("DBSIZE") for node in nodes.values())
    for key in KEYS:
        guard.invalidate(key)
    assert (size(nodes), len(guard.health())) == (0, 3)


def test_a_batch_may_be_the_first_call(guard):
    assert guard.get_many(KEYS, lambda keys: dict.fromkeys(keys, 1)) == dict.fromkeys(KEYS, 1)
    assert guard.stats["get_many"].miss == len(KEYS)


def test_a_filter_and_a_budget_need_no_hash_tags_and_a_hit_is_one_command(nodes, guard):
    guard.filter("ids").rebuild(range(30), error_rate=1e-9)
    row = guard.cached("k:{n}", filter="ids", budget=("db", 31, 600))(lambda n: n)
    assert [row(n) for n in range(60)] == [*range(30), *[None] * 30]
    assert (row.stats.filtered, size(nodes)) == (30, 32)
    before = reads(nodes)
    assert [row(n % 30) for n in range(90)] == [*range(30)] * 3
    assert reads(nodes) == before + 90
    row.created(30)
    assert row(30) == 30


def test_a_spent_budget_sheds_and_leaves_few_keys(nodes, guard):
    values = [guard.get(key, Origin(), budget=("db", 5, 600), fallback=type) for key in KEYS]
    assert values == ["row"] * 5 + [Shed] * 25
    assert size(nodes) <= 5 + 1 + 1
    assert guard.get(KEYS[0], never, budget=("db", 5, 600)) == "row"
    assert guard.get(KEYS[5], Origin(), wait=0) == "row", "the lease was given back"


def test_a_spent_budget_still_serves_stale_values(cluster, nodes, guard):
    nodes[cluster.owner("db")]("CGUARD.RATELIMIT db 1 600")
    nodes[cluster.owner("k")].store_stale("k", '"old"')
    for options in ({}, {}, {"stale_on_error": True}):
        assert guard.get("k", never, budget=("db", 1, 600), stale=600, background=False, **options) == "old"
    assert guard.stats["get"].loads == 0


def test_a_batch_spans_the_nodes_in_one_query(nodes, guard):
    guard.filter("ids").rebuild(KEYS[:20], error_rate=1e-9)
    origin = Origin(lambda keys: {key: key for key in keys})
    options = {"filter": "ids", "item": str, "budget": ("db", 1, 600)}
    expected = {key: key if key in KEYS[:20] else None for key in KEYS}
    assert guard.get_many(KEYS, origin, **options) == guard.get_many(KEYS, never, **options) == expected
    assert origin.calls == [(KEYS[:20],)]


def test_a_wait_with_a_filter_in_another_slot(cluster, nodes, guard):
    guard.filter("ids").rebuild([1])
    owner = nodes[cluster.owner("k")]
    token = owner.lease("k")
    waiter = background(guard.get, "k", never, filter="ids", item=1)
    wait_for_waiters(owner)
    owner.fill("k", "1", token)
    assert waiter.result(PATIENCE) == 1


def test_the_local_cache_hears_from_every_node(cluster, nodes, guard):
    def read():
        return set(guard.get_many(KEYS, lambda keys: dict.fromkeys(keys, 1), local=600).values())

    wait_until(lambda: read() and guard.stats["get_many"].local_hits >= 2 * len(KEYS))
    for key in KEYS:
        nodes[cluster.owner(key)]("SET", key, 2)
    wait_until(lambda: read() == {2})


def test_locks_and_keepers_on_a_cluster(cluster, nodes, guard):
    keeper = guard.filter("ids").keep(lambda: [1])
    with guard.lock("job") as lock:
        assert nodes[cluster.owner("job")]("GET job") == str(lock.token)
    wait_until(lambda: keeper.rebuilds)


def test_a_batch_waits_for_silent_nodes_together(app):
    with Cluster(primaries=4) as cluster, app.guard(cluster, {"timeout": 1.5}) as guard:
        wait_for_redis(guard)
        with contextlib.ExitStack() as stack:
            for server in cluster.primaries:
                stack.enter_context(frozen(server))
            values, seconds = timed(guard.get_many, KEYS, lambda keys: dict.fromkeys(keys, 1))
    assert values == dict.fromkeys(KEYS, 1)
    assert seconds < 3, "two timeouts or more"


def test_one_silent_node_has_the_others_checked(cluster, nodes, app, caplog):
    guard = app.guard(cluster, BRIEF)
    wait_for_redis(guard)
    with contextlib.ExitStack() as stack:
        for server in cluster.primaries:
            stack.enter_context(frozen(server))
        assert guard.get("k", Origin()) == "row"
        wait_until(lambda: all(f"{server.port} is down" in caplog.text for server in cluster.primaries))


@pytest.mark.parametrize("endpoint", ["ip", "hostname", "unknown-endpoint"])
def test_addresses_are_remapped_even_if_a_node_gives_no_host(cluster, nodes, app, endpoint):
    with contextlib.ExitStack() as stack:
        routes = {server.port: stack.enter_context(Network(server)) for server in cluster.primaries}

        def remap(address):
            return "127.0.0.1", routes[address[1]].port if address[1] in routes else address[1]

        client = app.redis.RedisCluster.from_url(cluster.url, address_remap=remap)
        guard = stack.enter_context(app.guard(client))
        for node in nodes.values():  # With no hostname set, a node gives a question mark.
            node("CONFIG SET cluster-preferred-endpoint-type", endpoint)
            stack.callback(node, "CONFIG SET cluster-preferred-endpoint-type ip")
        assert [guard.get(key, Origin(key)) for key in KEYS] == KEYS
        assert (set(guard.health()), size(nodes)) == ({f"127.0.0.1:{n.port}" for n in routes.values()}, 30)


def test_a_node_that_has_left_the_cluster_is_not_believed(cluster, nodes, start, app):
    left = start("--cluster-enabled", "yes").server
    with Network(cluster.primaries[0]) as seed, app.guard(seed) as guard:
        assert [guard.get(key, Origin(key)) for key in KEYS] == KEYS
        seed.server = left
        seed.cut()
        asked = sum(calls(node, "cluster|slots") for node in nodes.values())
        guard.get(KEYS[0], never, local=600)  # With a local cache, the map is read again and again.
        wait_until(lambda: sum(calls(node, "cluster|slots") for node in nodes.values()) > asked + 1)
        assert [guard.get(key, never) for key in KEYS] == KEYS
    seeds = [app.redis.cluster.ClusterNode("127.0.0.1", server.port) for server in (left, *cluster.primaries)]
    client = app.redis.RedisCluster(startup_nodes=seeds[1:])
    client.nodes_manager.startup_nodes = {seed.name: seed for seed in seeds}
    assert app.guard(client).get(KEYS[0], never) == KEYS[0]


def test_a_cluster_clients_connect_function_is_run(cluster, nodes):
    def name_it(connection):
        connection.send_command("CLIENT SETNAME", "hooked")
        connection.read_response()

    client = redis.RedisCluster.from_url(cluster.url, redis_connect_func=name_it)
    with cguard.Guard(client, cguard.Settings(timeout=PATIENCE)) as guard:
        assert guard.get("k", Origin(), ttl=600) == "row"
        lines = nodes[cluster.owner("k")]("CLIENT LIST").splitlines()
    assert any("name=hooked" in line and "cmd=cguard." in line.lower() for line in lines)


@pytest.fixture(scope="module")
def sentinels():
    with Sentinels(replicas=1) as sentinels:
        yield sentinels


def test_a_sentinels_client_reaches_the_primary(sentinels, app):
    sentinel = app.redis.Sentinel(sentinels.addresses)
    guard = app.guard(sentinel.master_for(sentinels.SERVICE, db=2, decode_responses=True), local=600)
    with contextlib.closing(Client(sentinels.primary)) as r:
        r.pipeline(["SELECT 2", "FLUSHALL"])
        assert (guard.get("k", Origin()), r.peek("k").value) == ("row", '"row"')
        before = gets(r)
        assert (guard.get("k", never, local=0), gets(r)) == ("row", before + 1)
        wait_until(lambda: guard.get("k", never) and guard.stats["get"].local_hits)
        r("SET k 2")
        wait_until(lambda: guard.get("k", never) == 2)
    with pytest.raises(ValueError, match="master_for"):
        app.guard(sentinel.slave_for(sentinels.SERVICE))


def test_sentinels_are_asked_anew_in_each_event_loop(sentinels):
    client = redis.asyncio.Sentinel(sentinels.addresses).master_for(sentinels.SERVICE)
    guard = cguard.asyncio.Guard(client, cguard.Settings(timeout=30))

    async def use():
        async with guard:
            return (await guard.rate_limit("loops", 100, 600)).remaining

    assert [asyncio.run(use()) for _ in range(3)] == [99, 98, 97]


def test_a_silent_sentinel_is_passed_over_whatever_the_clients_timeout(sentinels, start, app):
    silent = start(module=False).server
    addresses = [("127.0.0.1", silent.port), *sentinels.addresses]
    client = app.redis.Sentinel(addresses, socket_timeout=3600).master_for(sentinels.SERVICE)
    with frozen(silent):
        guard = app.guard(client, BRIEF)
        wait_for_redis(guard)
        assert list(guard.health()) == [f"127.0.0.1:{sentinels.primary.port}"]


def test_a_sentinel_clients_own_rules_apply(sentinels, app):
    class Translating(app.redis.Sentinel):
        def discover_master(self, name):
            found = super().discover_master(name)
            return translate(found) if app.name == "threads" else awaited(found)

    def translate(address):
        return "localhost", address[1]

    async def awaited(address):
        return translate(await address)

    guard = app.guard(Translating(sentinels.addresses).master_for(sentinels.SERVICE))
    assert list(guard.health()) == [f"localhost:{sentinels.primary.port}"]
    lonely = app.redis.Sentinel(sentinels.addresses, min_other_sentinels=1).master_for(sentinels.SERVICE)
    with pytest.raises(cguard.Unavailable, match="No master found"):
        app.guard(lonely).health()


def test_a_mistake_about_the_sentinels_is_no_outage(sentinels, app):
    with pytest.raises(redis.ResponseError, match="no service named"):
        app.guard(app.redis.Sentinel(sentinels.addresses).master_for("misspelt")).get("k", never)
    manager = app.redis.Sentinel(sentinels.addresses, sentinel_kwargs={"username": "no", "password": "no"})
    with pytest.raises(redis.AuthenticationError):
        app.guard(manager.master_for(sentinels.SERVICE)).get("k", never)
