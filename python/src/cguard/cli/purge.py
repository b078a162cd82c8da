"""Delete every entry, filter and limiter, so that the module can be removed. Other keys stay."""

import argparse
from collections.abc import Iterator

from cguard import Guard
from cguard._node import Node
from cguard._router import checked
from cguard._runtime import Wire
from cguard._threads import run as finish
from cguard.cli.survey import ask, info_fields, primaries
from cguard.cli.text import CommandError

TYPES = (b"cguard-en", b"cguard-bf", b"cguard-rl")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="delete them; without this they are only counted")
    parser.set_defaults(run=run)


def run(guard: Guard, options: argparse.Namespace) -> None:
    for node in primaries(guard):
        found = _sweep(node, delete=options.yes)
        print(f"{node.name}: {found:,} keys {'deleted' if options.yes else 'found'}")
        if options.yes and _sweep(node, delete=False):
            raise CommandError(
                f"{node.name} has new keys already: stop every caller of CGUARD.*, and try again"
            )
    if options.yes:
        print("Now, on every server: SAVE, and BGREWRITEAOF if the AOF is on. Then the module can go.")
    else:
        print("Nothing was deleted. Add --yes to delete them.")


def _sweep(node: Node, delete: bool) -> int:
    found = 0
    for database in info_fields(ask(node, (b"INFO", b"keyspace"))[0]):
        wire = finish(node.connect(db=int(database.removeprefix("db"))))
        try:
            for keys in _scan(wire):
                found += len(keys)
                # One command for each key, as they are in many slots.
                for reply in finish(wire.exchange([(b"UNLINK", key) for key in keys])) if delete else ():
                    checked(reply)
        finally:
            finish(wire.close())
    return found


def _scan(wire: Wire) -> Iterator[list[bytes]]:
    for kind in TYPES:
        cursor = None
        while cursor != b"0":
            (reply,) = finish(wire.exchange([(b"SCAN", cursor or b"0", b"COUNT", 1000, b"TYPE", kind)]))
            cursor, keys = checked(reply)
            if keys:
                yield keys
