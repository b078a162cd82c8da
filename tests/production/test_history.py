"""Many clients at once, with the promises checked against what each of them saw."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from support.client import Read


def run_together(r, enough, *workers):
    """Each worker takes a step at a time on its own connection, until `enough` says so."""
    failed = threading.Event()

    def loop(seed, worker, client):
        rng = random.Random(seed)
        try:
            while not failed.is_set() and not enough():
                worker(client, rng)
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(len(workers)) as pool:
        for future in [pool.submit(loop, seed, worker, r.peer()) for seed, worker in enumerate(workers)]:
            future.result()
    assert r.stats()["waiters"] == 0


def answered_once(client, command, rng):
    """A second reply, or none, would be read in place of the echo."""
    nonce = str(rng.random())
    reply, echo = client.pipeline([command, ("ECHO", nonce)])
    assert echo == nonce
    return reply


INVALIDATIONS = {
    "keys": ["DEL {}", "CGUARD.INVALIDATE {}", "CGUARD.INVALIDATE {} SOFT"],
    "tags": [f"CGUARD.TAG.INVALIDATE 1 row:{{}} {option}" for option in ("", "", "SOFT", "HOLD 0.002")],
}


@pytest.mark.parametrize("by", INVALIDATIONS)
def test_no_read_is_older_than_an_invalidation_before_it(r, by):
    row, invalidated = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
    outcomes = []

    def writer_of(key):
        def write(client, rng):
            time.sleep(rng.random() / 100)
            row[key] += 1
            client(rng.choice(INVALIDATIONS[by]).format(key))
            invalidated[key] = row[key]

        return write

    def read(client, rng):
        key = rng.choice("abc")
        oldest_allowed = invalidated[key]
        wait, lease = rng.choice([0.002, 5]), rng.choice([0.002, 5])
        reply = Read(*answered_once(client, f"CGUARD.GET {key} NOSTALE AHEAD WAIT {wait} LEASE {lease}", rng))
        if reply.token:
            loaded = row[key]
            time.sleep(rng.random() / 200)
            if rng.random() < 0.1:
                client(
                    rng.choice(["CGUARD.UNLOCK {} {}", "CGUARD.FAIL {} {} BACKOFF 0.001"]).format(
                        key, reply.token
                    )
                )
            else:
                options = f"EX {rng.choice([0.01, 60])} STALE 60" + f" TAGS 2 all row:{key}" * (by == "tags")
                outcomes.append(client.fill(key, loaded, reply.token, options))
        if reply.verdict == "hit":
            assert int(reply.value) >= oldest_allowed

    with r.counting() as moved:
        run_together(r, lambda: min(map(outcomes.count, (0, 1))) >= 200, *map(writer_of, "abc"), *[read] * 12)
    assert moved["waits"] > 0
    assert moved["leases_inherited"] > 0


def test_permits_bound_what_is_in_flight(r):
    tokens, inside = [], threading.BoundedSemaphore(3)

    def contend(client, rng):
        if token := answered_once(client, f"CGUARD.ACQUIRE db 3 600 WAIT {rng.choice([0, 0.001, 5])}", rng):
            assert inside.acquire(blocking=False)
            tokens.append(token)
            assert client("CGUARD.EXTEND db", token, 600) == 1
            inside.release()
            assert client("CGUARD.UNLOCK db", token) == 1

    run_together(r, lambda: len(tokens) >= 1000, *[contend] * 10)
    assert (len(set(tokens)), r("EXISTS db")) == (len(tokens), 0)


def test_a_lock_has_one_holder_and_its_tokens_grow(r):
    tokens, inside = [], threading.Lock()

    def contend(client, rng):
        if token := answered_once(client, f"CGUARD.LOCK lock 600 WAIT {rng.choice([0, 0.001, 5])}", rng):
            assert inside.acquire(blocking=False)
            tokens.append(token)
            assert client("CGUARD.EXTEND lock", token, 600) == 1
            inside.release()
            assert client(rng.choice([f"CGUARD.UNLOCK lock {token}"] * 20 + ["DEL lock"])) == 1

    run_together(r, lambda: len(tokens) >= 1000, *[contend] * 10)
    assert tokens == sorted(set(tokens))


def test_no_acknowledged_id_is_turned_away(r):
    rows, acknowledged, ids = [], [], itertools.count()
    commits, turned_away = [], []

    def create(client, rng):
        rows.append(item := next(ids))
        client("CGUARD.BF.ADD f", item)
        acknowledged.append(item)

    def rebuild(client, rng):
        if token := client("CGUARD.BF.REBUILD f 0.001", rng.choice([10, 10_000])):
            existing = list(rows)
            for start in range(0, len(existing), 200):
                client("CGUARD.BF.MADD f", *existing[start : start + 200])
            try:
                commits.append(client("CGUARD.BF.COMMIT f", token))
            except redis.ResponseError as error:
                assert "void" in str(error) or "not found" in str(error)

    def lose(client, rng):
        """As an eviction does, and the restore of an older snapshot."""
        snapshot = client("DUMP f")
        time.sleep(rng.random() / 10)
        client("RESTORE f 0", snapshot, "REPLACE") if snapshot and rng.random() < 0.5 else client("DEL f")

    def check(client, rng):
        if newest := acknowledged[-50:]:
            *real, made_up = client("CGUARD.BF.CHECK f", *newest, *rng.choices(acknowledged, k=50), "made-up")
            assert all(real)
            turned_away.extend([made_up] * (not made_up))

    def enough():
        return len(commits) >= 100 and len(turned_away) >= 1000

    run_together(r, enough, create, create, rebuild, rebuild, lose, check, check)


def test_io_threads_change_nothing(start):
    r = start("--io-threads", 2, "--io-threads-do-reads", "yes")
    test_a_lock_has_one_holder_and_its_tokens_grow(r)
    test_no_read_is_older_than_an_invalidation_before_it(r, "keys")
