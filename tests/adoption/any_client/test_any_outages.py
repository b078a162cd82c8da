"""What any client must do when Redis is down, frozen or refusing writes."""

import itertools

import pytest
from faults import Proxy, frozen, wait_for_waiters
from network import Network
from remote import Thrown, asked, result, results

from harness import wait_until

DOWN = RuntimeError("the database is down")


def wait_until_caching(guard):
    rows = itertools.count()
    wait_until(lambda: guard.get("back", next(rows)) == guard.get("back", next(rows)), what="a hit")


def test_an_outage_has_eight_loads_at_once_and_ends_by_itself(start, connect):
    server = start().server
    guard = connect(server)
    guard.get("warm", 1)
    server.kill()
    keys = [f"k{n}" for n in range(20)]
    callers = guard.start(keys * 5)
    guard.load(8)
    most = 0

    def serve():
        nonlocal most
        running = [load for load in guard.loads if load.is_running]
        most = max(most, len(running))
        for load in running[:1]:
            load.end(load.key)
        return all(caller.done() for caller in callers)

    wait_until(serve)
    assert (results(callers), most) == (keys * 5, 8)
    assert len(guard.loads) <= 1 + 20 + 8  # A key whose load began at once is loaded again for later callers.
    server.restart()
    wait_until_caching(guard)


def test_a_burst_that_meets_a_frozen_server_is_served(r, connect):
    guard = connect(r.server, timeout=0.8)
    guard.get("warm", 1)
    with frozen(r.server):
        assert results(guard.start(["k"] * 1000, "direct")) == ["direct"] * 1000


def test_in_an_outage_a_loader_may_read_and_its_error_is_its_own(start, connect):
    server = start().server
    guard = connect(server)
    server.kill()
    callers = guard.start([f"outer{n}" for n in range(8)])
    guard.load(7)
    for load in guard.loads[:8]:
        load.order({"get": guard.read("inner", "row", max_load=600)})
    assert results(callers) == ["row"] * 8
    assert results(guard.start(["k"] * 20, DOWN)) == [str(DOWN)] * 20


def test_a_frozen_server_holds_neither_readers_nor_waiters(r, connect):
    guard = connect(r.server, timeout=0.8)
    r("CGUARD.GET awaited LEASE 600")
    (waiter,) = guard.start(["awaited"], "direct", max_load=600)
    wait_until(lambda: r.stats()["waiters"] or waiter.done())
    with frozen(r.server):
        assert [result(waiter), guard.get("k", "direct")] == ["direct", "direct"]
    wait_until_caching(guard)


@pytest.mark.parametrize("refusal", ["min-replicas-to-write 1", "maxmemory 1", "pause"])
def test_hits_go_on_while_writes_are_refused(start, connect, refusal):
    r = start()
    guard = connect(r.server, timeout=0.8 if refusal == "pause" else 30)
    r('CGUARD.SET k "cached" EX 600')
    r("CLIENT PAUSE 600000 WRITE" if refusal == "pause" else f"CONFIG SET {refusal}")
    assert guard.get("missing", "direct") == "direct"
    wait_until(lambda: guard.get("k", "direct") == "cached")


def test_in_an_outage_a_later_read_does_not_join_an_older_load(start, connect):
    r = start("--maxmemory", 1)
    guard = connect(r.server)
    (early,) = guard.start(["k"])
    old = guard.load()
    connect(r.server).invalidate("k")
    assert guard.get("k", "new") == "new"
    old.end("old")
    assert result(early) == "old"


@pytest.mark.parametrize("by", ["key", "tag"])
def test_an_undelivered_invalidation_is_reported_respected_and_replayed(start, connect, by):
    r = start()
    guard = connect(r.server)
    guard.get("k", "old", tags=["t"])
    r("CONFIG SET min-replicas-to-write 1")
    with pytest.raises(Thrown, match="NotDelivered"):
        guard.invalidate("k") if by == "key" else guard.invalidate_tags("t")
    assert guard.get("k", "new") == "new"
    r("CONFIG SET min-replicas-to-write 0")
    wait_until(lambda: r("CGUARD.GET_RO k")[0] == "miss")
    wait_until_caching(guard)


def test_a_caller_gets_its_row_though_the_fill_is_lost(start, connect):
    server = start().server
    guard = connect(server)
    (caller,) = guard.start(["k"])
    load = guard.load()
    server.kill()
    load.end("row")
    assert result(caller) == "row"


def test_waiters_do_not_load_in_turn_when_the_server_is_full(r, connect):
    first, second, third = (connect(r.server) for _ in range(3))
    callers = first.start(["k"])
    load = first.load()
    callers += second.start(["k"]) + third.start(["k"])
    wait_for_waiters(r, 2)
    r("CONFIG SET maxmemory 1")
    load.end("row")
    for load in (second.load(), third.load()):
        load.end("row")
    assert results(callers) == ["row"] * 3


def test_a_read_whose_reply_is_lost_is_not_sent_again(r, connect):
    with Proxy(r.server) as proxy:
        guard = connect(proxy)
        guard.get("warm", 1)
        r("CONFIG RESETSTAT")
        proxy.cut_reply_to = b"the-key"
        assert guard.get("the-key", "row", lease=600) == "row"  # A second would wait for the first's lease.
        assert asked(r) == 1
        wait_until_caching(guard)


def test_a_waiter_that_loses_its_connection_is_served(r, guard):
    token = r("CGUARD.GET k LEASE 60")[2]
    (waiter,) = guard.start(["k"], "row")
    wait_for_waiters(r)
    (blocked,) = (client for client in r.server.client().client_list() if "b" in client["flags"])
    r("CLIENT KILL ID", blocked["id"])
    r('CGUARD.SET k "row" EX 60 TOKEN', token)
    assert result(waiter) == "row"


def test_a_slow_reply_is_not_an_outage(r, connect):
    row = "x" * 1_000_000
    r("CGUARD.SET k", f'"{row}"', "EX", 600)
    with Network(r.server, rate=700_000) as network:
        guard = connect(network, timeout=1)
        wait_until(lambda: guard.get("k", "direct") == row)
