"""Text for a terminal, and numbers from one."""

import argparse
import math


class CommandError(Exception):
    """Its message is all that the user needs."""


def safe(text: str) -> str:
    """A key may hold control characters, which must not reach the terminal as such."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
    return number
