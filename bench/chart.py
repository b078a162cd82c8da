"""The ratios that have a target, as bars with their targets marked: a bar for each run."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter

from bench.saved import Line, Run, side_by_side

COLOURS = ("#7fb2d9", "#8fcfae", "#c3aede", "#c9c9c9")
MISSED = "#c2410c"
PANELS = {
    True: "The alternative's cost over cguard's (longer is better)",
    False: "cguard's cost over the plain call's (shorter is better)",
}
LONGEST_LINEAR = 12


def draw(path: Path, runs: Sequence[Run]) -> None:
    """Draws each benchmark's first workload only: a full run has too many for one picture."""
    ratios = [line for line in side_by_side(runs) if line.usual[0].unit == "x"]
    panels = {
        title: lines
        for higher, title in PANELS.items()
        if (lines := [line for line in ratios if line.usual[0].target.higher_is_better == higher])
    }
    if not panels:
        print("no chart: none of these benchmarks has a ratio with a target")
        return

    figure = Figure(figsize=(11, 2.2 + (0.12 + 0.13 * len(runs)) * len(ratios)), layout="constrained")
    grid = figure.add_gridspec(len(panels), height_ratios=[len(lines) for lines in panels.values()])
    for row, (title, lines) in enumerate(panels.items()):
        _draw_panel(figure.add_subplot(grid[row]), title, lines)
    figure.suptitle("; ".join(dict.fromkeys(run.environment["machine"] for run in runs)))
    legend = [
        *(Patch(color=_colour(index), label=run.environment["server"]) for index, run in enumerate(runs)),
        Patch(facecolor="white", edgecolor=MISSED, hatch="////", label="must missed"),
        Line2D([], [], color="black", marker="|", markersize=9, linestyle="", label="must"),
        Line2D([], [], color="black", marker="o", fillstyle="none", linestyle="", label="aim"),
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def _colour(run: int) -> str:
    return COLOURS[run % len(COLOURS)]


def _draw_panel(axes: Axes, title: str, lines: list[Line]) -> None:
    for row, line in enumerate(lines):
        height = 0.8 / len(line.by_run)
        for run, checks in enumerate(line.by_run):
            if not checks:
                continue
            check, y = checks[0], row - 0.4 + (run + 0.5) * height
            edge, hatch = (MISSED, "////") if check.misses_must else ("none", None)
            axes.barh(y, check.value, height, color=_colour(run), edgecolor=edge, hatch=hatch)
            axes.text(
                1.01, y, f"{check.value:.2f}x", va="center", size=8, transform=axes.get_yaxis_transform()
            )
            for bound, marker, size in ((check.target.must, "|", 9), (check.target.aim, "o", 5)):
                if bound is not None:
                    axes.plot(bound, y, color="black", marker=marker, markersize=size, fillstyle="none")
    values = [check.value for line in lines for check in line.usual]
    if max(values) > LONGEST_LINEAR:  # Or the few long bars would squash the rest.
        axes.set_xscale("log", base=2)
        axes.set_xlim(left=min(0.5, min(values) / 2))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel("log scale", loc="right")
    axes.set_yticks(range(len(lines)), [f"{line.name}: {line.label}" for line in lines], fontsize=9)
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
