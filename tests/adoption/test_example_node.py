"""examples/node, as its README runs it."""

import os
import subprocess

import pytest

from harness import ROOT, Server

EXAMPLE = ROOT / "examples/node"


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def stampede(server):
    assert (EXAMPLE / "node_modules").exists(), "run `make test`, or `npm install` in examples/node"
    if int(subprocess.check_output(["node", "--print", "parseInt(process.versions.node)"])) < 18:
        pytest.skip("the redis package needs Node.js 18")

    def stampede(*args):
        environment = {**os.environ, "REDIS_URL": server.url}
        command = ["node", "stampede.js", *args]
        output = subprocess.check_output(command, cwd=EXAMPLE, env=environment, text=True, timeout=60)
        return sorted(output.splitlines())

    return stampede


@pytest.mark.parametrize(("args", "answer"), [((), '{"id":1,"name":"Ada"}'), (("404",), "null")])
def test_stampede_makes_one_query_and_the_next_makes_none(stampede, args, answer):
    assert stampede(*args) == [f"50 x {answer}", "queries: 1"]
    assert stampede(*args) == [f"50 x {answer}", "queries: 0"]


def test_failed_load_is_not_repeated_by_those_who_waited(server, stampede):
    server.client().config_set("cguard.backoff", 60)
    assert stampede("broken") == ["1 x the database is down", "49 x failed", "queries: 1"]
