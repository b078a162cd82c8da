"""Replace a filter's ids, read one a line. If anything goes wrong, the old filter keeps its ids."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Generator

from cguard import Guard
from cguard._filter import RebuildOptions
from cguard.cli.ids import exact_ids, ids_in
from cguard.cli.text import CommandError, safe

BAR = 30
ENCODING = "utf-8-sig"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", help="the filter, which is created if need be")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="UTF-8 text; standard input by default. Rows created since it was made will be turned away",
    )
    source.add_argument(
        "--command",
        help="a shell command that prints the ids. Use this while rows are being created: "
        "it is run once the rebuild is open, and must succeed",
    )
    parser.add_argument("--error-rate", type=float, metavar="RATE", help="the filter's own, or 0.001")
    parser.add_argument("--capacity", type=int, metavar="N", help="how many ids to size it for; it can grow")
    parser.add_argument(
        "--exact", action="store_true", help="take every line as it is, with no header or padding"
    )
    parser.set_defaults(run=run)


class Progress:
    def __init__(self, expected: int) -> None:
        self._expected, self._drawn_at = expected, 0.0

    def show(self, ids: int) -> None:
        if sys.stderr.isatty() and time.monotonic() > self._drawn_at + 0.1:
            self._drawn_at = time.monotonic()
            share = min(ids / self._expected, 1) if self._expected else None
            bar = "" if share is None else f"[{'#' * int(share * BAR):{BAR}}] {share:4.0%}  "
            print(f"\r{bar}{ids:,} ids\x1b[K", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._drawn_at:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _output_of(command: str) -> Generator[str, None, None]:
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, encoding=ENCODING) as process:
        assert process.stdout
        try:
            yield from process.stdout
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise CommandError(f"the command failed with status {process.returncode}")


def _contents_of(path: str | None) -> Generator[str, None, None]:
    with open(path or sys.stdin.fileno(), encoding=ENCODING, closefd=bool(path)) as file:
        yield from file


def _count_lines(path: str) -> int:
    with open(path, "rb") as file:
        return sum(1 for _ in file)


def run(guard: Guard, options: argparse.Namespace) -> None:
    path = None if options.file == "-" else options.file
    if not (path or options.command) and sys.stdin.isatty():
        raise CommandError("give a file or --command, or pipe the ids in")
    target = guard.filter(options.key)
    old = target.info()
    expected = _count_lines(path) if path and os.path.isfile(path) else 0
    progress = Progress(expected or (old.items if old else 0))
    settings: RebuildOptions = {"progress": progress.show}
    if options.error_rate is not None:
        settings["error_rate"] = options.error_rate
    if options.capacity is not None or expected > (old.capacity if old else 0):
        settings["capacity"] = max(1000, expected * 5 // 4) if options.capacity is None else options.capacity
    lines = _output_of(options.command) if options.command else _contents_of(path)
    try:
        with contextlib.closing(progress), contextlib.closing(lines):
            target.rebuild((exact_ids if options.exact else ids_in)(lines), **settings)
    except UnicodeDecodeError as error:
        raise CommandError(f"the input is not UTF-8 ({error.reason}): save it as UTF-8") from error
    if new := target.info():
        before = f"{old.items:,} before" if old else "new"
        print(f"{safe(options.key)}: {new.state}, {new.items:,} ids ({before}), {new.bytes:,} bytes")
