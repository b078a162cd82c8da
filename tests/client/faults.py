"""Things that go wrong between a client and a server that the test has started."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path

from adapter import background
from cguard import Unavailable

from harness import wait_until

BRIEF = {"timeout": 0.4}
"""A short timeout, for tests of outages."""


def freeze(pid):
    """Stop a process, and wait until all of its threads have stopped: the signal only asks."""
    os.kill(pid, signal.SIGSTOP)
    threads = list(Path(f"/proc/{pid}/task").glob("*/status"))
    wait_until(lambda: all(not one.exists() or "(stopped)" in one.read_text() for one in threads))


@contextlib.contextmanager
def frozen(server):
    freeze(server.pid)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def wait_for_redis(guard):
    """Until the guard can write again."""

    def is_back():
        with contextlib.suppress(Unavailable):
            return guard.rate_limit("is-back", 10**6, 1)

    wait_until(is_back, what="the breaker to close")


def calls(r, command):
    """How often the server has run a command."""
    stats = {name.lower(): line for name, line in r.info("commandstats").items()}
    return int(stats.get(f"cmdstat_{command.lower()}", "calls=0").split(",")[0].removeprefix("calls="))


def gets(r):
    """How many reads of one key the server has had."""
    return calls(r, "cguard.get") + calls(r, "cguard.fetch")


def wait_for_waiters(r, count=1):
    wait_until(lambda: r.stats()["waiters"] == count, what=f"{count} waiters")


class Proxy:
    """Relays to a server on loopback, and can lose replies on the way back."""

    def __init__(self, server):
        self.cut_reply_to = None
        """Once: a request with these bytes reaches the server, and its reply closes the connection."""
        self.mute_pushes = False
        """Invalidation links stay open, but nothing comes back on them."""
        self.trickles = False
        """Replies come a kilobyte every 10 ms."""
        self.replies_pass = threading.Event()
        self.replies_pass.set()
        self._port, self._sockets = server.port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.replies_pass.set()
        _hang_up(self._listener, *self._sockets)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection(("127.0.0.1", self._port))
            self._sockets += [client, server]
            marks = set()
            background(self._requests, client, server, marks)
            background(self._replies, server, client, marks)

    def _requests(self, client, server, marks):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if self.cut_reply_to and self.cut_reply_to in data:
                    self.cut_reply_to = None
                    marks.add("cut")
                if b"TRACKING" in data:
                    marks.add("tracking")
                server.sendall(data)
        _hang_up(client, server)

    def _replies(self, server, client, marks):
        with contextlib.suppress(OSError):
            while (data := server.recv(1024 if self.trickles else 65536)) and "cut" not in marks:
                if self.trickles:
                    time.sleep(0.01)
                if "tracking" not in marks and b"proto" not in data:
                    self.replies_pass.wait()
                elif "tracking" in marks and self.mute_pushes:
                    continue
                client.sendall(data)
        _hang_up(client, server)


def _hang_up(*sockets):
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
        one.close()
