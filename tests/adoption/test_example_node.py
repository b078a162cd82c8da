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
    assert (EXAMPLE / "node_modules").exists(), "run `make node`"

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


def test_failing_load_is_tried_a_few_times_for_all_callers(server, stampede):
    server.client().config_set("cguard.backoff", 60)
    assert stampede("broken") == ["50 x the database is down", "queries: 4"]
