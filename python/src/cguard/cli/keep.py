"""Rebuild a filter on a schedule, and whenever it stops gating. Several machines may run this at once."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from cguard import Guard
from cguard.cli import shell
from cguard.cli.text import CommandError, duration, safe

CHECK_SECONDS = 0.1
LAST_WAIT_SECONDS = 10


def declare(parser: argparse.ArgumentParser) -> None:
    shell.declare_filter(parser)
    parser.add_argument("--command", required=True, help="a shell command that prints every id, one a line")
    parser.add_argument(
        "--every", type=duration, default="1d", metavar="TIME", help="between rebuilds: 90, 15m, 6h, 1d (1d)"
    )
    parser.add_argument(
        "--timeout", type=duration, default="1h", metavar="TIME", help="the longest the command may run (1h)"
    )
    parser.set_defaults(run=run)


class Query:
    """Runs the command for each rebuild, in a process group, so that all of a pipeline can be ended."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ids(self) -> Iterator[str]:
        timeout, began = self._options.timeout, time.monotonic()
        with self._lock:
            process = shell.start(self._options.command, stdin=subprocess.DEVNULL, start_new_session=True)
            self._process = process
        timer = threading.Timer(timeout, self.end)
        timer.daemon = True
        timer.start()
        try:
            yield from shell.ids_of(shell.output_of(process), self._options)
        except CommandError:
            if time.monotonic() - began >= timeout:
                raise CommandError(f"the command ran for longer than --timeout ({timeout:g} s)") from None
            raise
        finally:
            timer.cancel()
            self.end()

    def end(self) -> bool:
        """Returns whether the command was running."""
        with self._lock:
            process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return bool(process)


def run(guard: Guard, options: argparse.Namespace) -> None:
    target, query, name = guard.filter(options.key), Query(options), safe(options.key)
    # Noted rather than raised, so that a signal at any moment leads to the orderly end below.
    stops: list[int] = []
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: stops.append(number))
    keeper = target.keep(query.ids, every=options.every, **shell.size(options))
    print(f"{name}: keeping it, with a rebuild every {options.every:g} s", flush=True)
    rebuilds, reported = 0, ""
    while not stops:
        time.sleep(CHECK_SECONDS)
        if keeper.rebuilds > rebuilds:
            rebuilds = keeper.rebuilds
            print(f"{name}: rebuilt", flush=True)
        error = safe(str(keeper.last_error or ""))
        if error and error != reported:
            print(f"{name}: not rebuilt, and will try again: {error}", file=sys.stderr, flush=True)
        reported = error
    keeper.stop()
    outcome, deadline = (keeper.rebuilds, keeper.last_error), time.monotonic() + LAST_WAIT_SECONDS
    if query.end():
        # The rebuild now ends, and frees its lease for another keeper.
        while (keeper.rebuilds, keeper.last_error) == outcome and time.monotonic() < deadline:
            time.sleep(CHECK_SECONDS)
