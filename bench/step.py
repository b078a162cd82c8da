"""A command and the reply it must get, written as text and encoded in bulk.

A command is words with spaces between them; `;` separates the commands of a transaction. A reply is
its RESP2 lines with spaces between them. Both may hold placeholders:

    <id>        the operation's id, nine digits; with `items`, each next placeholder is the next id
    <uuid>      a UUID made from the id
    <serial>    nine digits that grow with every use
    <token>     in a reply, captures a token; in a later command, sends it back
    <value>     a value of the workload's size
    <capacity>  the workload's filter size
    <n> <bit> <any>   in a reply: any positive integer; 0 or 1; any text

Every placeholder has a fixed width, so a million commands are one template, tiled and filled in.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.workload import Ids, Workload, span

Bytes = NDArray[np.uint8]

TOKEN_DIGITS = 16
# Each is stood in for by a run of a byte that occurs nowhere else in a command.
SLOTS = {
    "<id>": b"\x01" * 9,
    "<uuid>": b"\x02" * 36,
    "<serial>": b"\x03" * 9,
    "<token>": b"\x04" * TOKEN_DIGITS,
}
THREE_DIGITS = np.array([b"%03d" % n for n in range(1000)])
MAX_RARE_SHARE = 0.005


class WrongReply(Exception):
    """The server did something other than what the benchmark means to measure."""


@dataclass(frozen=True)
class Step:
    command: str
    reply: str
    items: int = 1
    # Bytes that mark a filter's false positive, which `reply` has to allow but which must stay rare.
    rare: bytes | None = None

    def __str__(self) -> str:
        return self.command[:80]


def batch_step(prefix: str, item: str, reply: str, items: int, rare: bytes | None = None) -> Step:
    """A command that takes `items` items, and replies with an array of as many."""
    return Step(prefix + f" {item}" * items, f"*{items}" + f" {reply}" * items, items, rare)


def encode(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


class Codec:
    """A step made concrete for a workload."""

    _next_serial = 0

    def __init__(self, step: Step, workload: Workload) -> None:
        self.step = step
        size = workload.value_size
        words = SLOTS | {"<value>": b"v" * size, "<capacity>": b"%d" % workload.filter_items}
        commands = [[_expand(word, words) for word in part.split()] for part in step.command.split(";")]
        self._template = np.frombuffer(b"".join(encode(*command) for command in commands), np.uint8)
        self._columns = {name: np.flatnonzero(self._template == SLOTS[name][0]) for name in SLOTS}

        lines = [re.escape(line) for line in step.reply.replace("<value>", f"${size} <value>").split()]
        patterns = {
            "<value>": b"v{%d}" % size,
            "<token>": rb"(\d{%d})" % TOKEN_DIGITS,
            "<n>": rb"[1-9]\d*",
            "<bit>": b"[01]",
            "<any>": rb"[^\r]+",
        }
        self._pattern = re.compile(b"".join(_expand(_choices(line), patterns) + b"\r\n" for line in lines))
        self.reply_lines = len(lines)
        self.bytes_moved = len(self._template) + 24 * len(lines) + size * step.reply.count("<value>")

    def requests(self, ids: Ids, tokens: Bytes | None = None) -> Bytes:
        """A row of bytes for each operation."""
        count = len(ids) // self.step.items
        rows = np.tile(self._template, (count, 1))
        for name, columns in self._columns.items():
            if len(columns):
                filling = self._filling(name, ids, tokens).reshape(count, -1)
                rows[:, columns] = np.tile(filling, len(columns) // filling.shape[1])
        return rows

    def verify(self, replies: bytes, count: int) -> Bytes | None:
        """Check every byte of `count` replies, and return the tokens in them."""
        unmatched, matched = self._pattern.subn(b"", replies)
        if unmatched or matched != count:
            raise WrongReply(
                f"{self.step}: {matched} of {count} replies were `{self.step.reply[:80]}`; "
                f"the rest begin {unmatched[:200]!r}"
            )
        if self.step.rare and replies.count(self.step.rare) > 5 + MAX_RARE_SHARE * count * self.step.items:
            raise WrongReply(f"{self.step}: {replies.count(self.step.rare)} replies had {self.step.rare!r}")
        if not self._pattern.groups:
            return None
        return np.frombuffer(b"".join(self._pattern.findall(replies)), np.uint8)

    @classmethod
    def _filling(cls, name: str, ids: Ids, tokens: Bytes | None) -> Bytes:
        if name == "<id>":
            return _digits(ids)
        if name == "<uuid>":
            return _uuids(ids)
        if name == "<serial>":
            cls._next_serial += len(ids)
            return _digits(span(cls._next_serial - len(ids), len(ids)))
        assert tokens is not None, "no earlier step captured a token"
        return tokens


def _expand(word: str, meanings: dict[str, bytes]) -> bytes:
    return b"".join(meanings.get(part, part.encode()) for part in re.split(r"(<[a-z]+>)", word))


def _choices(escaped_line: str) -> str:
    """A reply line may list alternatives, as `a|b`."""
    return "(?:" + escaped_line.replace(r"\|", "|") + ")" if "|" in escaped_line else escaped_line


def _digits(ids: Ids) -> Bytes:
    numbers = (ids + 100_000_000).astype(np.uint32)  # Nine digits with no leading zero.
    groups = np.stack([numbers // 1_000_000, numbers // 1000 % 1000, numbers % 1000], axis=1)
    digits: Bytes = THREE_DIGITS[groups].view(np.uint8)
    return digits


def _uuids(ids: Ids) -> Bytes:
    bits = (2 * ids[:, None] + np.array([1, 2])).astype(np.uint64)
    for _ in range(3):  # Each round is a bijection, so distinct ids give unrelated bits.
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(31)
    digits = np.frombuffer(bits.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    uuids: Bytes = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    uuids[:, 14] = ord("4")
    return uuids
