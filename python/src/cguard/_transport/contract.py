"""What the transport is given by the layers above it."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from cguard._runtime import Command, Runtime

log = logging.getLogger("cguard")


class Limits(Protocol):
    @property
    def timeout(self) -> float: ...

    @property
    def connections(self) -> int: ...

    @property
    def waiting_connections(self) -> int: ...


class Dialect(Protocol):
    """All that the transport knows of the commands that it carries."""

    def key_of(self, command: Command, /) -> bytes: ...

    def is_read(self, command: Command, /) -> bool:
        """Whether it runs while writes are refused or paused."""

    def is_repeatable(self, command: Command, /) -> bool:
        """Whether running it twice does no harm."""

    def is_divisible(self, command: Command, /) -> bool:
        """Whether its caller would rather split it than wait for its keys to be on one node."""

    def idle_write(self, key: bytes, /) -> Command:
        """A write command that changes nothing."""

    def with_wait(self, command: Command, seconds: float, /) -> Command: ...

    def undo(self, command: Command, reply: Any, /) -> Iterable[Command]:
        """The commands that give back what this reply granted."""

    def explain(self, error: Exception, server: str, /) -> Exception:
        """The error itself, or a clearer one if the server is not set up for these commands."""


class Context(NamedTuple):
    runtime: Runtime
    limits: Limits
    dialect: Dialect


def checked(reply: Any) -> Any:
    """A reply from a pipeline, or its exception raised."""
    if isinstance(reply, Exception):
        raise reply
    return reply


def fields(reply: list[Any]) -> dict[bytes, Any]:
    """A map, which RESP2 sends as a flat list."""
    return dict(zip(reply[::2], reply[1::2], strict=True))
