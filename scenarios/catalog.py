"""The scenarios, and the requests that a seed makes of each."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scenarios import troubles

INSTANCES = 3
ROWS_TOGETHER = 4
"""In a page, or a batch."""


class Request(NamedTuple):
    at: float
    instance: int
    is_write: bool
    ids: list[int]


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    rows: int = 20
    reads_per_second: int = 200
    writes_per_second: int = 10
    load_seconds: float = 0.05
    ttl: float = 0.6
    reads: Literal["row", "batch", "page"] = "row"
    failing: float = 0
    """The share of queries that fail."""
    origin_returns: bool = False
    trouble: troubles.Trouble = troubles.healthy

    def requests(self, seed: int, seconds: float) -> Iterator[Request]:
        """They arrive at random, and do not wait for each other."""
        rng = random.Random(f"{self.name} {seed}")
        rate, at = self.reads_per_second + self.writes_per_second, 0.0
        while (at := at + rng.expovariate(rate)) < seconds:
            is_write = rng.random() * rate < self.writes_per_second
            if is_write or self.reads == "row":
                ids = [rng.randrange(self.rows)]
            elif self.reads == "batch":
                ids = rng.sample(range(self.rows), ROWS_TOGETHER)
            else:
                ids = rows_on(rng.randrange(self.rows // ROWS_TOGETHER))
            yield Request(at, rng.randrange(INSTANCES), is_write, ids)


def page_of(id_: int) -> int:
    return id_ // ROWS_TOGETHER


def rows_on(page: int) -> list[int]:
    return list(range(page * ROWS_TOGETHER, (page + 1) * ROWS_TOGETHER))


SCENARIOS = [
    Scenario(
        "hot", "2 keys, each read 150 times a second", rows=2, reads_per_second=300, writes_per_second=3
    ),
    Scenario("lukewarm", "100 keys, each read twice a second, and a 0.3 s load", rows=100, load_seconds=0.3),
    Scenario("cold", "Keys that are read once", rows=10**6),
    Scenario("batches", "Overlapping batches of 4 keys", rows=40, reads="batch"),
    Scenario("nested", "Cached pages, each made of 4 cached rows", reads="page"),
    Scenario(
        "slow-origin",
        "A 1.2 s load, which outlasts its first lease",
        rows=4,
        reads_per_second=60,
        writes_per_second=2,
        load_seconds=1.2,
        ttl=2,
    ),
    Scenario("flaky-origin", "One query in ten fails", rows=2, reads_per_second=400, failing=0.1),
    Scenario("dead-origin", "Every query fails", rows=4, failing=1),
    Scenario("origin-returns", "Every query fails for 0.3 s", origin_returns=True),
    Scenario("stalled-redis", "Redis stalls for 0.5 s", trouble=troubles.stalled),
    Scenario("full-redis", "Redis runs out of memory, and may not evict", trouble=troubles.full),
    Scenario(
        "distant-redis", "A round trip of 150 ms", reads_per_second=100, ttl=2, trouble=troubles.distant
    ),
    Scenario(
        "failed-over-redis",
        "Writes pause for 0.3 s, and a replica takes over the address",
        trouble=troubles.failed_over,
    ),
    Scenario(
        "crashed-redis",
        "The primary dies, and 0.3 s later a replica has its address",
        trouble=troubles.crashed,
    ),
]
