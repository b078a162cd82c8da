"""Commands for one server at a time. Only this file knows the client's transport."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from cguard import Guard
from cguard._runtime import Command
from cguard._runtime.threads import run
from cguard._transport import Node as Node
from cguard._transport import checked

Ask = Callable[..., list[Any]]
"""Sends its arguments as commands, and returns their replies. An error among them is raised."""


def primaries(guard: Guard) -> list[Node]:
    router = guard._engine().router
    run(router.ready())
    return sorted(router.primaries(), key=lambda node: node.name)


def ask(node: Node, *commands: Command) -> list[Any]:
    return [checked(reply) for reply in run(node.run(commands))]


@contextlib.contextmanager
def database(node: Node, number: int) -> Iterator[Ask]:
    wire = run(node.connect(db=number))
    try:
        yield lambda *commands: [checked(reply) for reply in run(wire.exchange(commands))]
    finally:
        wire.close()


def fields(reply: list[Any]) -> dict[str, Any]:
    """A map, as RESP2 sends it."""
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def info_fields(info: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in info.decode().splitlines() if ":" in line)
