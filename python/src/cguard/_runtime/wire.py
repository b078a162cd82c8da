"""One connection, as both runtimes offer it. hiredis packs the commands and parses the replies."""

import select
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import hiredis
from redis import exceptions

Command = tuple[bytes | str | int | float, ...]

PENDING: Any = object()
"""Stands for a reply that has not arrived."""

TICKS = 16
"""Silence is counted in so many steps, so that a blocked event loop or a paused process uses up only one."""
CHUNK = 1 << 16
"""Bytes that are written at a time. Each chunk that the link takes shows that it is alive."""

_ERRORS: dict[str, type[Exception]] = {
    "ERR": exceptions.ResponseError,
    "ASK": exceptions.AskError,
    "MOVED": exceptions.MovedError,
    "TRYAGAIN": exceptions.TryAgainError,
    "CROSSSLOT": exceptions.ClusterCrossSlotError,
    "NOAUTH": exceptions.AuthenticationError,
    "WRONGPASS": exceptions.AuthenticationError,
    "NOPERM": exceptions.NoPermissionError,
    "OOM": exceptions.OutOfMemoryError,
}


class Broken(Exception):
    """The connection ended, or can no longer be used."""


class NotRedis(Broken):
    def __str__(self) -> str:
        return f"it does not speak Redis's protocol: {self.args[0]}"


class Silent(Exception):
    """Nothing moved on the connection for too long."""


class Wire(Protocol):
    """Errors are returned as replies: the server's as redis-py's classes, the link's as Broken or Silent."""

    def is_usable(self) -> bool:
        """False if it has failed or been closed, by either side. Only while no reply is owed."""

    async def exchange(self, commands: Sequence[Command]) -> list[Any]: ...

    def send(self, command: Command) -> None:
        """Send a short command, whose reply is then polled for."""

    async def poll(self, seconds: float) -> Any:
        """The next reply or push message, or PENDING after this much silence."""

    def interrupt(self) -> None:
        """End another caller's `poll`, and the connection."""

    def close(self) -> None: ...


def _server_error(text: str) -> Exception:
    code, _, rest = text.partition(" ")
    try:
        error: Any = _ERRORS[code](rest) if code in _ERRORS else exceptions.ResponseError(text)
    except ValueError:  # A redirection without an address.
        return NotRedis(text)
    error.status_code = code
    return error  # type: ignore[no-any-return]


def error_code(error: object) -> str | None:
    """The first word of a server's error, such as ERR or WRONGTYPE."""
    return getattr(error, "status_code", None)


def new_reader() -> Any:
    return hiredis.Reader(protocolError=NotRedis, replyError=_server_error, notEnoughData=PENDING)


def pack(command: Command) -> bytes:
    """Numbers are made text here. hiredis crashes if a signal's handler raises while it formats one."""
    words: Any = tuple([word if isinstance(word, bytes) else f"{word}" for word in command])
    return hiredis.pack_command(words)  # type: ignore[no-any-return]


def unpack(packed: bytes) -> Command:
    reader = new_reader()
    reader.feed(packed)
    return tuple(reader.gets())


def readable(sock: socket.socket) -> Callable[[], object]:
    """A function that tells whether anything has come, such as the end of the connection."""
    if not hasattr(select, "poll"):  # Windows.
        return lambda: select.select([sock], [], [], 0)[0]
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return partial(poller.poll, 0)


def time_in_buffers(size: int) -> float:
    """Seconds that a request may need after its last byte was written.

    Sockets and proxies take in several megabytes at once, and do not tell how fast they pass them on.
    """
    return min(size / 1e6, 8)
