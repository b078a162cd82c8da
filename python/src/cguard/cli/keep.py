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
LAST_WAIT_SECONDS = 2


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

    def ids(self) -> Iterator[str]:
        timeout, began = self._options.timeout, time.monotonic()
        self._process = shell.start(self._options.command, stdin=subprocess.DEVNULL, start_new_session=True)
        timer = threading.Timer(timeout, self.end)
        timer.daemon = True
        timer.start()
        try:
            yield from shell.ids_of(shell.output_of(self._process), self._options)
        except CommandError:
            if time.monotonic() - began >= timeout:
                raise CommandError(f"the command ran for longer than --timeout ({timeout:g} s)") from None
            raise
        finally:
            timer.cancel()
            self.end()

    def end(self) -> bool:
        """Returns whether the command was running."""
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return bool(process)


def run(guard: Guard, options: argparse.Namespace) -> None:
    target, query, name = guard.filter(options.key), Query(options), safe(options.key)
    keeper = target.keep(query.ids, every=options.every, **shell.size(options))
    print(f"{name}: keeping it, with a rebuild every {options.every:g} s", flush=True)
    rebuilds, reported = 0, ""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            time.sleep(CHECK_SECONDS)
            if keeper.rebuilds > rebuilds:
                rebuilds = keeper.rebuilds
                print(f"{name}: rebuilt", flush=True)
            error = safe(str(keeper.last_error or ""))
            if error and error != reported:
                print(f"{name}: not rebuilt, and will try again: {error}", file=sys.stderr, flush=True)
            reported = error
    keeper.stop()
    last_error, deadline = keeper.last_error, time.monotonic() + LAST_WAIT_SECONDS
    if query.end():
        # The rebuild now fails, and frees its lease for another keeper.
        while keeper.last_error is last_error and time.monotonic() < deadline:
            time.sleep(CHECK_SECONDS)
