"""What a benchmark is, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from bench.workload import Workload


@dataclass(frozen=True)
class Target:
    higher_is_better: bool
    must: float | None = None
    aim: float | None = None

    def is_met(self, value: float, bound: float) -> bool:
        return value >= bound if self.higher_is_better else value <= bound


def at_least(must: float | None = None, aim: float | None = None) -> Target:
    return Target(True, must, aim)


def at_most(must: float | None = None, aim: float | None = None) -> Target:
    return Target(False, must, aim)


@dataclass(frozen=True)
class Check:
    label: str
    value: float
    unit: str
    target: Target
    # Half the interquartile range over the rounds; for a counted rate, two standard errors.
    spread: float | None = None

    @property
    def misses_must(self) -> bool:
        return self.target.must is not None and not self.target.is_met(self.value, self.target.must)


@dataclass
class Result:
    # Row name -> column heading -> figure.
    table: dict[str, dict[str, float]] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Benchmark(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def varies(self) -> tuple[str, ...]:
        """The workload dimensions that bear on it."""

    def run(self, workload: Workload) -> Result: ...


@dataclass(frozen=True)
class Probe:
    """A benchmark with a method of its own."""

    name: str
    title: str
    method: Callable[[Workload], Result]
    varies: tuple[str, ...] = ()

    def run(self, workload: Workload) -> Result:
        return self.method(workload)


@dataclass(frozen=True)
class Record:
    name: str
    title: str
    workload: Workload
    result: Result

    @property
    def heading(self) -> str:
        label = self.workload.label()
        return f"{self.name} [{label}]" if label else self.name
