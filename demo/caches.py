"""The two ways to cache that the demo compares."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import redis

from demo.guarded_read import guarded_read

REFILL_TTL = 300
FILTER = "products"
FILTER_ERROR_RATE = 0.001

Load = Callable[[], bytes | None]


def _key(product: int) -> str:
    return f"product:{product}"


def _send(client: redis.Redis, commands: Iterable[tuple[object, ...]]) -> None:
    pipeline: Any = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    pipeline.execute()


@dataclass(frozen=True)
class CacheAside:
    """GET, and on a miss query and SETEX."""

    name: str = "cache-aside"

    def set_up(self, client: redis.Redis, products: list[int]) -> None:
        pass

    def warm(self, client: redis.Redis, rows: Mapping[int, bytes], ttl: int) -> None:
        _send(client, (("SETEX", _key(product), ttl, row) for product, row in rows.items()))

    def read(self, client: redis.Redis, product: int, load: Load) -> tuple[str, bytes | None]:
        if isinstance(cached := client.get(_key(product)), bytes):
            return "hit", cached
        if (row := load()) is not None:
            client.set(_key(product), row, ex=REFILL_TTL)
        return "loaded", row


@dataclass(frozen=True)
class Guarded:
    name: str = "cguard"
    jitter_percent: int = 10
    stale_seconds: int | None = None
    loads_per_second: int | None = None

    def set_up(self, client: redis.Redis, products: list[int]) -> None:
        reserve = ("CGUARD.BF.RESERVE", FILTER, FILTER_ERROR_RATE, len(products))
        _send(client, [reserve, ("CGUARD.BF.MADD", FILTER, *products), ("CGUARD.BF.COMMIT", FILTER)])

    def warm(self, client: redis.Redis, rows: Mapping[int, bytes], ttl: int) -> None:
        stale = ("STALE", self.stale_seconds) if self.stale_seconds else ()
        expiry = ("EX", ttl, "JITTER", self.jitter_percent, *stale)
        _send(client, (("CGUARD.SET", _key(product), row, *expiry) for product, row in rows.items()))

    def read(self, client: redis.Redis, product: int, load: Load) -> tuple[str, bytes | None]:
        budget = ("BUDGET", "database", self.loads_per_second, 1) if self.loads_per_second else ()
        return guarded_read(client, _key(product), load, REFILL_TTL, ("FILTER", FILTER, product, *budget))


Cache = CacheAside | Guarded
