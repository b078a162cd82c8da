"""The ratios that have a target, as bars with their targets marked."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bench.result import Check, Record

MET, MISSED = "#7fb2d9", "#f0a35e"
PANELS = {
    True: "The alternative's cost over cguard's (longer is better)",
    False: "cguard's cost over the native command's (shorter is better)",
}


def draw(path: Path, environment: dict[str, str], records: list[Record]) -> None:
    """Draws each benchmark's first workload only: a full run has too many for one picture."""
    first = {record.name: record for record in reversed(records)}
    ratios = [
        (record.name, check)
        for record in records
        for check in record.result.checks
        if record is first[record.name] and check.unit == "x" and (check.target.must or check.target.aim)
    ]
    panels = {
        title: bars
        for higher, title in PANELS.items()
        if (bars := [(name, check) for name, check in ratios if check.target.higher_is_better == higher])
    }
    if not panels:
        print("no chart: none of these benchmarks has a ratio with a target")
        return

    figure = Figure(figsize=(10, 1.8 + 0.27 * len(ratios)), layout="constrained")
    grid = figure.add_gridspec(len(panels), height_ratios=[len(bars) for bars in panels.values()])
    for row, (title, bars) in enumerate(panels.items()):
        _draw_panel(figure.add_subplot(grid[row]), title, bars)
    figure.suptitle(f"{environment['server']} on {environment['machine']}")
    legend = [
        Patch(color=MET, label="no must missed"),
        Patch(color=MISSED, label="must missed"),
        Line2D([], [], color="black", marker="|", markersize=12, linestyle="", label="must"),
        Line2D([], [], color="black", marker="o", fillstyle="none", linestyle="", label="aim"),
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def _draw_panel(axes: Axes, title: str, bars: list[tuple[str, Check]]) -> None:
    for row, (_, check) in enumerate(bars):
        axes.barh(row, check.value, color=MISSED if check.misses_must else MET)
        axes.text(1.01, row, f"{check.value:.2f}x", va="center", transform=axes.get_yaxis_transform())
        for bound, marker, size in ((check.target.must, "|", 12), (check.target.aim, "o", 6)):
            if bound is not None:
                axes.plot(bound, row, color="black", marker=marker, markersize=size, fillstyle="none")
    axes.set_yticks(range(len(bars)), [f"{name}: {check.label}" for name, check in bars], fontsize=9)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
