"""What a phase did to the database and to its callers, as text."""

from bisect import bisect_right
from itertools import accumulate
from statistics import quantiles

from demo.database import POOL_SIZE, PROCESSES, PRODUCTS, QUERY_SECONDS
from demo.incident import Phase
from demo.replay import CALLERS, Tally

INTRODUCTION = f"""\
{CALLERS} callers in {PROCESSES} processes read {PRODUCTS:,} products from SQLite through a cache. \
Each process has {POOL_SIZE} database
connections, and {QUERY_SECONDS * 1000:g} ms is added to each query, as a network would. \
Peak is the most queries in any one second,
and "at once" the most that were running or queueing for a connection.
Latency is that of answered requests, from when they were due. A shed request got no row."""

COLUMNS = (
    "queries",
    "peak/s",
    "at once",
    "p50 ms",
    "p99 ms",
    "max ms",
    "stale",
    "shed",
    "timed out",
    "wrong",
)


def queries_in_second_before(sorted_moments: list[float], moment: float) -> int:
    return bisect_right(sorted_moments, moment) - bisect_right(sorted_moments, moment - 1)


def most_at_once(tally: Tally) -> int:
    return max(accumulate(step for _, step in sorted(tally.query_steps)), default=0)


def format_heading(number: int, phase: Phase) -> str:
    traffic = f"{len(phase.requests):,} requests in {phase.seconds} s"
    return f"{number}. {phase.story} ({traffic})\n{_row('', COLUMNS)}"


def format_tally(phase: Phase, name: str, tally: Tally) -> str:
    moments = sorted(tally.queries_at)
    peak = max((queries_in_second_before(moments, moment) for moment in moments), default=0)
    percentiles = quantiles(tally.latencies, n=100)
    latencies = (percentiles[49], percentiles[98], max(tally.latencies))
    outcomes = tally.outcomes
    counts = (outcomes["stale"], outcomes["shed"], outcomes["timed out"], tally.wrong_rows)
    cells = (
        *(f"{count:,}" for count in (len(moments), peak, most_at_once(tally))),
        *(f"{1000 * seconds:,.1f}" for seconds in latencies),
        *(f"{count:,}" for count in counts),
    )
    text = _row(name, cells)
    if made_up := sum(product >= PRODUCTS for product in phase.requests):
        share = tally.made_up_queries / made_up
        text += (
            f"\n     {tally.made_up_queries:,} of {made_up:,} made-up ids reached the database ({share:.2%})"
        )
    return text


def _row(name: str, cells: tuple[str, ...]) -> str:
    widths = (max(len(column), 6) + 2 for column in COLUMNS)
    return f"   {name:<24}" + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
