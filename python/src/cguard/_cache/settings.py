"""A guard's own limits, as opposed to the options of a read."""

import logging
import math
from dataclasses import dataclass, fields

log = logging.getLogger("cguard")


def printable(key: bytes) -> str:
    return key.decode("utf-8", "backslashreplace")


def check_seconds(name: str, value: object, least: float = 0.001) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not (math.isfinite(value) and least <= value <= 3e9):
        raise ValueError(f"{name} must be from {least:g} to 3e9 seconds, not {value!r}")
    return value


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return value


@dataclass(frozen=True, kw_only=True)
class Settings:
    timeout: float = 0.8
    """Seconds that a server may be silent before it counts as down."""
    connections: int = 32
    """To each server, for commands that do not wait."""
    waiting_connections: int = 256
    """To each server, for waits. Beyond this, callers poll."""
    direct_loads: int = 8
    """Loads at once while Redis cannot grant leases."""
    refresh_workers: int = 4
    refresh_backlog: int = 256
    close_wait: float = 5
    """Seconds that closing waits for background refreshes."""
    local_bytes: int = 64 << 20
    """What the local cache may hold, by serialized size."""
    undelivered: int = 100_000
    """Keys whose invalidations may wait for Redis to come back."""

    def __post_init__(self) -> None:
        for field in fields(self):
            check = check_seconds if field.type is float else check_count
            check(field.name, getattr(self, field.name))
