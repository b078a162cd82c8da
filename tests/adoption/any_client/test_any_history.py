"""Reads, loads, writes and broken connections in a random order: no read may get a row older than itself."""

import random

import pytest
from remote import Thrown, result

from harness import wait_until


@pytest.mark.parametrize("seed", [1, 2])
def test_no_read_gets_a_row_from_before_a_delivered_invalidation(start, connect, seed):
    r, choose = start(), random.Random(seed)
    guards = [connect(r.server), connect(r.server, "ioredis")]
    versions, delivered = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
    reads, rows = [], {}

    def end_loads(share):
        """A load reads its row when it is first seen, and ends some time later."""
        for load in [load for guard in guards for load in guard.loads if load.is_running]:
            if load in rows and choose.random() < share:
                load.end(rows[load])
            rows.setdefault(load, versions[load.key])
        return all(future.done() for future, _ in reads)

    for _ in range(400):
        guard, key, draw = choose.choice(guards), choose.choice("abc"), choose.random()
        if draw < 0.7:
            reads += [(future, delivered[key]) for future in guard.start([key], tags=[key], lease=0.5)]
            r("PING")
        elif draw < 0.98:
            versions[key] += 1
            try:
                choose.choice([guard.invalidate, guard.invalidate_tags])(key)
                delivered[key] = versions[key]
            except Thrown as error:
                assert "NotDelivered" in str(error)
        else:
            r("CLIENT KILL TYPE normal")
        end_loads(0.2)
    wait_until(lambda: end_loads(1), timeout=60)
    assert [(result(future), least) for future, least in reads if result(future) < least] == []
    assert min(delivered.values()) > 10
