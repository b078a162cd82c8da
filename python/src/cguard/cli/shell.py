"""Ids from a shell command, and the options that `filter rebuild` and `filter keep` share."""

import argparse
import shutil
import subprocess
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from cguard.cli.ids import exact_ids, ids_in
from cguard.cli.text import CommandError

ENCODING = "utf-8-sig"


def declare_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", help="the filter, which is created if need be")
    parser.add_argument("--error-rate", type=float, metavar="RATE", help="the filter's own, or 0.001")
    parser.add_argument("--capacity", type=int, metavar="N", help="how many ids to size it for; it can grow")
    parser.add_argument(
        "--exact", action="store_true", help="take every line as it is, with no header or padding"
    )


def size(options: argparse.Namespace) -> dict[str, Any]:
    """The options of a rebuild that were given."""
    return {
        name: value for name in ("error_rate", "capacity") if (value := getattr(options, name)) is not None
    }


def ids_of(lines: Iterable[str], options: argparse.Namespace) -> Iterator[str]:
    try:
        yield from (exact_ids if options.exact else ids_in)(lines)
    except UnicodeDecodeError as error:
        raise CommandError(f"the input is not UTF-8 ({error.reason}): save it as UTF-8") from error


def start(command: str, **options: Any) -> "subprocess.Popen[str]":
    """With `pipefail` where there is a bash: a query that dies behind `| tail` has not printed every id."""
    shell = [bash, "-o", "pipefail"] if (bash := shutil.which("bash")) else ["/bin/sh"]
    return subprocess.Popen([*shell, "-c", command], stdout=subprocess.PIPE, encoding=ENCODING, **options)


def output_of(process: "subprocess.Popen[str]") -> Generator[str, None, None]:
    """Its lines, and then an error unless it succeeded."""
    with process:
        assert process.stdout
        try:
            yield from process.stdout
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise CommandError(f"the command failed with status {process.returncode}")
