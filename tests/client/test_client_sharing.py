"""Under asyncio tasks share connections, and none pays for what another does."""

import asyncio
import contextlib
import random
from functools import partial

import pytest
from adapter import PATIENCE, Tasks, background, never, outcomes
from faults import calls, gets
from network import Network

from harness import wait_until

KEYS = [f"k:{n}" for n in range(200)]


@pytest.fixture
def app():
    with contextlib.closing(Tasks()) as app:
        yield app


@pytest.fixture
def r(start):
    r = start()
    r("MSET", *(word for n, key in enumerate(KEYS) for word in (key, n)))
    return r


async def read_all(guard, keys=KEYS):
    return await asyncio.gather(*(guard.get(key, never) for key in keys), return_exceptions=True)


def test_the_reads_of_one_turn_are_one_write_on_one_connection(r, app, guard):
    guard.get("k:0", never)
    before = r.info("stats")
    assert app.run(read_all, guard.raw) == list(range(200))
    after = r.info("stats")
    assert after["total_connections_received"] == before["total_connections_received"]
    assert after["total_reads_processed"] - before["total_reads_processed"] < 10


def test_cancelled_callers_cost_the_others_nothing_and_their_leases_go_back(r, app):
    guard = app.guard(r.server, lease=600)
    guard.get("k:0", never)

    async def cancel_every_other():
        tasks = [asyncio.create_task(guard.raw.get(k, never)) for key in KEYS for k in (key, f"cold:{key}")]
        await asyncio.sleep(0)
        for task in tasks[1::2]:
            task.cancel()
        return await asyncio.gather(*tasks[::2])

    assert app.run(cancel_every_other) == list(range(200))
    wait_until(lambda: calls(r, "cguard.unlock") == 200)
    assert {r.peek(f"cold:{key}").verdict for key in KEYS} == {"miss"}


def test_a_burst_of_cold_keys_takes_few_leases_ahead_of_their_loads_and_few_connections(r, app):
    guard, asked = app.guard(r.server, lease=600), []

    def load(n):
        if not asked:
            r.let_pass(50)
            asked.append(gets(r))
        return n

    async def burst():
        return await asyncio.gather(*(guard.raw.get(f"cold:{n}", partial(load, n)) for n in range(3000)))

    before = r.info("stats")["total_connections_received"]
    assert (app.run(burst), guard.stats["get"].loads) == (list(range(3000)), 3000)
    assert asked[0] <= 300
    assert r.info("stats")["total_connections_received"] - before <= 5


def test_one_callers_error_is_its_own(r, app, guard):
    r("LPUSH list x")
    before, error, after = app.run(read_all, guard.raw, ["k:1", "list", "k:2"])
    assert (before, "WRONGTYPE" in str(error), after) == (1, True, 2)


def test_a_write_pause_does_not_hold_up_what_only_reads(r, app, guard):
    guard.get("k:0", never)
    r("CLIENT PAUSE 100000 WRITE")
    paused = background(guard.invalidate, "k:0")
    wait_until(lambda: r.info("clients")["blocked_clients"])
    assert (len(guard.health()), guard.filter("ids").info(), paused.done()) == (1, None, False)
    r("CLIENT UNPAUSE")
    paused.result(PATIENCE)


def test_a_write_pause_that_outlasts_the_timeout_costs_no_reader_its_hit(r, app):
    r("CLIENT PAUSE 100000 WRITE")

    async def first_reads(guard):
        async with guard:
            return await asyncio.gather(*(guard.get(key, lambda: "direct") for key in KEYS))

    # On a busy machine, callers may give up before a pause is told from a freeze. Then it is tried again.
    wait_until(lambda: app.run(first_reads, app.guard(r.server, {"timeout": 1}).raw) == list(range(200)), 60)


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_large_value_does_not_hold_up_the_reads_that_begin_while_it_crosses(r, app, direction):
    value = "v" * 8_000_000
    if direction == "in":
        r("SET large", f'"{value}"')
    with Network(r.server, rate=400_000) as narrow:
        guard = app.guard(narrow, lease=600)
        large = background(guard.get, "large", lambda: value)
        wait_until(lambda: narrow.delivered > 400_000)
        assert (app.run(read_all, guard.raw), large.done()) == (list(range(200)), False)
        narrow.rate = None
        assert outcomes([large]) == [value]


def test_no_caller_gets_anothers_reply_whatever_is_cancelled_or_cut(r, app):
    rng = random.Random(1)

    async def caller(guard, network):
        for _ in range(60):
            n = rng.randrange(200)
            if rng.random() < 0.005:
                network.cut(*network.sockets[-4:])
            read = asyncio.ensure_future(guard.get(KEYS[n], lambda n=n: n))
            for _ in range(rng.randrange(6)):
                await asyncio.sleep(0)
            if rng.random() < 0.3:
                read.cancel()
            await asyncio.wait([read])
            assert read.cancelled() or read.result() == n

    async def crowd(guard, network):
        await asyncio.gather(*(caller(guard, network) for _ in range(50)))

    with Network(r.server) as network, app.guard(network) as guard:
        app.run(crowd, guard.raw, network)
    assert (network.accepted > 3, guard.stats["get"].hit > 100) == (True, True)
