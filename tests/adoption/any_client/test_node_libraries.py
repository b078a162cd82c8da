"""The Node.js client on each library, with the options that applications give them."""

import contextlib
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults import frozen, wait_for_waiters
from network import Network
from remote import NODE, Remote, Thrown, result, results

from harness import Sentinels, wait_until
from harness.server import HOST

KEYS = [f"user:{n}" for n in range(30)]


@pytest.fixture(params=["ioredis", "redis", "ioredis-5", "redis-5"])
def client(request):
    return request.param


def test_values_bad_input_and_the_end_of_the_process(r, client):
    command = ["node", NODE / "test/alone.mjs", client, r.server.url]
    assert subprocess.check_output(command, text=True, timeout=60) == "done\n"


@pytest.mark.parametrize("name", ["select", "closeWhileInvalidating", "closeWhileRefused", "briefRefusal"])
def test_the_start_and_the_end_of_a_guard(start, client, name):
    command = ["node", NODE / "test/troubled.mjs", client, start().server.url, name]
    assert subprocess.check_output(command, text=True, timeout=60) == "done\n"


@pytest.mark.parametrize(("name", "backlog"), [("brokenWarn", 511), ("neverClosed", 511), ("neverClosed", 1)])
def test_a_frozen_server_neither_ends_the_process_nor_keeps_it_alive(start, client, name, backlog):
    """A full backlog leaves handshakes unanswered, as a lost host does."""
    server = start("--tcp-backlog", backlog).server
    command = ["node", NODE / "test/troubled.mjs", client, server.url, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "freeze\n"
            with frozen(server):
                assert process.communicate("\n", timeout=60)[0] == "done\n"
            assert process.returncode == 0
        finally:
            process.kill()


@pytest.mark.parametrize("by", ["invalidate", "invalidate_tags"])
def test_an_invalidation_waits_out_a_restart(start, connect, by):
    r = start()
    guard = connect(r.server, deliveryTimeout=600)
    guard.get("k", "old", tags=["k"])
    r("SAVE")
    r.server.kill()
    with ThreadPoolExecutor() as pool:
        invalidation = pool.submit(getattr(guard, by), "k")
        assert guard.get("k", "direct") == "direct"
        r.server.restart()
        result(invalidation)
    assert r.server.client().execute_command("CGUARD.GET_RO", "k")[0] == b"miss"


def test_a_wait_leaves_the_applications_connection_free(r, guard):
    token = r("CGUARD.GET k LEASE 600")[2]
    (waiter,) = guard.start(["k"], max_load=600)
    wait_for_waiters(r)
    assert guard.call("native", method="incr", args=["n"]) == 1
    assert r.stats()["waiters"] == 1
    r("CGUARD.SET k 7 EX 60 TOKEN", token)
    assert result(waiter) == 7


@pytest.mark.parametrize("client", ["ioredis", "ioredis-5", "redis"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_applications_del_reaches_a_prefixed_key(request, connect, on_cluster):
    place = request.getfixturevalue("cluster") if on_cluster else request.getfixturevalue("r").server
    guard = connect(place, prefix="app:", enableAutoPipelining=True, lazyConnect=True, stringNumbers=True)
    assert results(guard.start(KEYS, "old", tags=["t"])) == ["old"] * 30
    assert int(guard.call("native", method="del", args=[KEYS[0]])) == 1
    connect(place).invalidate_tags("t")
    assert results(guard.start(KEYS, "new")) == ["new"] + ["old"] * 29


def test_a_cluster_has_waits_and_tags(cluster, connect):
    guard = connect(cluster)
    assert results(guard.start(KEYS * 5, "old", tags=["t"])) == ["old"] * 150
    guard.invalidate_tags("t")
    assert results(guard.start(KEYS * 5, "new")) == ["new"] * 150
    assert len(guard.loads) == 60


def test_the_clients_map_of_node_addresses_is_followed(cluster, connect, client):
    with contextlib.ExitStack() as stack:
        networks = [stack.enter_context(Network(server)) for server in cluster.servers]
        addresses = {f"{HOST}:{net.server.port}": {"host": HOST, "port": net.port} for net in networks}
        guard = connect(cluster, **{"natMap" if "ioredis" in client else "nodeAddressMap": addresses})
        row = "x" * 10_000
        assert results(guard.start(KEYS, row)) == [row] * 30
        assert all(network.delivered > len(row) for network in networks)


def test_tls_is_kept(start, connect, client, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    r = start("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    with socket.create_server((HOST, 0)) as unused:
        port = unused.getsockname()[1]
    r("CONFIG SET tls-port", port)
    options = {"tls" if "ioredis" in client else "socket": {"ca": certificate.read_text()}}
    guard = connect(r.server, url=f"rediss://{HOST}:{port}/2", **options)
    assert [guard.get("k", "first"), guard.get("k", "second")] == ["first", "first"]
    assert "db2" in r.info("keyspace")


def test_a_guard_starts_and_recovers_without_a_server(start, connect):
    server = start().server
    server.kill()
    guard = connect(server)
    assert guard.get("k", "direct") == "direct"
    server.restart()
    wait_until(lambda: guard.get("k", "first") == guard.get("k", "second"))


@pytest.mark.parametrize("client", ["ioredis"])
def test_closing_delivers_what_is_queued(start, drivers, client):
    r = start()
    guard = Remote(drivers(client), r.server)
    guard.get("k", "old")
    r("CONFIG SET min-replicas-to-write 1")
    with pytest.raises(Thrown, match="will replay it"):
        guard.invalidate("k")
    r("CONFIG SET min-replicas-to-write 0")
    guard.call("close")
    assert r("EXISTS k") == 0
    wait_until(lambda: len(r.server.client().client_list()) <= 3)


@pytest.mark.parametrize("client", ["ioredis"])
def test_ioredis_follows_a_sentinels_failover(connect):
    with Sentinels() as group:
        sentinels = [{"host": host, "port": port} for host, port in group.addresses]
        guard = connect(group.sentinel, sentinels=sentinels, name=group.SERVICE)
        assert guard.get("k", "old") == "old"
        (heir,) = group.replicas
        group.hand_over(heir)
        wait_until(lambda: guard.get("later", "row") and heir.client().exists("later"))
        guard.invalidate("k")
        assert guard.get("k", "new") == "new"
