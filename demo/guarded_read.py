"""A read through cguard with plain redis-py: all that an application needs."""

from collections.abc import Callable, Sequence
from typing import Any

import redis

WAIT_SECONDS = 2


class Unavailable(Exception):
    """There is nothing to serve, and this caller may not load: `busy`, `failed` or `shed`."""


def guarded_read(
    client: redis.Redis, key: str, load: Callable[[], bytes | None], ttl: int, options: Sequence[object] = ()
) -> tuple[str, bytes | None]:
    """The verdict and the row, or None if there is no such row. `options` are those of CGUARD.GET."""
    call: Callable[..., Any] = client.execute_command
    verdict, value, token, _ = call("CGUARD.GET", key, "WAIT", WAIT_SECONDS, *options)
    if not token:
        if verdict in (b"busy", b"failed", b"shed"):
            raise Unavailable(verdict.decode())
        return verdict.decode(), value

    try:
        row = load()
    except Exception:
        call("CGUARD.FAIL", key, token)
        raise
    if row is None:
        call("CGUARD.SETNULL", key, "TOKEN", token)
    else:
        call("CGUARD.SET", key, row, "EX", ttl, "TOKEN", token)
    return "loaded", row
