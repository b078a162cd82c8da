"""Rules with replicas, the AOF, failover, Cluster and I/O threads."""

import contextlib
import itertools
import socket

import pytest
import redis
from redis.crc import key_slot
from support.client import Between, Client
from support.protect import counters, protect, store_due, teach_load_time
from support.topology import catch_up, follow, move_atomically, restart

from harness import Cluster, wait_until
from harness.server import HOST

# A step of the clock must not look like a silent link.
PATIENT = ("--repl-timeout", 9000)
RULE = ("--cguard.protect", "* JITTER 50", *PATIENT)


def write_in_every_way(r):
    """Returns each key's expiry."""
    store_due(r, "refreshed")
    r("MGET refreshed filled deleted many")
    r.pipeline(["SETEX jittered 90000 v", "SET filled v EX 90000", "SET refreshed new NX EX 90000"])
    r.pipeline(["DEL deleted", "MSET many v", "SET lock v NX EX 90000"])
    r.multi("SETEX queued 90000 v")
    r("EVAL", "redis.call('GET', KEYS[1]) redis.call('SETEX', KEYS[1], 90000, 'v')", 1, "scripted")
    assert r("GET refreshed") == "new"
    return contents(r)


def contents(r):
    return r("DEBUG DIGEST"), {key: r("PEXPIRETIME", key) for key in r("KEYS *")}


@pytest.mark.parametrize("has_rule", [False, True], ids=["no module", "same rule"])
def test_replica_gets_native_commands_with_the_chosen_ttl(slow, start, has_rule):
    replica = start(*RULE) if has_rule else start(module=False)
    follow(replica, slow)
    replica("MGET jittered filled deleted many lock queued scripted")
    written = write_in_every_way(slow)
    catch_up(replica, slow)
    assert contents(replica) == written
    assert replica.info("stats")["unexpected_error_replies"] == 0


@pytest.mark.parametrize("saved", ["aof", "rdb"])
def test_files_load_without_the_module(clock, start, saved):
    r = start("--appendonly", "yes" if saved == "aof" else "no")
    protect(r, "*")
    teach_load_time(r, clock)
    written = write_in_every_way(r)
    r("SAVE")
    r.server.drop_module()
    restart(r)
    assert contents(r) == written


def test_replica_refreshes_early_and_learns_from_the_primarys_writes(clock, start):
    primary, replica = start(*PATIENT, module=False), start("--cguard.protect", "* ; w:* WAIT 60", *PATIENT)
    follow(replica, primary)
    replica("CONFIG SET cguard.lease 600")
    assert replica("GET w:cold") is None
    waiter = replica.waiter("GET w:cold")
    primary("SETEX w:cold 900 v")
    assert waiter.receive() == "v"

    teach_load_time(replica, clock, writer=primary)
    store_due(primary, "k")
    catch_up(replica, primary)
    assert replica.pipeline(["GET k", "GET k", "EXISTS k"]) == [None, "old", 0]
    assert replica.error("SET k new NX").startswith("READONLY")
    primary("SETEX k 200 new")
    catch_up(replica, primary)
    assert replica("GET k") == "new"
    assert counters(replica)["fills"] == 2


def test_rules_go_on_working_through_a_failover(clock, start):
    old, new = start(*RULE), start(*RULE)
    follow(new, old)
    teach_load_time(new, clock, writer=old)
    store_due(old, "k")
    old("GET cold")
    old("FAILOVER")
    wait_until(lambda: old.info("replication").get("master_link_status") == "up")
    assert new.pipeline(["GET k", "SETNX k new", "SETEX cold 90000 v"]) == [None, 1, "OK"]
    assert old.error("DEL cold").startswith("READONLY")
    catch_up(old, new)
    assert contents(old) == contents(new)


def assert_released(waiter):
    """Most servers end every blocked command with an error of their own, before the module hears of it."""
    try:
        assert waiter.receive() is None
    except redis.ResponseError as error:
        assert "UNBLOCKED" in str(error)


def test_waiter_on_a_demoted_primary_is_released(start):
    r, other = start("--cguard.protect", "* WAIT 60", "--cguard.lease", 600), start()
    r("GET k")
    waiter = r.waiter("GET k")
    follow(r, other)
    assert_released(waiter)
    assert r.stats()["waiters"] == 0


