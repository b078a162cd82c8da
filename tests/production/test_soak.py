"""Every command and every way to wait, for SOAK_SECONDS. `make soak` runs it for ten minutes."""

import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.mix import SETTINGS, Mix, fingerprint, settle
from support.topology import catch_up, follow

from harness import wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 4))
ROUNDS = 10
SLACK_BYTES = 200_000


def churn_waiters(r, seed, until):
    """On keys that are never used again, so that anything kept for a key would add up."""
    rng = random.Random(seed)
    while time.monotonic() < until:
        key = f"w{rng.random()}"
        token = r.lease(key, "LEASE 0.01")
        with socket.create_connection(("127.0.0.1", r.server.port)) as quitter:
            quitter.sendall(f"CGUARD.GET {key} WAIT 60 LEASE 0.01\r\n".encode())
            r.get(key, rng.choice(["WAIT 0.001", "WAIT 1"]), "LEASE", 0.01)
        r.fill(key, "v" * 500, token, f"PX 10 TAGS 1 {key}")
        r("CGUARD.TAG.INVALIDATE 1", key)


def memory_at_rest(r):
    """Less what the server keeps for its own reasons: the backlog, and buffers of clients."""
    wait_until(
        lambda: r.stats()["waiters"] == r.info("clients")["blocked_clients"] == 0, what="the waiters to go"
    )
    r.pipeline(["FLUSHALL SYNC", "SLOWLOG RESET"])
    assert r.stats()["filters"] == r.stats()["waited_keys"] == 0
    wait_until(
        lambda: (stats := r.stats())["tag_bytes"] == stats["tag_recent_bytes"], what="tags to be freed"
    )
    memory = r.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_total_replication_buffers"]


@pytest.mark.timeout(SECONDS + 120)
def test_memory_stays_flat_and_no_waiter_is_left(start):
    r, replica = (
        start(*SETTINGS, "--latency-tracking", "no", "--cguard.tag-memory", "50kb"),
        start("--cguard.tag-memory", "50kb"),
    )
    follow(replica, r)
    mixes, churners = [Mix(r.peer(), seed) for seed in range(3)], [r.peer() for _ in range(3)]

    def mix_until(mix, until):
        while time.monotonic() < until:
            mix.run(50)

    used = []
    with ThreadPoolExecutor(6) as pool:
        for turn in range(ROUNDS):
            until = time.monotonic() + SECONDS / ROUNDS
            work = [pool.submit(mix_until, mix, until) for mix in mixes]
            work += [pool.submit(churn_waiters, c, f"{turn}/{n}", until) for n, c in enumerate(churners)]
            for future in work:
                future.result()
            settle(r)
            wait_until(lambda: not r("KEYS w*") and r("DBSIZE") == len(r("KEYS *")), what="keys to expire")
            catch_up(replica, r)
            assert fingerprint(replica) == fingerprint(r)
            used.append(memory_at_rest(r))
    commands, waits = r.info("stats")["total_commands_processed"], r.stats()["waits"]
    print(f"{commands:,} commands, {waits:,} waits; bytes in use after each round: {used}")
    assert waits > 0
    assert min(used[-3:]) <= max(used[:3]) + SLACK_BYTES
