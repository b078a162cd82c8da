"""The load generator.

While the clocks run it only sends bytes that were encoded beforehand, and counts line ends to know when a
batch is answered. The replies are kept, and verified afterwards.
"""

import select
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from bench.step import Bytes, Codec, Step, WrongReply, encode
from bench.workload import Ids, Workload, span
from harness import Server
from harness.server import HOST

PIPELINED_CONNECTIONS = 4
UNPIPELINED_CONNECTIONS = 32
MAX_BATCH_BYTES = 64_000
MAX_TURN_BYTES = 64_000_000
SILENCE_SECONDS = 20
SETUP_PIPELINE = 500


@dataclass
class Sample:
    operations: int = 0
    cpu_ns: int = 0
    wall_ns: int = 0
    round_trips_ns: list[int] = field(default_factory=list)


@dataclass
class _Batch:
    request: memoryview
    lines_left: int
    sent_ns: int = 0
    pieces: list[slice] = field(default_factory=list)


def server_cpu_ns(server: Server) -> int:
    """User and system time of all the server's threads."""
    time.sleep(0.0005)  # The kernel brings a thread's clock up to date when it goes to sleep.
    return time.clock_gettime_ns(~server.pid << 3 | 2)  # Linux's clock_getcpuclockid(pid).


def connect(server: Server, database: int = 0) -> socket.socket:
    connection = socket.create_connection((HOST, server.port), timeout=SILENCE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(encode(b"SELECT", b"%d" % database))
    if (reply := connection.recv(1024)) != b"+OK\r\n":
        raise WrongReply(f"SELECT: {reply!r}")
    connection.settimeout(None)  # With a timeout, Python polls before every send and receive.
    return connection


@cache
def _arena() -> Bytes:
    """Where replies land. Written once here, so that no turn pays for its page faults."""
    return np.ones(2 * MAX_TURN_BYTES, np.uint8)


class Driver:
    """Connections to one database of a server."""

    def __init__(self, server: Server, workload: Workload, database: int = 0) -> None:
        self._server = server
        self._workload = workload
        self._codecs: dict[Step, Codec] = {}
        self._tokens: Bytes | None = None
        count = PIPELINED_CONNECTIONS if workload.pipeline > 1 else UNPIPELINED_CONNECTIONS
        self._connections = {c.fileno(): c for c in (connect(server, database) for _ in range(count))}
        self._poller = select.epoll()
        for descriptor in self._connections:
            self._poller.register(descriptor, select.EPOLLIN)

    def close(self) -> None:
        self._poller.close()
        for connection in self._connections.values():
            connection.close()

    def codec(self, step: Step) -> Codec:
        if step not in self._codecs:
            self._codecs[step] = Codec(step, self._workload)
        return self._codecs[step]

    def measure(self, steps: Sequence[Step], ids: Ids) -> Sample:
        """Run each step over all the ids in turn. One operation is all the steps for one id."""
        sample = Sample(len(ids))
        for step in steps:
            self._run(step, ids, self._workload.pipeline, sample)
        return sample

    def prepare(self, step: Step, ids: Ids) -> bytes:
        """Run a step off the clock, and return its replies."""
        return self._run(step, ids, SETUP_PIPELINE * step.items, Sample())

    def sweep(self, step: Step, count: int, start: int = 0) -> Iterator[bytes]:
        """`prepare` over any number of consecutive ids, a piece at a time."""
        piece = max(1, MAX_TURN_BYTES // 8 // self.codec(step).bytes_moved) * step.items
        end = start + count - count % step.items
        for first in range(start, end, piece):
            yield self.prepare(step, span(first, min(piece, end - first)))

    def fill(self, step: Step, count: int, start: int = 0) -> None:
        for _ in self.sweep(step, count, start):
            pass

    def _run(self, step: Step, ids: Ids, pipeline: int, sample: Sample) -> bytes:
        codec = self.codec(step)
        requests = codec.requests(ids, self._tokens)
        depth = max(1, min(pipeline // step.items, MAX_BATCH_BYTES // codec.bytes_moved))
        groups = (requests[first : first + depth] for first in range(0, len(requests), depth))
        batches = [_Batch(rows.reshape(-1).data, len(rows) * codec.reply_lines) for rows in groups]

        cpu_before, wall_before = server_cpu_ns(self._server), time.perf_counter_ns()
        self._exchange(batches, sample.round_trips_ns)
        sample.wall_ns += time.perf_counter_ns() - wall_before
        sample.cpu_ns += server_cpu_ns(self._server) - cpu_before

        arena = _arena().data
        replies = b"".join([arena[piece] for batch in batches for piece in batch.pieces])
        if (tokens := codec.verify(replies, len(requests))) is not None:
            self._tokens = tokens
        return replies

    def _exchange(self, batches: list[_Batch], round_trips_ns: list[int]) -> None:
        """Keep one batch in flight on each connection, until all are answered or the server falls silent."""
        arena, used = _arena(), 0
        view = arena.data
        unsent = batches[::-1]
        in_flight: dict[int, _Batch] = {}

        def send_next(descriptor: int) -> None:
            if unsent:
                batch = in_flight[descriptor] = unsent.pop()
                batch.sent_ns = time.perf_counter_ns()
                self._connections[descriptor].sendall(batch.request)

        for descriptor in self._connections:
            send_next(descriptor)
        while in_flight and (events := self._poller.poll(SILENCE_SECONDS)):
            for descriptor, _ in events:
                received = self._connections[descriptor].recv_into(view[used:])
                if not received or descriptor not in in_flight:
                    return  # Verification then says what arrived.
                piece = slice(used, used + received)
                used += received
                batch = in_flight[descriptor]
                batch.pieces.append(piece)
                if received < 2000:  # Below this, numpy's fixed cost outweighs its speed.
                    batch.lines_left -= view[piece].tobytes().count(b"\n")
                else:
                    batch.lines_left -= int(np.count_nonzero(arena[piece] == 10))
                if batch.lines_left <= 0:
                    round_trips_ns.append(time.perf_counter_ns() - batch.sent_ns)
                    del in_flight[descriptor]
                    send_next(descriptor)
