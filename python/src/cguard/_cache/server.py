"""The rate limiter, and what the servers tell of a key and of themselves."""

import json
from collections import Counter
from typing import Any

from cguard import _protocol as protocol
from cguard._cache.settings import Duration, check_count, check_seconds, printable
from cguard._protocol import Admission, Rate
from cguard._transport import Router


async def rate_limit(router: Router, key: bytes, limit: int, seconds: Duration, cost: int) -> Admission:
    rate = Rate(key, check_count("limit", limit), check_seconds("seconds", seconds))
    return protocol.admission(await router.call(protocol.rate_limit(rate, check_count("cost", cost))))


async def inspect(router: Router, prefix: bytes, name: bytes) -> dict[str, Any]:
    fields = protocol.inspection(await router.call(protocol.inspect(prefix + name)))
    for field in fields.keys() & {"tags", "invalidated_tags"}:
        fields[field] = [printable(tag.removeprefix(prefix)) for tag in fields[field]]
    return fields


async def hot_keys(router: Router, count: int) -> list[tuple[str, int]]:
    rates: Counter[str] = Counter()
    for top in (await router.on_each_primary(protocol.hot_keys(count))).values():
        rates.update({printable(key): rate for key, rate in top})
    return rates.most_common(count)


async def health(router: Router) -> dict[str, Any]:
    reports = await router.on_each_primary(protocol.HEALTH)
    return {server: json.loads(report) for server, report in reports.items()}
