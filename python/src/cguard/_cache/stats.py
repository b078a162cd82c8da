"""Counters of one cached function, in this process."""

from dataclasses import dataclass


@dataclass(slots=True)
class Stats:
    local_hits: int = 0

    # The server's verdicts. A caller who waited counts once, with its final one.
    hit: int = 0
    stale: int = 0
    negative: int = 0
    filtered: int = 0
    miss: int = 0
    busy: int = 0
    failed: int = 0
    shed: int = 0

    waits: int = 0
    """Calls that waited for another caller's load."""
    degraded: int = 0
    """Calls that Redis could neither answer nor give a lease."""
    bypassed: int = 0
    """Calls that loaded for themselves alone, as in a transaction that has written."""
    unreadable: int = 0
    """Cached values that could not be read, and that this process had replaced."""
    loads: int = 0
    """Calls of the loader, for any reason."""
    load_errors: int = 0
    load_seconds: float = 0.0
    refreshes: int = 0
    """Loads of a key that could still be served."""
    fills_refused: int = 0
    audits: int = 0
    healed: int = 0
    """Audited ids that the filter had turned away although they exist."""

    def count(self, verdict: bytes, count: int = 1) -> None:
        name = verdict.decode()
        setattr(self, name, getattr(self, name) + count)
