"""The ways to cache that the demo compares."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import redis
from cguard import Guard, Options

REFILL_TTL = 300
WAIT_SECONDS = 2
FILTER = "products"
FILTER_ERROR_RATE = 0.001
KEY = "product:{product}"

Read = Callable[[int], str | None]


def _by_key(rows: Mapping[int, str]) -> dict[str, str]:
    return {KEY.format(product=product): row for product, row in rows.items()}


@dataclass(frozen=True)
class CacheAside:
    """GET, and on a miss query and SETEX. A rule changes the server's settings, and none of this code."""

    name: str = "cache-aside"
    rule: str = ""

    def set_up(self, url: str, products: list[int]) -> None:
        with redis.Redis.from_url(url) as client:
            client.config_set("cguard.protect", self.rule)

    def warm(self, url: str, rows: Mapping[int, str], ttl: int) -> None:
        with redis.Redis.from_url(url) as client, client.pipeline(transaction=False) as pipeline:
            for key, row in _by_key(rows).items():
                pipeline.set(key, row, ex=ttl)
            pipeline.execute()

    @contextmanager
    def reader(self, url: str, query: Read, outcomes: Counter[str]) -> Iterator[Read]:
        with redis.Redis.from_url(url) as client:

            def get_product(product: int) -> str | None:
                if isinstance(cached := client.get(key := KEY.format(product=product)), bytes):
                    return cached.decode()
                if (row := query(product)) is not None:
                    client.set(key, row, ex=REFILL_TTL)
                return row

            client.ping()
            yield get_product


@dataclass(frozen=True)
class Guarded:
    name: str = "cguard"
    options: Options = field(default_factory=Options)

    def set_up(self, url: str, products: list[int]) -> None:
        with Guard.from_url(url) as guard:
            guard.filter(FILTER).rebuild(products, error_rate=FILTER_ERROR_RATE, capacity=len(products))

    def warm(self, url: str, rows: Mapping[int, str], ttl: int) -> None:
        values = _by_key(rows)
        with Guard.from_url(url, **self.options) as guard:
            guard.get_many(values, lambda _: values, ttl=ttl, budget=None)

    @contextmanager
    def reader(self, url: str, query: Read, outcomes: Counter[str]) -> Iterator[Read]:
        """A stale row looks like any other to its caller, so those are added to `outcomes` at the end."""
        with Guard.from_url(url, **self.options) as guard:

            @guard.cached(KEY, ttl=REFILL_TTL, wait=WAIT_SECONDS, filter=FILTER)
            def get_product(product: int) -> str | None:
                return query(product)

            guard.health()  # Connects before the clock starts.
            yield get_product
            outcomes["stale"] += get_product.stats.stale


Cache = CacheAside | Guarded