def test_cluster_redirects_as_it_would_while_a_slot_moves():
    with Cluster("--cguard.protect", "* WAIT 60", primaries=2) as cluster, contextlib.ExitStack() as stack:
        owner = cluster.owner("k")
        (other,) = set(cluster.primaries) - {owner}
        source, target = (stack.enter_context(contextlib.closing(Client(it))) for it in (owner, other))
        source("CONFIG SET cguard.lease 600")
        assert source("GET {k}open") is None
        slot = key_slot(b"k")
        assert target.error("GET k").startswith("MOVED")
        for command in ("MGET k j", "DEL {k}open j", "MSET {k}open v j v"):
            assert source.error(command).startswith("CROSSSLOT")

        source.pipeline(["GET k", "SETEX k 90000 v", "SET {k}j v", "GET {k}cold"])
        waiter = source.waiter("GET {k}cold")
        cluster.begin_move(slot, owner, other)
        assert source("GET k") == "v"
        assert source.error("GET {k}cold").startswith("ASK")
        assert source.error("SETEX {k}cold 900 v").startswith("ASK")
        assert source.error("MGET k {k}cold").startswith(("TRYAGAIN", "ASK"))
        asked = ["ASKING", "GET {k}cold", "ASKING", "SET {k}cold v NX EX 900", "ASKING", "TTL {k}cold"]
        assert target.pipeline(asked)[1::2] == [None, "OK", Between(800, 900)]
        # Unlike the native command: the server checks the slot again for the module's inner call.
        assert isinstance(source.multi("DEL {k}j", "SETNX {k}j v")[1], redis.exceptions.TryAgainError)
        cluster.move_keys(slot, owner, other)
        cluster.end_move(slot, owner, other)
        protect(source, "*")
        assert waiter.receive() is None
        assert source.error("SETEX {k}open 900 v").startswith("MOVED")
        assert target("MGET k {k}cold") == ["v", "v"]


@contextlib.contextmanager
def clients(*servers):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Client(server))) for server in servers]


def test_slot_that_moves_atomically_keeps_every_write(r):
    if r.asks_commands_for_keys():
        pytest.skip("this server has no atomic slot migration")
    with Cluster(*RULE, primaries=2) as cluster:
        owner = cluster.owner("k")
        with clients(owner, *set(cluster.primaries) - {owner}) as (source, target):
            expiries, numbers = {}, itertools.count()
            source.pipeline([f"SET {{k}}bulk{n} v" for n in range(2000)])

            def write():
                """The target sees these in its stream, where `SETNX` is renamed too."""
                key = f"{{k}}{next(numbers)}"
                steps = [f"GET {key}", f"SETEX {key} 90000 v", f"SETNX {key}nx v", f"PEXPIRETIME {key}"]
                with contextlib.suppress(redis.ResponseError):
                    expiries.update({key: source.multi(*steps)[-1], f"{key}nx": -1})

            move_atomically(cluster, source, target, write)
            assert expiries
            assert {key: target("PEXPIRETIME", key) for key in expiries} == expiries


def test_cluster_replica_serves_reads_and_takes_over():
    options = ("--cguard.protect", "* WAIT 60", "--cguard.lease", 600)
    with Cluster(*options, primaries=1, replicas=1) as cluster, clients(*cluster.servers) as (old, new):
        old.pipeline(["GET k", "SETEX k 90000 v", "GET {k}cold"])
        catch_up(new, old)
        assert new.error("GET k").startswith("MOVED")
        assert new.pipeline(["READONLY", "GET k", "EXISTS k {k}cold"]) == ["OK", "v", 1]
        waiter = old.waiter("GET {k}cold")
        new("CLUSTER FAILOVER TAKEOVER")
        assert_released(waiter)
        assert new.pipeline(["GET {k}cold", "SET {k}cold v NX", "GET {k}cold"]) == [None, "OK", "v"]
        assert counters(new) == {"hits": 2, "misses": 1, "fills": 1}


@pytest.mark.parametrize("topology", ["standalone", "cluster"])
def test_rules_change_under_pipelined_load_on_io_threads(start, topology):
    options = ("--io-threads", 2, "--io-threads-do-reads", "yes", "--appendonly", "yes")
    batch = ["GET {k}N", "SETEX {k}N 900 v", "MGET {k}N {k}j", "SET {k}N v EX 900", "DEL {k}N", "INCR {k}n"]
    expected = b"$-1\r\n+OK\r\n*2\r\n$1\r\nv\r\n$-1\r\n+OK\r\n:1\r\n"
    connections, rounds, depth = 8, 60, 25
    with contextlib.ExitStack() as stack:
        if topology == "cluster":
            server = stack.enter_context(Cluster(*options, primaries=1)).primaries[0]
            r = stack.enter_context(contextlib.closing(Client(server)))
        else:
            r = start(*options)
        address = (HOST, r.server.port)
        links = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(connections)]
        numbers, settings = itertools.count(), itertools.cycle(["*", "{k} WAIT 1", "", "* OBSERVE"])
        for _ in range(rounds):
            for link in links:
                lines = ("\r\n".join(batch).replace("}N", f"}}{next(numbers)}") for _ in range(depth))
                link.sendall("\r\n".join([*lines, "ECHO end", ""]).encode())
            protect(r, next(settings))
            for link in links:
                received = b""
                while not received.endswith(b"end\r\n") and (more := link.recv(1 << 16)):
                    received += more
                assert received.count(expected) == depth
        r("DEBUG LOADAOF")
        assert r.pipeline(["GET {k}n", "DBSIZE"]) == [str(connections * rounds * depth), 1]
