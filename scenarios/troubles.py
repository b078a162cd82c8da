"""A real Redis for each scenario, and what happens to it."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from harness import Server, wait_until
from harness.server import HOST


class Site(NamedTuple):
    url: str
    strike: Callable[[], object] = lambda: None
    mend: Callable[[], object] = lambda: None
    refuses: bool = False
    """Whether commands fail at once between the two, rather than wait."""


Trouble = Callable[[], AbstractContextManager[Site]]


class Relay:
    """One address in front of a server, which can be repointed. Bytes take `delay` seconds each way."""

    def __init__(self, target: Server, delay: float = 0) -> None:
        self.target: Server | None = target
        self._delay = delay
        self._ready = threading.Event()
        self._writers: list[asyncio.StreamWriter] = []
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self) -> "Relay":
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def cut(self) -> None:
        """Drops every connection, and each new one until there is a target again."""

        async def cut() -> None:
            self.target = None
            for writer in self._writers:
                writer.transport.abort()

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    async def _serve(self) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connect, HOST, 0, backlog=1024)
        self.url = f"redis://{HOST}:{listener.sockets[0].getsockname()[1]}"
        self._ready.set()
        await self._stop.wait()
        listener.close()

    async def _connect(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._writers.append(client)
        with contextlib.closing(client), contextlib.suppress(OSError, asyncio.CancelledError):
            if self.target:
                replies, server = await asyncio.open_connection(HOST, self.target.port)
                await asyncio.gather(self._carry(requests, server), self._carry(replies, client))

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        def deliver(data: bytes) -> None:
            if not sink.is_closing():
                sink.write(data)

        with contextlib.closing(sink), contextlib.suppress(OSError):
            while data := await source.read(1 << 16):
                if self._delay:
                    self._loop.call_later(self._delay, deliver, data)
                else:
                    deliver(data)


@contextmanager
def _server(*args: object) -> Iterator[tuple[Server, Any]]:
    with Server(*args) as server:
        try:
            yield server, server.client()
        finally:
            server.kill()  # A clean shutdown would wait for the server's next tick.


@contextmanager
def _replicated() -> Iterator[tuple[Relay, Server, Any, Server, Any]]:
    with _server() as (primary, old), _server("--replicaof", HOST, primary.port) as (replica, new):
        # The stream begins only with the replica's first acknowledgement.
        wait_until(lambda: old.incr("synced") and old.wait(1, 100), what="the replica to follow")
        with Relay(primary) as relay:
            yield relay, primary, old, replica, new


@contextmanager
def healthy() -> Iterator[Site]:
    with _server() as (server, _):
        yield Site(server.url)


@contextmanager
def stalled() -> Iterator[Site]:
    with _server() as (server, _), socket.create_connection((HOST, server.port)) as admin:
        yield Site(server.url, lambda: admin.sendall(b"DEBUG SLEEP 0.5\r\n"))


@contextmanager
def full() -> Iterator[Site]:
    with _server("--maxmemory-policy", "noeviction") as (server, admin):
        yield Site(server.url, lambda: admin.config_set("maxmemory", 1))


@contextmanager
def distant() -> Iterator[Site]:
    with _server() as (server, _), Relay(server, delay=0.075) as relay:
        yield Site(relay.url)


@contextmanager
def failed_over() -> Iterator[Site]:
    """The steps of FAILOVER, which by itself would pause writes for anything up to a second."""
    with _replicated() as (relay, _, old, replica, new):

        def offset(server: Any) -> int:
            return int(server.info("replication")["master_repl_offset"])

        def mend() -> None:
            wait_until(lambda: offset(new) == offset(old), what="the replica to catch up")
            new.execute_command("REPLICAOF", "NO", "ONE")
            relay.target = replica
            old.execute_command("REPLICAOF", HOST, replica.port)
            old.execute_command("CLIENT", "UNPAUSE")

        yield Site(relay.url, lambda: old.execute_command("CLIENT", "PAUSE", 60_000, "WRITE"), mend)


@contextmanager
def crashed() -> Iterator[Site]:
    with _replicated() as (relay, primary, old, replica, new):

        def strike() -> None:
            relay.cut()
            # No cache can honour an invalidation that the replica never got, so it gets them all.
            wait_until(lambda: old.incr("synced") and old.wait(1, 100), what="the replica to catch up")
            primary.kill()

        def mend() -> None:
            new.execute_command("REPLICAOF", "NO", "ONE")
            relay.target = replica

        yield Site(relay.url, strike, mend, refuses=True)
