"""The command line."""

import argparse
import sys
from contextlib import closing
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from pathlib import Path

from cguard import CguardError
from redis import RedisError

from bench import report
from bench.catalog import CATALOG
from bench.datasets import DATASETS
from bench.result import Benchmark, Record
from bench.saved import Run
from bench.stage import PEERS, environment
from bench.step import WrongReply
from bench.workload import Workload
from harness import ServerError

# Option -> (least, most, help). The upper bounds keep ids within nine digits and a value within a turn.
NUMBERS = {
    "value_size": (1, 10_000_000, "bytes in a value"),
    "keys": (10, 100_000_000, "keys in the cache"),
    "pipeline": (1, 10_000, "commands in flight on each connection; 1 is no pipelining"),
    "filter_items": (1_000_000, 400_000_000, "items in a filter"),
    "seed": (0, 2**32, "for the choice of keys"),
    "rounds": (1, 199, "turns for each contender, after a warm-up"),
}
FLAGS = {
    "zipf": "choose keys by Zipf's law, not uniformly",
    "durable": "with a replica and the AOF",
    "full": "also vary each dimension in turn, and use the large sizes (slow)",
}


def _parser() -> argparse.ArgumentParser:
    peers = " and ".join(f"{peer.variable} ({peer.name})" for peer in PEERS)
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Measure cguard beside native commands and alternatives, on its own servers. Linux only.",
        epilog=f"REDIS_SERVER picks the server. {peers} name peer modules to include.",
    )
    parser.add_argument(
        "names", nargs="*", help="benchmarks to run, or patterns such as 'bf-*'; all by default"
    )
    parser.add_argument("--list", action="store_true", help="list the benchmarks")
    for name, (_, _, text) in NUMBERS.items():
        default = getattr(Workload, name)
        parser.add_argument(
            _option(name), type=int, default=default, metavar="N", help=f"{text} ({default:,})"
        )
    for name, text in FLAGS.items():
        parser.add_argument(_option(name), action="store_true", help=text)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios that have targets")
    parser.add_argument(
        "--markdown", action="store_true", help="print the checks that have targets as a table"
    )
    parser.add_argument(
        "--from",
        dest="saved",
        type=_saved_run,
        nargs="+",
        metavar="FILE",
        help="measure nothing: take --chart and --markdown from these --json files, one for each server",
    )
    return parser


def _saved_run(path: str) -> Run:
    try:
        return Run.load(Path(path))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a file saved with --json: {error}") from error


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse() -> tuple[argparse.Namespace, list[Benchmark], Workload]:
    parser = _parser()
    options = parser.parse_args()
    for name, (least, most, _) in NUMBERS.items():
        if not least <= getattr(options, name) <= most:
            parser.error(f"{_option(name)} takes {least:,} to {most:,}")
    if options.saved and (options.json or not (options.chart or options.markdown)):
        parser.error("--from goes with --chart or --markdown, and not with --json")
    patterns = options.names or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(benchmark.name, pattern) for benchmark in CATALOG):
            parser.error(f"no benchmark is named {pattern}: see --list")
    chosen = [b for b in CATALOG if any(fnmatchcase(b.name, pattern) for pattern in patterns)]
    return options, chosen, Workload(**{f.name: getattr(options, f.name) for f in fields(Workload)})


def _present(options: argparse.Namespace, runs: list[Run]) -> None:
    if options.markdown:
        print(report.format_markdown(runs))
    if options.chart:
        from bench import chart  # matplotlib is slow to import.

        chart.draw(options.chart, runs)


def main() -> int:
    """Fails if a benchmark could not be measured. A missed target is a result, not a failure."""
    options, chosen, base = _parse()
    if options.list:
        print("\n".join(f"{benchmark.name:<28}{benchmark.title}" for benchmark in chosen))
        return 0

    if options.saved:
        names = {benchmark.name for benchmark in chosen}
        runs = [
            replace(run, benchmarks=[r for r in run.benchmarks if r.name in names]) for run in options.saved
        ]
        _present(options, runs)
        return 0

    setting = environment()
    print("; ".join(f"{name}: {value}" for name, value in setting.items()))
    print(", ".join(f"{name}={value}" for name, value in vars(base).items()))
    print(*(peer.absence() for peer in PEERS if not peer.path), report.LEGEND, sep="\n", end="\n\n")
    records, failures = [], []
    for benchmark in chosen:
        for workload in base.variants(benchmark.varies):
            try:
                record = Record(benchmark.name, benchmark.title, workload, benchmark.run(workload))
            except (WrongReply, ServerError, RedisError, CguardError) as error:
                failures.append(benchmark.name)
                print(f"{benchmark.name} [{workload.label()}] FAILED: {error}\n", flush=True)
                continue
            records.append(record)
            print(report.format_record(record), end="\n\n", flush=True)
            if options.json:  # After each one, so that an interrupted run keeps what it has.
                Run(setting, records).save(options.json)

    print(report.format_summary(records))
    _present(options, [Run(setting, records)])
    if failures:
        print(f"could not be measured: {', '.join(failures)}")
    return 1 if failures else 0


if __name__ == "__main__":
    with closing(DATASETS):
        sys.exit(main())
