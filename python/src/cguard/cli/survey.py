"""What each primary says of itself. One that cannot be asked does not hide the others."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

import redis

from cguard import CguardError, Guard, ModuleMissing
from cguard import _protocol as protocol
from cguard._cache.settings import printable
from cguard.cli.servers import Node, ask, fields, info_fields, primaries

VERDICTS = ("hit", "stale", "negative", "filtered", "miss", "busy", "failed", "shed")
SERVED = VERDICTS[:4]


@dataclass
class Rule:
    """A protected prefix."""

    prefix: str
    mode: str
    counts: dict[str, int]


@dataclass
class Survey:
    server: str
    taken_at: float = field(default_factory=time.monotonic)
    error: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    """INFO cguard, without the prefix."""
    memory: dict[str, int] = field(default_factory=dict)
    checks: list[dict[str, Any]] = field(default_factory=list)
    hot_keys: list[tuple[str, int]] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)


def _numbers(info: bytes) -> dict[str, int]:
    return {
        name.removeprefix("cguard_"): int(text) for name, text in info_fields(info).items() if text.isdigit()
    }


def survey(guard: Guard, hot_keys: int = 0) -> list[Survey]:
    return [_survey(node, hot_keys) for node in primaries(guard)]


def _survey(node: Node, hot_keys: int) -> Survey:
    try:
        health, counts, memory = ask(node, protocol.HEALTH, (b"INFO", b"cguard"), (b"INFO", b"memory"))
        (top,) = ask(node, protocol.hot_keys(hot_keys)) if hot_keys else [[]]
        rules = _rules(node)
    except (CguardError, redis.RedisError) as error:
        return Survey(node.name, error=str(error))
    return Survey(
        node.name,
        counts=_numbers(counts),
        memory=_numbers(memory),
        checks=json.loads(health)["checks"],
        hot_keys=[(printable(key), rate) for key, rate in top],
        rules=rules,
    )


def _rules(node: Node) -> list[Rule]:
    try:
        (replies,) = ask(node, protocol.PROTECTED)
    except (ModuleMissing, redis.exceptions.NoPermissionError):
        return []  # The module is older, as during an upgrade, or this user was not granted the command.
    return [
        Rule(
            printable(rule["prefix"]) + "*",
            rule["mode"].decode(),
            {name: value for name, value in rule.items() if isinstance(value, int)},
        )
        for rule in map(fields, replies)
    ]
