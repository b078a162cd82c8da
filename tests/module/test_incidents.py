"""The faults that caches meet in production, replayed with many callers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import TOKEN

from harness import wait_until


def crowd(r, size, command):
    """Clients that are all waiting in the command."""
    callers = [r.peer() for _ in range(size)]
    for caller in callers:
        caller.send(command)
    wait_until(lambda: r.stats()["waiters"] == size)
    return callers


def test_slow_load_cannot_store_a_row_that_was_deleted_meanwhile(r):
    slow = r.lease("k")
    r("DEL k")
    newcomer = r.get("k", "WAIT 60")
    follower = r.waiter("CGUARD.GET k WAIT 60")
    assert newcomer.verdict == "miss"
    assert r.fill("k", "v1", slow) == 0
    assert r.fill("k", "v2", newcomer.token) == 1
    assert follower.answer().value == r.get("k").value == "v2"


def test_stampede_on_a_cold_key_is_one_load(r):
    with r.counting() as moved:
        token = r.lease("k")
        callers = crowd(r, 99, "CGUARD.GET k WAIT 60")
        r.fill("k", "v", token)
        assert {caller.answer()[:3] for caller in callers} == {("hit", "v", 0)}
    assert moved["leases_granted"] == 1


def test_broken_origin_sees_one_try_for_each_backoff(r):
    with r.counting() as moved:
        token = r.lease("k")
        callers = crowd(r, 99, "CGUARD.GET k WAIT 60")
        r("CGUARD.FAIL k", token, "BACKOFF", 600)
        assert {caller.answer().verdict for caller in callers} == {"failed"}
        assert {caller.get("k", "WAIT 60").verdict for caller in callers} == {"failed"}
    assert moved["leases_granted"] == 1


def test_one_waiter_takes_over_from_a_loader_that_died(r):
    loader = r.peer()
    token = loader.lease("k")
    heir = r.waiter("CGUARD.GET k WAIT 60 LEASE 600")
    others = [r.waiter("CGUARD.GET k WAIT 60") for _ in range(20)]
    loader("CGUARD.EXTEND k", token, 0.05)
    loader.close()
    assert r.fill("k", "v", heir.answer().token) == 1
    assert {caller.answer()[:3] for caller in others} == {("hit", "v", 0)}


def test_watchdog_keeps_a_slow_load_the_only_one(r):
    token = r.lease("k", "LEASE 1")
    assert r("CGUARD.EXTEND k", token, 600) == 1
    callers = crowd(r, 20, "CGUARD.GET k WAIT 60")
    r.let_pass(1000)
    assert r.fill("k", "v", token) == 1
    assert {caller.answer()[:3] for caller in callers} == {("hit", "v", 0)}


def test_loader_that_is_always_slower_than_its_lease_still_fills(r):
    tokens = [r.get("k", "WAIT 60 LEASE 0.01").token for _ in range(3)]
    assert tokens == [TOKEN] * 3
    assert [r.fill("k", f"load {n}", token) for n, token in enumerate(tokens)] == [1, 0, 0]
    assert r.get("k").value == "load 0"


@pytest.mark.parametrize("value", ["0", "", "[]", "__NULL__", "null", "\0"])
def test_no_value_is_mistaken_for_an_absence(r, value):
    r.fill("present", value, r.lease("present"))
    r("CGUARD.SETNULL absent TOKEN", r.lease("absent"))
    assert [r.get("present")[:2], r.get("absent")[:2]] == [("hit", value), ("negative", None)]


def test_key_written_faster_than_it_loads_keeps_answering(r):
    version = 0
    done = threading.Event()

    def write(client):
        nonlocal version
        while not done.wait(0.01):
            client.multi("INCR row", "DEL k")
            version += 1

    def call(client):
        verdicts = []
        for _ in range(5):
            oldest_allowed = version
            read = client.get("k", "WAIT 60")
            assert read.verdict in ("hit", "miss")
            row = read.value
            if read.token:
                row = client("GET row")
                # The load ends only after the key was invalidated, so no fill ever lands.
                wait_until(lambda row=row: version >= int(row) + 3)
                assert client.fill("k", row, read.token) == 0
            assert int(row) >= oldest_allowed
            verdicts.append(read.verdict)
        return verdicts

    r("SET row 0")
    with ThreadPoolExecutor(21) as pool:
        writer = pool.submit(write, r.peer())
        try:
            verdicts = [v for each in pool.map(call, [r.peer() for _ in range(20)]) for v in each]
        finally:
            done.set()
        writer.result()
    assert "hit" in verdicts  # Some callers were answered by another's refused fill.


@pytest.mark.parametrize("invalidate", ["DEL", "CGUARD.INVALIDATE"])
def test_key_invalidated_every_10_ms_that_loads_in_50_answers_within_three_loads(r, invalidate):
    """Time is counted in invalidations, so a stall of this process stretches all of it alike."""
    load_ticks, busy_ticks = 5, 60
    idle = [r.peer() for _ in range(50)]
    asked, loads, answers = {}, {}, []

    def settled():
        replied = sum(caller.has_reply() for caller in asked)
        waiters = r.stats()["waiters"]
        return replied + waiters == len(asked) and (not waiters or r("EXISTS k"))

    def collect(tick):
        wait_until(settled)
        for caller in [caller for caller in asked if caller.has_reply()]:
            read, called = caller.answer(), asked.pop(caller)
            if read.token:
                loads[read.token] = called, tick
            else:
                assert (read.verdict, read.ms) == ("hit", 0)
                answers.append((called, int(read.value), tick))
            idle.append(caller)

    for tick in range(busy_ticks + 3 * load_ticks):
        r(invalidate, "k")  # The origin's row is now `tick`.
        collect(tick)
        for token, (called, row) in list(loads.items()):
            if tick == row + load_ticks:
                assert r.fill("k", row, token) == 0
                answers.append((called, row, tick))
                del loads[token]
        for _ in range(3 if tick < busy_ticks else 0):
            caller = idle.pop()
            caller.send("CGUARD.GET k WAIT 60 LEASE 600")
            asked[caller] = tick
        collect(tick)
        r.let_pass(10)
    assert len(answers) == 3 * busy_ticks
    assert all(row >= called and tick - called <= 3 * load_ticks for called, row, tick in answers)
