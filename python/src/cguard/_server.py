"""The rate limiter, and what the servers tell of themselves."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from cguard._api.keys import Key, printable, to_bytes
from cguard._router import Router
from cguard._settings import check_count, check_seconds


@dataclass(frozen=True)
class Admission:
    """True if allowed."""

    allowed: bool
    remaining: int
    retry_after: float
    """Seconds; infinite if the cost is over the limit."""

    def __bool__(self) -> bool:
        return self.allowed


async def rate_limit(router: Router, key: Key, limit: int, seconds: float, cost: int) -> Admission:
    rate = (
        check_count("limit", limit),
        check_seconds("seconds", seconds),
        b"COST",
        check_count("cost", cost),
    )
    allowed, remaining, retry_ms = await router.call((b"CGUARD.RATELIMIT", to_bytes(key), *rate))
    return Admission(bool(allowed), remaining, retry_ms / 1000 if retry_ms >= 0 else float("inf"))


async def hot_keys(router: Router, count: int) -> list[tuple[str, int]]:
    rates: Counter[str] = Counter()
    for top in (await router.on_each_primary((b"CGUARD.HOTKEYS", b"COUNT", count))).values():
        rates.update({printable(key): rate for key, rate in top})
    return rates.most_common(count)


async def health(router: Router) -> dict[str, Any]:
    reports = await router.on_each_primary((b"CGUARD.HEALTH", b"JSON"))
    return {server: json.loads(report) for server, report in reports.items()}
