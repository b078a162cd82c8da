"""A connection that one thread at a time blocks on."""

import contextlib
import socket
from collections.abc import Sequence
from typing import Any

from cguard._runtime.wire import (
    CHUNK,
    PENDING,
    Broken,
    Command,
    Silent,
    new_reader,
    pack,
    readable,
    time_in_buffers,
)


class ThreadWire:
    def __init__(self, sock: socket.socket, timeout: float) -> None:
        self._socket, self._reader, self._readable = sock, new_reader(), readable(sock)
        self._timeout = self._socket_timeout = timeout
        self._closed = False

    def is_usable(self) -> bool:
        return not (self._closed or self._readable())

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        try:
            replies = [self.ask(b"".join(map(pack, commands)))]
            while len(replies) < len(commands):
                replies.append(replies[-1] if self._closed else self.ask(b""))
        except BaseException:  # An interrupt between two replies, as in `ask`.
            self.close()
            raise
        return replies

    def ask(self, request: bytes) -> Any:
        """Send these bytes, and return the next reply."""
        try:
            if len(request) > CHUNK:
                self._allow(self._timeout + time_in_buffers(len(request)))
                for start in range(0, len(request), CHUNK):
                    self._socket.sendall(request[start : start + CHUNK])
            elif request:
                self._allow(self._timeout)
                self._socket.sendall(request)
            return self._receive()
        except TimeoutError:
            self.close()
            return Silent(f"no reply within {self._socket_timeout:g} s")
        except (OSError, Broken) as error:
            self.close()
            return Broken(error)
        except BaseException:  # An interrupt. The next caller would get this one's reply.
            self.close()
            raise

    def send(self, command: Command) -> None:
        try:
            self._socket.sendall(pack(command))
        except OSError:
            self.close()

    async def poll(self, seconds: float) -> Any:
        try:
            self._allow(seconds)
            return self._receive()
        except (OSError, Broken) as error:
            if isinstance(error, TimeoutError) and error.errno is None:  # Ours, not the kernel's.
                return PENDING
            self.close()
            return Broken(error)

    def _allow(self, silence: float) -> None:
        if silence != self._socket_timeout:
            self._socket.settimeout(silence)
            self._socket_timeout = silence

    def _receive(self) -> Any:
        reader = self._reader
        while (reply := reader.gets()) is PENDING:
            if not (data := self._socket.recv(CHUNK)):
                raise Broken("the server closed the connection")
            reader.feed(data)
        return reply

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):  # Not a TLS socket's own method, which is unsafe during a read.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        self._socket.close()
