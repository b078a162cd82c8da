"""Replace a filter's ids, read one a line. If anything goes wrong, the old filter keeps its ids."""

import argparse
import contextlib
import logging
import os
import sys
import time
from collections.abc import Generator

from cguard import Guard, RebuildError
from cguard._cache.filter import ADVICE
from cguard.cli import shell
from cguard.cli.text import CommandError, safe

BAR = 30
SHELL_ADVICE = "use --command, which reads the ids once the rebuild is open"


def declare(parser: argparse.ArgumentParser) -> None:
    shell.declare_filter(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("file", nargs="?", metavar="FILE", help="UTF-8 text; standard input by default")
    source.add_argument(
        "--command", help="a shell command that prints the ids; it is run once the rebuild is open"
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


class AdvicePrinter(logging.Handler):
    """Prints the client's warning that the ids were merged, with advice that suits the shell."""

    def emit(self, record: logging.LogRecord) -> None:
        if ADVICE in (text := record.getMessage()):
            print(f"cguard: {safe(text.replace(ADVICE, SHELL_ADVICE))}", file=sys.stderr)


def _lines(path: str | None, command: str | None) -> Generator[str, None, None]:
    if command:
        yield from shell.output_of(shell.start(command))
    else:
        with open(path or sys.stdin.fileno(), encoding=shell.ENCODING, closefd=bool(path)) as file:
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
    size = shell.size(options)
    if expected > (old.capacity if old else 0):
        size.setdefault("capacity", max(1000, expected * 5 // 4))
    logging.getLogger("cguard").addHandler(AdvicePrinter())
    with contextlib.closing(progress), contextlib.closing(_lines(path, options.command)) as lines:
        ids = shell.ids_of(lines, options)
        # Only a function's ids are known to be read after the rebuild has opened.
        try:
            target.rebuild((lambda: ids) if options.command else ids, progress=progress.show, **size)
        except RebuildError as error:
            raise CommandError(str(error).replace(ADVICE, SHELL_ADVICE)) from error
    if new := target.info():
        before = f"{old.items:,} before" if old else "new"
        print(f"{safe(options.key)}: {new.state}, {new.items:,} ids ({before}), {new.bytes:,} bytes")
