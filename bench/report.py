"""Results as text and as JSON."""

import json
from dataclasses import asdict
from pathlib import Path

from bench.result import Check, Record

LEGEND = """\
CPU is the server process's own clock: every thread, user and system. Figures are medians over interleaved
rounds, and a ratio is the median of the rounds' ratios, +- half their interquartile range. p99 is the round
trip of one pipelined batch. busy is the server's CPU over the wall time. Every reply is verified."""

NAME_WIDTH = 40


def format_record(record: Record) -> str:
    lines = [f"{record.heading}: {record.title}"]
    if table := record.result.table:
        widths = {heading: max(len(heading), 10) + 2 for heading in next(iter(table.values()))}
        lines.append(
            " " * (NAME_WIDTH + 2) + "".join(heading.rjust(width) for heading, width in widths.items())
        )
        for name, row in table.items():
            figures = "".join(_figure(row[heading]).rjust(width) for heading, width in widths.items())
            lines.append(f"  {name:<{NAME_WIDTH}}{figures}")
    lines += [f"  {format_check(check)}" for check in record.result.checks]
    lines += [f"  ({note})" for note in record.result.notes]
    return "\n".join(lines)


def format_check(check: Check) -> str:
    spread = "" if check.spread is None else f"+-{check.spread:.2f}"
    text = f"{check.label:<{NAME_WIDTH}}{_figure(check.value) + check.unit:>12} {spread:<8}"
    sign = ">=" if check.target.higher_is_better else "<="
    for kind, bound in (("must", check.target.must), ("aim", check.target.aim)):
        if bound is not None:
            text += (
                f"  {kind} {sign} {bound:g}: {'met' if check.target.is_met(check.value, bound) else 'MISSED'}"
            )
    return text.rstrip()


def format_summary(records: list[Record]) -> str:
    musts = [(r, check) for r in records for check in r.result.checks if check.target.must is not None]
    missed = [f"  {record.heading:<24} {format_check(check)}" for record, check in musts if check.misses_must]
    return "\n".join(
        [f"{len(musts) - len(missed)} of {len(musts)} musts met" + ("; missed:" * bool(missed)), *missed]
    )


def save_json(path: Path, environment: dict[str, str], records: list[Record]) -> None:
    document = {"environment": environment, "benchmarks": [asdict(record) for record in records]}
    path.write_text(json.dumps(document, indent=1) + "\n")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 20 else f"{value:.2f}"
