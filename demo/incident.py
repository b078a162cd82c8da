"""The incident's four phases: what is cached, what callers ask for and when, and what goes wrong."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from demo.caches import REFILL_TTL, Cache, CacheAside, Guarded
from demo.database import BESTSELLER, BESTSELLER_QUERY_SECONDS, POOL_SIZE, PROCESSES, PRODUCTS, QUERY_SECONDS

POPULAR = range(1, 1501)
BUDGET = 200
DATABASE_BUDGET = ("database", BUDGET, 1)
PERMITS = PROCESSES * POOL_SIZE
SLOW_QUERY_SECONDS = 0.02
# A TTL of seconds stands in for one of minutes, so the jitter is wider than the default 10%.
JITTER_PERCENT = 50
UNDER_RULE = "unchanged, under a rule"


@dataclass(frozen=True)
class Phase:
    name: str
    story: str
    caches: Sequence[Cache]
    # Asked for in this order, evenly over `seconds`, however slow the answers are.
    requests: Sequence[int]
    seconds: int
    cached: Sequence[int] = POPULAR
    ttl: int = REFILL_TTL
    flush_at: float | None = None
    query_seconds: float = QUERY_SECONDS


def phases() -> list[Phase]:
    chance = random.Random(1)
    crawl = [chance.choice(POPULAR) if chance.random() < 0.05 else PRODUCTS + n for n in range(10_000)]
    browse = chance.sample(POPULAR, len(POPULAR))  # Each popular product once a second.
    return [
        Phase(
            "crawler",
            "A crawler walks ids that mostly don't exist",
            [CacheAside(), Guarded()],
            crawl,
            seconds=4,
        ),
        Phase(
            "hot-key",
            f"A key that all callers read expires; its query takes {BESTSELLER_QUERY_SECONDS * 1000:.0f} ms",
            [CacheAside(), CacheAside(UNDER_RULE, "product:*"), Guarded()],
            [BESTSELLER] * 7500,
            seconds=3,
            cached=[BESTSELLER],
            ttl=1,
        ),
        Phase(
            "mass-expiry",
            f"{len(POPULAR):,} keys that were written together with one TTL expire",
            [
                CacheAside(),
                CacheAside(UNDER_RULE, f"product:* JITTER {JITTER_PERCENT}"),
                # Without refresh-ahead, so that this line is the jitter's work alone.
                Guarded(f"cguard, jitter {JITTER_PERCENT}%", {"jitter": JITTER_PERCENT, "ahead": False}),
                Guarded(
                    f"+ stale, budget {BUDGET}/s",
                    {"jitter": JITTER_PERCENT, "ahead": False, "stale": 60, "budget": DATABASE_BUDGET},
                ),
            ],
            browse * 8,
            seconds=8,
            ttl=4,
        ),
        Phase(
            "flush",
            f"The cache is flushed, filter and all, and queries slow to {SLOW_QUERY_SECONDS * 1000:.0f} ms",
            [CacheAside(), Guarded(f"cguard, {PERMITS} permits", {"permits": ("database", PERMITS)})],
            browse * 5,
            seconds=5,
            flush_at=1,
            query_seconds=SLOW_QUERY_SECONDS,
        ),
    ]
