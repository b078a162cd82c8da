"""examples/fastapi_service under a real uvicorn. Queries are counted in the service's own log."""

import contextlib
import http.client
import json
import os
import re
import sqlite3
import subprocess
import sys

import pytest
from cguard import Guard

from harness import ROOT, Server, wait_until

KETTLE = {"id": 1, "name": "Kettle", "cents": 2900}
POT = {"name": "Pot", "cents": 1900}


class Service:
    def __init__(self, log):
        self.log = log
        started = wait_until(
            lambda: re.search(r"running on http://127.0.0.1:(\d+)|Traceback", log.read_text()), timeout=60
        )
        assert started[1], log.read_text()
        self.port = int(started[1])

    def send(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        return connection

    def __call__(self, method, path, body=None):
        return answer(self.send(method, path, body))

    def loads(self):
        """The ids of each query for rows."""
        queries = re.findall(r"\nWHERE products.id (?:=|IN) .*\n.*\] \((.*)\)", self.log.read_text())
        return [[int(id_) for id_ in re.findall(r"\d+", ids)] for ids in queries]


def answer(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response) if response.status < 500 else None


def wait_for_the_filter(server):
    with Guard.from_url(server.url) as guard:
        wait_until(lambda: (info := guard.filter("products:ids").info()) and info.gating, what="the keeper")


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        yield connection


@pytest.fixture
def launch(server, tmp_path):
    environment = {**os.environ, "REDIS_URL": server.url, "SHOP_DATABASE": str(tmp_path / "shop.db")}
    command = [sys.executable, "-m", "uvicorn", "examples.fastapi_service.app:app", "--port", "0"]
    with contextlib.ExitStack() as stack:

        def launch(name):
            log = tmp_path / f"{name}.log"
            with log.open("w") as file:
                process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
            stack.enter_context(process)
            stack.callback(process.kill)
            service = Service(log)
            service.process = process
            wait_for_the_filter(server)
            return service

        yield launch


@pytest.fixture
def shop(launch):
    return launch("shop")


def test_reads_writes_and_lists_share_one_cache(shop):
    assert shop("GET", "/products/1") == shop("GET", "/products/1") == (200, KETTLE)
    for _ in range(2):
        assert [product["name"] for product in shop("GET", "/products")[1]] == ["Kettle", "Mug", "Tea"]
    assert shop("GET", "/products/2")[1]["name"] == "Mug"
    assert shop.loads() == [[1], [2, 3]]

    assert shop("PUT", "/products/1", POT) == shop("GET", "/products/1") == (200, {"id": 1, **POT})
    assert shop("GET", "/products?limit=1") == (200, [{"id": 1, **POT}])
    assert shop("GET", "/products?after=3") == (200, [])
    assert shop.loads() == [[1], [2, 3], [1], [1]]  # The update reads its row too.

    assert shop("PUT", "/products/999", POT)[0] == 404
    assert shop("GET", f"/products/{2**63}")[0] == shop("POST", "/products", {"name": ""})[0] == 422

    shop.process.terminate()
    shop.process.wait(60)
    assert "shutdown complete" in shop.log.read_text() and "Traceback" not in shop.log.read_text()


def test_filter_turns_away_an_id_until_it_is_created(shop):
    assert {shop("GET", f"/products/{made_up}")[0] for made_up in range(4, 54)} == {404}
    assert len(shop.loads()) <= 3  # The audit's share is one in a thousand.
    assert shop("POST", "/products", POT) == (201, {"id": 4, **POT})
    assert shop("GET", "/products/4") == (200, {"id": 4, **POT})


def test_keeper_rebuilds_a_deleted_filter(shop, server, database):
    database.execute("INSERT INTO products VALUES (70, 'Tray', 1200)")
    server.client().delete("products:ids")
    wait_for_the_filter(server)
    assert shop("GET", "/products/70")[0] == 200


def test_stampede_on_two_processes_makes_one_query(launch, server, database):
    shops, admin = [launch("first"), launch("second")], server.client()
    database.execute("BEGIN EXCLUSIVE")  # The load cannot end before every request is sent.
    requests = [shop.send("GET", "/products/1") for shop in shops for _ in range(50)]
    wait_until(lambda: admin.info("cguard")["cguard_waiters"], what="one process to wait for the other")
    database.execute("COMMIT")
    assert [answer(request) for request in requests] == [(200, KETTLE)] * 100
    assert shops[0].loads() + shops[1].loads() == [[1]]


def test_broken_database_is_asked_only_a_few_times(shop, server, database):
    server.client().config_set("cguard.backoff", 60)
    database.execute("DROP TABLE products")
    assert {shop("GET", "/products/1")[0] for _ in range(20)} == {500}
    assert len(shop.loads()) <= 4


def test_service_works_through_an_outage(shop, server):
    assert shop("GET", "/products/1") == (200, KETTLE)
    server.client().save()
    server.kill()
    assert shop("PUT", "/products/1", POT) == shop("GET", "/products/1") == (200, {"id": 1, **POT})
    assert shop("POST", "/products", POT)[0] == 201

    server.restart()  # With the old row, and a filter that lacks the new one.
    wait_for_the_filter(server)
    assert shop("GET", "/products/1") == (200, {"id": 1, **POT})
    assert shop("GET", "/products/4") == (200, {"id": 4, **POT})
