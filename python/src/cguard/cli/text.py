"""Text for a terminal, and numbers from one."""

import argparse
import re

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class CommandError(Exception):
    """Its message is all that the user needs."""


def safe(text: str) -> str:
    """A key may hold control characters, which must not reach the terminal as such."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def duration(text: str) -> float:
    """In seconds."""
    parts = re.fullmatch(r"(\d*\.?\d+) *([smhd]?)", text.strip().lower())
    if not parts or not 0.001 <= (seconds := float(parts[1]) * UNITS[parts[2]]) <= 365 * UNITS["d"]:
        raise argparse.ArgumentTypeError(f"must be a time like 90, 15m, 6h or 1d, up to a year, not {text!r}")
    return seconds


def span(ms: int) -> str:
    for unit, name in ((UNITS["d"], "days"), (UNITS["h"], "hours"), (UNITS["m"], "minutes")):
        if ms >= 2000 * unit:
            return f"{ms / 1000 / unit:,.1f} {name}"
    return f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms} ms"
