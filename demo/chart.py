"""The database's load over time: a panel for each phase, a line for each cache."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from demo.caches import Guarded
from demo.incident import Phase
from demo.replay import Tally
from demo.report import most_at_once, queries_in_second_before

PLAIN, UNDER_RULE = "#d9731a", "#8a4fb0"
GUARDED = ("#1f6fb2", "#2a9d6f")
POINTS_PER_SECOND = 20


def draw(path: Path, played: list[tuple[Phase, list[Tally]]]) -> None:
    figure = Figure(figsize=(3.2 * len(played) + 0.5, 4.5), layout="constrained")
    for index, (phase, tallies) in enumerate(played):
        axes = figure.add_subplot(1, len(played), index + 1)
        times = [point / POINTS_PER_SECOND for point in range(phase.seconds * POINTS_PER_SECOND + 1)]
        guarded = iter(GUARDED)
        for cache, tally in zip(phase.caches, tallies, strict=True):
            colour = next(guarded) if isinstance(cache, Guarded) else UNDER_RULE if cache.rule else PLAIN
            moments = sorted(tally.queries_at)
            costs = [f"{tally.outcomes[kind]:,} {kind}" for kind in ("stale", "shed") if tally.outcomes[kind]]
            label = f"{cache.name}\n" + ", ".join(
                [f"queries: {len(moments):,}", f"{most_at_once(tally):,} at once", *costs]
            )
            axes.plot(times, [queries_in_second_before(moments, t) for t in times], color=colour, label=label)
        axes.set_title(phase.name.replace("-", " ").capitalize(), loc="left")
        axes.set_xlabel("seconds")
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.22), frameon=False, fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("queries in the last second")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
