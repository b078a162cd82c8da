"""The dimensions of a run, and the ways to choose which keys it touches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

ZIPF_EXPONENT = 0.99
MAX_STORED_BYTES = 1_000_000_000
HEAVY_ROUNDS = 5


@dataclass(frozen=True)
class Workload:
    value_size: int = 200
    keys: int = 1000
    zipf: bool = False
    pipeline: int = 100
    durable: bool = False
    filter_items: int = 10_000_000
    seed: int = 1
    rounds: int = 11
    full: bool = False

    def label(self) -> str:
        """How this differs from the default workload; empty if it does not."""
        changed = [
            (f.name, getattr(self, f.name)) for f in fields(self) if getattr(self, f.name) != f.default
        ]
        return ", ".join(
            name if value is True else f"{name}={value:,}"
            for name, value in changed
            if name not in ("rounds", "full")
        )

    def variants(self, dimensions: tuple[str, ...]) -> Iterator["Workload"]:
        """This workload, and in a full run one more for each other value of each dimension."""
        yield self
        for dimension in dimensions if self.full else ():
            for changes in MATRIX[dimension]:
                variant = replace(self, **changes)
                if variant != self and variant.keys * variant.value_size <= MAX_STORED_BYTES:
                    yield (
                        replace(variant, rounds=min(self.rounds, HEAVY_ROUNDS)) if variant.heavy else variant
                    )

    @property
    def heavy(self) -> bool:
        """Whether its turns are long ones."""
        return self.value_size >= 10_000 or self.pipeline == 1 or self.durable


MATRIX: dict[str, list[dict[str, Any]]] = {
    "value_size": [{"value_size": 16}, {"value_size": 10_000}, {"value_size": 1_000_000, "keys": 100}],
    "keys": [{"keys": 5_000_000}],
    "zipf": [{"zipf": True}],
    "pipeline": [{"pipeline": 1}],
    "durable": [{"durable": True}],
    "filter_items": [{"filter_items": 100_000_000}],
    "seed": [{"seed": 2}],
}

# Chooses at most `count` ids for a turn. Every contender gets the same ones in the same turn.
Picker = Callable[[Workload, int, int], Ids]


def span(start: int, count: int) -> Ids:
    return np.arange(start, start + count, dtype=np.int64)


def uniform(workload: Workload, turn: int, count: int, below: int) -> Ids:
    return np.random.default_rng([workload.seed, turn]).integers(below, size=count)


def stored_keys(workload: Workload, turn: int, count: int) -> Ids:
    """Among the workload's keys, by its distribution."""
    if not workload.zipf:
        return uniform(workload, turn, count, workload.keys)
    ranks = np.searchsorted(_zipf_cdf(workload.keys), uniform(workload, turn, count, 2**53) / 2**53)
    # Scattered, or the hottest keys would be neighbours in the server's memory.
    return ranks.astype(np.int64) * 2_147_483_647 % workload.keys


def other_keys(workload: Workload, turn: int, count: int) -> Ids:
    """Each once, and none of them among the workload's keys: for calls that use a key up."""
    return span(workload.keys, count)


def in_rotation(keys: int) -> Picker:
    return lambda _workload, _turn, count: span(0, count) % keys


@lru_cache(maxsize=1)
def _zipf_cdf(keys: int) -> NDArray[np.float64]:
    weights = np.cumsum(np.arange(1, keys + 1, dtype=np.float64) ** -ZIPF_EXPONENT)
    return weights / float(weights[-1])
