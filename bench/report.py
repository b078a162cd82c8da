"""Results as text and as Markdown."""

from collections.abc import Sequence

from bench.result import Check, Record
from bench.saved import Run, side_by_side

LEGEND = """\
CPU is the server process's own clock: every thread, user and system. Figures are medians over interleaved
rounds, and a ratio is the median of the rounds' ratios, +- half their interquartile range. p99 is the round
trip of one pipelined batch. busy is the server's CPU over the wall time. Every reply is verified.
The client-*, stampede-* and scenario-* benchmarks time the Python caller instead."""

MARKDOWN_LEGEND = "Bold misses a must. In brackets is the worst of the other workloads, where there are any."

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


def format_markdown(runs: Sequence[Run]) -> str:
    """Every check that has a target, with a column for each run."""
    rows = [["Benchmark", "Measure", "Must", "Aim", *(run.environment["server"] for run in runs)]]
    rows.append(["---"] * len(rows[0]))
    previous = ""
    for line in side_by_side(runs):
        targets = [check.target for check in line.usual]
        sign = "≥" if targets[0].higher_is_better else "≤"
        bounds = (_bounds(sign, [t.must for t in targets]), _bounds(sign, [t.aim for t in targets]))
        name = f"`{line.name}`" if line.name != previous else ""
        rows.append([name, line.label, *bounds, *map(_cell, line.by_run)])
        previous = line.name
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", MARKDOWN_LEGEND])


def _bounds(sign: str, bounds: list[float | None]) -> str:
    """Servers may have different targets."""
    return ", ".join(dict.fromkeys(f"{sign} {bound:g}" for bound in bounds if bound is not None))


def _cell(checks: list[Check]) -> str:
    if not checks:
        return ""
    usual, *others = checks
    if not others:
        return _marked(usual)
    worst = (min if usual.target.higher_is_better else max)(others, key=lambda check: check.value)
    return f"{_marked(usual)} ({_marked(worst)})"


def _marked(check: Check) -> str:
    text = _figure(check.value) + check.unit
    return f"**{text}**" if check.misses_must else text


def _figure(value: float) -> str:
    whole = isinstance(value, int) or abs(value) >= 100
    return f"{value:,.0f}" if whole else f"{value:.1f}" if abs(value) >= 20 else f"{value:.2f}"
