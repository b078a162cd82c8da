"""Show verdicts, origin loads, waiters, protected prefixes, hot keys and health, live."""

import argparse
import contextlib
import shutil
import sys
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from cguard import Guard
from cguard.cli.survey import SERVED, VERDICTS, Survey, survey
from cguard.cli.text import CommandError, duration, safe

BOLD, PLAIN = "1", "0"
COLOURS = {"ok": "32", "warn": "33", "critical": "31"}
HOT_KEYS = 10
RULE_COLUMNS = ("hits", "misses", "duplicate_loads", "early_refreshes")
BAR = 30

Line = tuple[str, str]
"""A style and a text."""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--interval", type=duration, default=1, metavar="TIME", help="between updates (1s)")
    parser.add_argument("--once", action="store_true", help="print one update and end, as when piped")
    parser.set_defaults(run=run)


def run(guard: Guard, options: argparse.Namespace) -> None:
    before = survey(guard, HOT_KEYS)
    if all(one.error for one in before):
        raise CommandError("; ".join(str(one.error) for one in before))
    if options.once or not sys.stdout.isatty():
        time.sleep(options.interval)
        print("\n".join(text for _, text in frame(before, survey(guard, HOT_KEYS), 100)))
        return
    with _whole_screen(), contextlib.suppress(KeyboardInterrupt):
        pause = min(options.interval, 0.3)
        while True:
            time.sleep(pause)
            now, (columns, rows) = survey(guard, HOT_KEYS), shutil.get_terminal_size()
            lines = frame(before, now, columns - 1)[:rows]  # Clearing a full line erases its end.
            drawn = "\n".join(f"\x1b[{style}m{text}\x1b[0m\x1b[K" for style, text in lines)
            print(f"\x1b[H{drawn}\x1b[J", end="", flush=True)
            before, pause = now, options.interval


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    """With the cursor hidden and long lines cut off."""
    print("\x1b[?1049h\x1b[?25l\x1b[?7l", end="", flush=True)
    try:
        yield
    finally:
        print("\x1b[?7h\x1b[?25h\x1b[?1049l", end="", flush=True)


def _rates(before: list[Survey], now: list[Survey]) -> dict[str, float]:
    earlier = {one.server: one for one in before}
    rates = dict.fromkeys((*VERDICTS, "leases_granted", "load_ms_sum", "load_ms_count"), 0.0)
    for one in now:
        if (then := earlier.get(one.server)) and then.counts and one.counts:
            for name in rates:  # A restart sets the counters back.
                rates[name] += max(0, one.counts[name] - then.counts[name]) / (one.taken_at - then.taken_at)
    return rates


def frame(before: list[Survey], now: list[Survey], columns: int) -> list[Line]:
    rates = _rates(before, now)
    reads, loads = sum(rates[verdict] for verdict in VERDICTS), rates["load_ms_count"]
    ratio = f"{sum(rates[verdict] for verdict in SERVED) / reads:.1%}" if reads else "-"
    load_time = f" ({rates['load_ms_sum'] / loads:,.0f} ms each)" if loads else ""
    waiters = sum(one.counts.get("waiters", 0) for one in now)
    where = now[0].server if len(now) == 1 else f"{len(now)} primaries"
    lines: list[Line] = [
        (BOLD, f"cguard top  {where}  {time.strftime('%H:%M:%S')}  Ctrl-C quits"),
        (
            PLAIN,
            f"reads {reads:,.0f}/s   hit ratio {ratio}   "
            f"origin loads {rates['leases_granted']:,.0f}/s{load_time}   waiters {waiters:,}",
        ),
        (PLAIN, ""),
    ]
    for verdict in VERDICTS:
        share = rates[verdict] / reads if reads else 0
        lines.append(
            (PLAIN, f"{verdict:9}{rates[verdict]:>11,.0f}/s {share:>6.1%}  {'#' * round(share * BAR)}")
        )
    for section in filter(None, (_health(now, columns), _rules(before, now), _hot_keys(now))):
        lines += [(PLAIN, ""), *section]
    return lines


def _rules(before: list[Survey], now: list[Survey]) -> list[Line]:
    earlier = {(one.server, rule.prefix): (one.taken_at, rule.counts) for one in before for rule in one.rules}
    rates: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(RULE_COLUMNS, 0.0))
    for one in now:
        for rule in (rule for rule in one.rules if rule.mode != "off"):
            row = rates[rule.prefix, rule.mode]
            if then := earlier.get((one.server, rule.prefix)):
                for name in row:
                    row[name] += max(0, rule.counts[name] - then[1][name]) / (one.taken_at - then[0])
    heading = "".join(f"{name.replace('_', ' '):>17}" for name in RULE_COLUMNS)
    lines = [
        (PLAIN, "".join(f"{rate:>15,.1f}/s" for rate in row.values()) + f"  {safe(prefix)} ({mode})")
        for (prefix, mode), row in rates.items()
    ]
    # Rules are not replicated, and CONFIG SET reaches one node.
    holders = Counter((rule.prefix, rule.mode) for one in now for rule in one.rules)
    answered = sum(not one.error for one in now)
    lines += [
        (
            COLOURS["warn"],
            f"warn     only {count} of {answered} primaries have the rule {safe(prefix)} ({mode})",
        )
        for (prefix, mode), count in holders.items()
        if count < answered
    ]
    return [(BOLD, f"{heading}  Protected prefixes"), *lines] if lines else []


def _health(surveys: list[Survey], columns: int) -> list[Line]:
    lines: list[Line] = []

    def finding(status: str, server: str, text: str, advice: str = "") -> None:
        where = f"{server} " if len(surveys) > 1 else ""
        whole = safe(f"{status:9}{where}{text}. {advice}")
        lines.extend(
            (COLOURS[status], part) for part in textwrap.wrap(whole, columns, subsequent_indent=" " * 9)
        )

    for one in surveys:
        if one.error:
            finding("critical", one.server, one.error.rstrip("."))
        for check in one.checks:
            if check["status"] != "ok":
                finding(check["status"], one.server, f"{check['name']}: {check['summary']}", check["advice"])
    return [(BOLD, "Health, over the last minute"), *(lines or [(COLOURS["ok"], "ok")])]


def _hot_keys(surveys: list[Survey]) -> list[Line]:
    rates: Counter[str] = Counter()
    for one in surveys:
        rates.update(dict(one.hot_keys))
    lines = [(PLAIN, f"{rate:>9,}/s  {safe(key)}") for key, rate in rates.most_common(HOT_KEYS)]
    return [(BOLD, "Hot keys"), *(lines or [(PLAIN, "none")])]
