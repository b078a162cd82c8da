"""Runs as JSON files, and their targets side by side."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.result import Check, Record, Result, Target
from bench.workload import Workload


@dataclass(frozen=True)
class Run:
    environment: dict[str, str]
    benchmarks: list[Record]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        document = json.loads(path.read_text())
        environment = {name: document["environment"][name] for name in ("server", "machine", "peers")}
        return cls(environment, [_record(record) for record in document["benchmarks"]])


def _record(saved: dict[str, Any]) -> Record:
    checks = [Check(**check | {"target": Target(**check["target"])}) for check in saved["result"]["checks"]]
    result = Result(**saved["result"] | {"checks": checks})
    return Record(saved["name"], saved["title"], Workload(**saved["workload"]), result)


@dataclass(frozen=True)
class Line:
    """One check that has a target."""

    name: str
    label: str
    # For each run, the check under each workload, the usual one first. Empty if the run lacks it.
    by_run: list[list[Check]]

    @property
    def usual(self) -> list[Check]:
        return [checks[0] for checks in self.by_run if checks]


def side_by_side(runs: Sequence[Run]) -> list[Line]:
    lines: dict[tuple[str, str], Line] = {}
    for index, run in enumerate(runs):
        for record in run.benchmarks:
            for check in record.result.checks:
                if check.target.must is not None or check.target.aim is not None:
                    key = (record.name, check.label)
                    lines.setdefault(key, Line(*key, [[] for _ in runs])).by_run[index].append(check)
    return list(lines.values())
