"""Delete cguard's keys: in the database that the URL names, or else in all. Other keys stay."""

import argparse
import itertools
import os
from collections.abc import Iterator
from urllib.parse import urlsplit

from redis.connection import parse_url

from cguard import Guard
from cguard.cli.servers import Ask, Node, ask, database, info_fields, primaries
from cguard.cli.text import CommandError, safe

TYPES = (b"cguard-en", b"cguard-bf", b"cguard-rl", b"cguard-pm")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--match",
        action="append",
        metavar="PATTERN",
        help="only keys that match, as in SCAN: 'user:*'; may be repeated",
    )
    parser.add_argument("--yes", action="store_true", help="delete them; without this they are only counted")
    parser.set_defaults(run=run)


def run(guard: Guard, options: argparse.Namespace) -> None:
    named = _named_database(options.url)
    patterns = options.match or ["*"]
    for node in primaries(guard):
        for number, text in itertools.product(_databases(node) if named is None else [named], patterns):
            where = f"{node.name}, database {number}" + (f", {safe(text)}" if options.match else "")
            pattern = os.fsencode(text)
            with database(node, number) as send:
                found = _sweep(send, pattern, delete=options.yes)
                print(f"{where}: {found:,} keys {'deleted' if options.yes else 'found'}")
                if options.yes and _sweep(send, pattern, delete=False):
                    raise CommandError(f"{where} has new keys already: stop their callers, and try again")
    if not options.yes:
        print("Nothing was deleted. Add --yes to delete them.")
    elif named is None and "*" in patterns:
        print("Now, on every server: SAVE, and BGREWRITEAOF if the AOF is on. Then the module can go.")
    else:
        print("Other keys were left. To remove the module, purge with no --match and no database in the URL.")


def _named_database(url: str) -> int | None:
    number: int | None = parse_url(url).get("db")  # type: ignore[no-untyped-call]
    # redis-py ignores a path that is no number, and here that would mean every database.
    if number is None and not url.startswith("unix:") and (path := urlsplit(url).path.strip("/")):
        raise CommandError(f"the URL's database must be a number, not {path!r}")
    return number


def _databases(node: Node) -> list[int]:
    return [int(name.removeprefix("db")) for name in info_fields(ask(node, (b"INFO", b"keyspace"))[0])]


def _sweep(send: Ask, pattern: bytes, delete: bool) -> int:
    found = 0
    for keys in _scan(send, pattern):
        found += len(keys)
        if delete:  # One command for each key, as they are in many slots.
            send(*((b"UNLINK", key) for key in keys))
    return found


def _scan(send: Ask, pattern: bytes) -> Iterator[list[bytes]]:
    for kind in TYPES:
        cursor = None
        while cursor != b"0":
            ((cursor, keys),) = send((b"SCAN", cursor or 0, b"MATCH", pattern, b"COUNT", 1000, b"TYPE", kind))
            if keys:
                yield keys
