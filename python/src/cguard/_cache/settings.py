"""A guard's own limits, as opposed to the options of a read."""

import logging
import math
from dataclasses import dataclass, fields
from datetime import timedelta

Duration = float | timedelta
"""A number is seconds."""

log = logging.getLogger("cguard")


def printable(key: bytes) -> str:
    return key.decode("utf-8", "backslashreplace")


def check_seconds(name: str, value: object, least: float = 0.001) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if not (math.isfinite(value) and least <= value <= 3e9):
        raise ValueError(f"{name} must be from {least:g} to 3e9 seconds, not {value!r}")
    return value


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return value


class _Seconds:
    """A field that takes any duration, and gives seconds."""

    def __init__(self, default: float) -> None:
        self._default = default

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, settings: object, _: type) -> float:
        return self._default if settings is None else float(vars(settings)[self._name])

    def __set__(self, settings: object, value: Duration) -> None:
        vars(settings)[self._name] = check_seconds(self._name, value)


@dataclass(frozen=True, kw_only=True)
class Settings:
    timeout: _Seconds = _Seconds(0.8)
    """Seconds that a server may be silent before it counts as down."""
    connections: int = 32
    """To each server, for commands that do not wait."""
    waiting_connections: int = 256
    """To each server, for waits. Beyond this, callers poll."""
    direct_loads: int = 8
    """Loads at once while Redis cannot grant leases."""
    refresh_workers: int = 4
    refresh_backlog: int = 256
    close_wait: _Seconds = _Seconds(5)
    """Seconds that closing waits for background refreshes."""
    local_bytes: int = 64 << 20
    """What the local cache may hold, by serialized size."""
    undelivered: int = 100_000
    """Keys, and tags, whose invalidations may wait for Redis to come back."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is int:
                check_count(field.name, getattr(self, field.name))
