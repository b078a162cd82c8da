"""The command line."""

import argparse
import sys
import tempfile
from pathlib import Path

from demo import database, incident, report
from demo.replay import replay
from harness import Server


def main() -> int:
    phases = incident.phases()
    names = [phase.name for phase in phases]
    parser = argparse.ArgumentParser(
        prog="python -m demo", description="Replay an incident with plain cache-aside and with cguard."
    )
    parser.add_argument("phases", nargs="*", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the database's load over time")
    options = parser.parse_args()
    if unknown := set(options.phases) - set(names):
        parser.error(f"no phase is named {unknown.pop()}: choose from {', '.join(names)}")

    print(report.INTRODUCTION)
    played = []
    with tempfile.TemporaryDirectory() as directory, Server() as server:
        database_path = Path(directory, "products.db")
        database.create(database_path)
        for number, phase in enumerate(phases, 1):
            if phase.name not in (options.phases or names):
                continue
            print("\n" + report.format_heading(number, phase), flush=True)
            tallies = []
            for cache in phase.caches:
                tallies.append(replay(phase, cache, server, database_path))
                print(report.format_tally(phase, cache.name, tallies[-1]), flush=True)
            played.append((phase, tallies))

    if options.chart:
        from demo import chart  # matplotlib is slow to import.

        chart.draw(options.chart, played)
    everything = [tally for _, tallies in played for tally in tallies]
    wrong = sum(tally.wrong_rows for tally in everything)
    print(f"\n{sum(len(tally.latencies) for tally in everything):,} answers checked, {wrong:,} wrong.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
