"""A test that uses `connect` runs for each client."""

import contextlib
import functools
import sys

import pytest

from harness import ROOT, Cluster

sys.path.append(str(ROOT / "tests/client"))  # For its faulty networks.

from remote import Driver, Remote


@pytest.fixture(scope="session")
def drivers():
    """`drivers(name)` is a process that many tests share."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def driver(name):
            stack.callback((driver := Driver(name)).kill)
            return driver

        yield driver


@pytest.fixture(params=["python", "ioredis", "redis"])
def client(request):
    return request.param


@pytest.fixture
def connect(client, drivers):
    """`connect(server or cluster)` gives a new guard."""
    with contextlib.ExitStack() as stack:

        def connect(place, client=client, **options):
            guard = Remote(drivers(client), place, **options)
            stack.callback(guard.call, "close")
            return guard

        yield connect


@pytest.fixture
def guard(r, connect):
    return connect(r.server)


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Empty. A test may move slots, but must leave every node running."""
    for server in shared_cluster.servers:
        shared_cluster.call(server, "FLUSHALL")
    return shared_cluster
