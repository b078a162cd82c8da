"""examples/django_shop under gunicorn's workers. Queries are counted in PostgreSQL's own log."""

import contextlib
import http.client
import os
import re
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from cguard import Guard

from harness import ROOT, Server, wait_until
from harness.postgres import Postgres

WORKERS, THREADS, PERMITS = 3, 16, 4
CSRF = "x" * 32
PRODUCT, LIST = r'FROM "django_shop_product" INNER JOIN', r'FROM "django_shop_product" WHERE .* ORDER BY'


class Shop:
    def __init__(self, port, server, postgres, database, log):
        self.port, self.server, self.postgres, self.database, self.log = port, server, postgres, database, log
        self._counted = 0

    def send(self, path, form=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        headers = {"Cookie": f"csrftoken={CSRF}", "X-CSRFToken": CSRF}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
        return connection

    def __call__(self, path, **form):
        return answer(self.send(path, form or None))

    def queries(self, pattern):
        """Since the last count."""
        log = self.postgres.log()
        new, self._counted = log[self._counted :], len(log)
        return len(re.findall(pattern, new))

    def wait_for_the_filter(self):
        with Guard.from_url(self.server.url, prefix="shop:") as guard:
            wait_until(lambda: (info := guard.filter("product-ids").info()) and info.gating, timeout=60)

    def add_products(self, ids):
        """Behind the shop's back, so the cache and the filter are dropped."""
        with self.database.cursor() as cursor:
            insert = "INSERT INTO django_shop_product (id, category_id, name, price) VALUES (%s, 2, %s, 1)"
            cursor.executemany(insert, [(id_, f"Spice {id_}") for id_ in ids])
        self.server.client().flushall()
        self.wait_for_the_filter()
        self.queries("")

    @contextlib.contextmanager
    def products_locked(self):
        with self.postgres.connect() as connection, connection.transaction():
            connection.execute("LOCK django_shop_product")
            yield

    def blocked_queries(self):
        return self.database.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]

    def waiters(self):
        return self.server.client().info("cguard")["cguard_waiters"]


def answer(connection):
    """The status, and the redirect's target or else the page's heading, paragraph and items."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        lines = re.findall(r"<(?:h1|p|li)>(.*)</(?:h1|p|li)>", response.read().decode())
        return response.status, response.getheader("Location") or [
            re.sub("<.*?>", "", line) for line in lines
        ]


@pytest.fixture
def shop(request, tmp_path):
    with Server() as server, Postgres() as postgres, postgres.connect() as database:
        environment = os.environ | postgres.environment | {"REDIS_URL": server.url, "SECRET_KEY": "for tests"}
        environment |= {"DJANGO_SETTINGS_MODULE": "examples.django_shop.settings", "HOME": str(tmp_path)}
        for command in (["migrate", "--run-syncdb"], ["loaddata", "products"]):
            subprocess.run([sys.executable, "-m", "django", *command], cwd=ROOT, env=environment, check=True)
        command = [sys.executable, "-m", "gunicorn", "examples.django_shop.wsgi", "--bind", "127.0.0.1:0"]
        command += ["--workers", str(WORKERS), "--threads", str(THREADS), "--graceful-timeout", "5"]
        command += getattr(request, "param", [])
        log = tmp_path / "gunicorn.log"
        with (
            log.open("w") as file,
            subprocess.Popen(command, cwd=ROOT, env=environment, stderr=file) as process,
        ):
            try:
                port = wait_until(
                    lambda: re.search(r"Listening at: http://.*:(\d+)", log.read_text()), timeout=60
                )
                shop = Shop(int(port[1]), server, postgres, database, log)
                assert shop("/nowhere")[0] == 404  # A worker's first request starts its keeper.
                shop.wait_for_the_filter()
                yield shop
            finally:
                process.terminate()
        assert "Traceback" not in log.read_text()


# Starting takes seconds, so each test has several steps.


def test_pages_are_cached_and_follow_every_write(shop):
    assert [shop("/products/1") for _ in range(10)] == [(200, ["Kettle", "29.00, in Kitchen"])] * 10
    assert shop.queries(PRODUCT) == 1
    assert [shop("/categories/1") for _ in range(10)] == [(200, ["Kitchen", "Kettle 29.00", "Mug 8.00"])] * 10
    assert shop("/categories/2") == (200, ["Pantry", "Tea 4.50"])
    assert shop.queries(LIST) == 2

    assert {shop(f"/products/{made_up}")[0] for made_up in range(4, 54)} == {404}
    assert shop.queries(PRODUCT) <= 3  # The audit's share is one in a thousand.
    assert shop("/categories/1/add", name="Pot", price="19") == (302, "/products/4")
    assert shop("/products/4") == (200, ["Pot", "19.00, in Kitchen"])

    assert shop("/products/1/edit", name="Urn", price="25")[0] == 302
    assert shop("/products/1") == (200, ["Urn", "25.00, in Kitchen"])
    shop.queries("")
    assert shop("/categories/1") == (200, ["Kitchen", "Mug 8.00", "Pot 19.00", "Urn 25.00"])
    assert shop("/categories/2") == (200, ["Pantry", "Tea 4.50"])
    assert shop.queries(LIST) == 1

    assert shop("/categories/1/rename", name="Cooking")[0] == 302
    assert (shop("/products/4")[1][1], shop("/categories/1")[1][0]) == ("19.00, in Cooking", "Cooking")
    assert shop("/products/1/edit", name="", price="x")[0] == 400
    assert (
        shop("/categories/9")[0] == shop("/categories/1/page/0")[0] == shop(f"/products/{10**30}")[0] == 404
    )

    shop.server.client().save()
    shop.server.kill()
    assert shop("/products/1/edit", name="Jug", price="5")[0] == 302
    assert shop("/products/1") == (200, ["Jug", "5.00, in Cooking"])
    shop.server.restart()  # With the old row.
    wait_until(lambda: not shop.server.client().exists("shop:product:1"), what="the replay")
    assert shop("/products/1") == (200, ["Jug", "5.00, in Cooking"])


@pytest.mark.parametrize("shop", [["--preload"]], indirect=True, ids=["preload"])
def test_a_stampede_makes_one_query_and_a_cold_cache_stays_within_the_pool(shop):
    ids = range(100, 200)
    shop.add_products(ids)

    with shop.products_locked():  # The load cannot end before every request is sent.
        requests = [shop.send("/products/1") for _ in range(100)]
        wait_until(lambda: shop.blocked_queries() and shop.waiters(), timeout=60)
    assert [answer(request) for request in requests] == [(200, ["Kettle", "29.00, in Kitchen"])] * 100
    assert shop.queries(PRODUCT) == 1

    with shop.products_locked():
        requests = [shop.send(f"/products/{id_}") for id_ in ids]
        wait_until(lambda: shop.blocked_queries() >= PERMITS and shop.waiters(), timeout=60)
        assert shop.blocked_queries() == PERMITS
    assert [answer(request)[1][0] for request in requests] == [f"Spice {id_}" for id_ in ids]
    assert shop.queries(PRODUCT) == len(ids)
