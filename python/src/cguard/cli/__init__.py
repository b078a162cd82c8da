"""The `cguard` command."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import redis

from cguard import CguardError, Guard, Settings
from cguard.cli import exporter, inspect, keep, purge, rebuild, top
from cguard.cli.text import CommandError, safe

DEFAULT_URL = "redis://127.0.0.1:6380"
TIMEOUT = 3


def _parser() -> argparse.ArgumentParser:
    # With no default, --url may come before or after the command without one hiding the other.
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--url",
        default=argparse.SUPPRESS,
        help=f"the server, or any node of a cluster (default: $CGUARD_URL, or {DEFAULT_URL})",
    )
    parser = argparse.ArgumentParser("cguard", description="Watch and maintain cguard.", parents=[common])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: Any, *modules: ModuleType) -> None:
        for module in modules:
            name, about = module.__name__.rpartition(".")[2], module.__doc__
            module.declare(group.add_parser(name, parents=[common], help=about, description=about))

    add(commands, top, inspect, exporter, purge)
    filters = commands.add_parser("filter", parents=[common], help="Maintain a filter.")
    add(filters.add_subparsers(required=True, metavar="ACTION"), rebuild, keep)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    options, rest = _parser().parse_known_args(argv)
    # Before Python 3.12, argparse misses an optional positional argument that follows an option.
    if (
        len(rest) == 1
        and rest[0][:2] != "--"
        and getattr(options, "file", "") is None
        and not options.command
    ):
        options.file = rest[0]
        return options
    return _parser().parse_args(argv)


def _connect(url: str) -> Guard:
    try:
        return Guard.from_url(url, Settings(timeout=TIMEOUT))
    except TypeError as error:
        raise CommandError(f"the URL has an option that redis-py does not take: {error}") from error


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    # An empty --url, as from a variable that is not set, is an error and not the default server.
    options.url = getattr(options, "url", os.environ.get("CGUARD_URL") or DEFAULT_URL).strip()
    # Each command reports trouble in its own place, where a log line would tear the screen.
    logging.getLogger("cguard").addHandler(logging.NullHandler())
    # Being told to end unwinds as Ctrl-C does, so that a rebuild is abandoned and the terminal restored.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _connect(options.url) as guard:
            options.run(guard, options)
    except KeyboardInterrupt:
        return 130
    except redis.AuthenticationError:
        print(
            "cguard: the password is missing or wrong: use redis://user:password@host:port", file=sys.stderr
        )
        return 1
    except (CommandError, CguardError, redis.RedisError, OSError, ValueError) as error:
        print(f"cguard: {safe(str(error))}", file=sys.stderr)
        return 1
    return 0
