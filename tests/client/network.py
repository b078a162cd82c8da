"""A network between a client and a server that the test has started: distant, narrow, or led elsewhere."""

import contextlib
import queue
import socket
import time

from adapter import background


class Network:
    """`delay` is seconds each way, and `rate` bytes a second on each connection. All may be changed."""

    def __init__(self, server, delay=0, rate=None):
        self.server, self.delay, self.rate = server, delay, rate
        self.accepted = self.delivered = 0
        self.sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sockets.insert(0, self._listener)
        self.cut()
        for one in self.sockets:
            one.close()

    def cut(self, *sockets):
        """Ends the connections that are open."""
        for one in sockets or self.sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self.accepted += 1
            if self.server is None:  # As a load balancer with no server behind it does.
                client.close()
                continue
            server = socket.create_connection(("127.0.0.1", self.server.port))
            self.sockets += [client, server]
            for source, target in ((client, server), (server, client)):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way = queue.Queue(8)
                background(self._take, source, under_way)
                background(self._deliver, under_way, source, target)

    def _take(self, source, under_way):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                under_way.put((time.monotonic() + self.delay, data))
        under_way.put(None)

    def _deliver(self, under_way, source, target):
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.monotonic()) + (len(data) / self.rate if self.rate else 0))
            with contextlib.suppress(OSError):
                target.sendall(data)
                self.delivered += len(data)
        self.cut(source, target)
