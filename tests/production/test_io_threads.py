"""Pipelined load on a server with I/O threads, while it propagates writes."""

import contextlib
import socket

import pytest
from support.client import Client
from support.samples import KEYED

from harness import Cluster
from harness.server import HOST

OPTIONS = ("--io-threads", 2, "--io-threads-do-reads", "yes", "--appendonly", "yes")
READS = ["CGUARD.GET k", "CGUARD.GET k FILTER {k}f x BUDGET {k}b 5 1", "CGUARD.MGET 2 k k"]
CONNECTIONS, ROUNDS, DEPTH = 8, 600, 25


@pytest.fixture(params=["standalone", "cluster"])
def node(request, start):
    if request.param == "standalone":
        yield start(*OPTIONS)
        return
    with Cluster(*OPTIONS, primaries=1) as cluster, contextlib.closing(Client(cluster.primaries[0])) as node:
        yield node


def replies(link):
    received = b""
    while not received.endswith(b"end\r\n") and (more := link.recv(1 << 16)):
        received += more
    return received


def test_reads_between_writes_leave_the_server_and_its_aof_whole(node):
    node("CGUARD.SET k v EX 600")
    # Raw bytes: parsing the replies would leave the threads too little to do.
    batch = "\r\n".join([*[*READS, "INCR n"] * DEPTH, "ECHO end", ""]).encode()
    with contextlib.ExitStack() as stack:
        address = (HOST, node.server.port)
        links = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(CONNECTIONS)]
        for _ in range(ROUNDS):
            for link in links:
                link.sendall(batch)
            assert [replies(link).count(b"hit") for link in links] == [4 * DEPTH] * CONNECTIONS
    node("DEBUG LOADAOF")
    assert node("GET n") == str(CONNECTIONS * ROUNDS * DEPTH)


def test_no_command_is_asked_for_its_keys_by_a_server_that_would_ask_on_a_thread(r):
    """The race above is not certain to show. A command with no variable key spec is never asked."""
    if r.asks_commands_for_keys():
        pytest.skip("this server asks on its main thread")
    specs = [spec for info in r("COMMAND INFO", *KEYED) for spec in info[8]]
    assert not [spec for spec in specs if "variable_flags" in spec["flags"]]
    # Asked for their keys, these would name the filter too.
    for read in ("GET k", "FETCH k", "MGET 1 k"):
        assert set(r(f"COMMAND GETKEYS CGUARD.{read} FILTER f item")) == {"k"}
