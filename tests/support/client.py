"""One connection that shows replies as the server sent them."""

import contextlib
import time
from typing import NamedTuple

import pytest
import redis

from harness import wait_until

both_protocols = pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])

# Text is Latin-1, which has a character for each byte.
BINARY = ["", "\0", "\xff\xfe\r\n\0 \x80", "".join(map(chr, range(256)))]
BINARY_IDS = ["empty", "nul", "not-utf8", "every-byte"]


class Read(NamedTuple):
    verdict: str
    value: str | None
    token: int
    ms: int


class Between:
    """Equal to any integer from `low` to `high`."""

    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, other):
        return isinstance(other, int) and self.low <= other <= self.high

    def __repr__(self):
        return f"<{self.low} to {self.high}>"


TOKEN = Between(1, 2**53 - 1)


def left_of(seconds):
    """The milliseconds left of a span that began a moment ago, on a machine that may stall."""
    return Between(max(1, seconds * 1000 - 5000), seconds * 1000)


def words(command):
    """A command is a string, split at spaces, and then any arguments to be taken as they are."""
    first, *rest = [command] if isinstance(command, str) else command
    return [*first.split(), *rest]


def error_text(error):
    """redis-py strips the codes that it knows."""
    code = error.status_code or ""
    return str(error) if str(error).startswith(code) else f"{code} {error}"


def as_dict(reply):
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


def millis(time_reply):
    seconds, micros = time_reply
    return int(seconds) * 1000 + int(micros) // 1000


def number_or_text(text):
    return int(text) if text.isdigit() else text


class Client:
    """`r("CGUARD.SET k v EX 60 TOKEN", token)` sends a command and returns its reply."""

    def __init__(self, server, protocol=3):
        self.server = server
        self.protocol = protocol
        self._peers = []
        self._connection = redis.Connection(
            host="127.0.0.1",
            port=server.port,
            protocol=protocol,
            encoding="latin-1",
            decode_responses=True,
            socket_timeout=60,
        )

    def __call__(self, *command):
        self.send(*command)
        return self.receive()

    def send(self, *command):
        self._connection.send_command(*words(command))

    def receive(self):
        return self._connection.read_response()

    def close(self):
        for peer in self._peers:
            peer.close()
        self._connection.disconnect()

    def peer(self):
        """Another connection to the same server, closed with this one."""
        self._peers.append(Client(self.server, self.protocol))
        return self._peers[-1]

    def pipeline(self, commands):
        self._connection.send_packed_command(self._connection.pack_commands(map(words, commands)))
        return [self.receive() for _ in commands]

    def multi(self, *commands):
        return self.pipeline(["MULTI", *commands, "EXEC"])[-1]

    def error(self, *command):
        """The text of the error that the command, or else the one already sent, must give."""
        with pytest.raises(redis.ResponseError) as raised:
            self(*command) if command else self.receive()
        return error_text(raised.value)

    def get(self, key, options="", *more):
        return Read(*self("CGUARD.GET", key, *options.split(), *more))

    def peek(self, key, options=""):
        return Read(*self("CGUARD.GET_RO", key, *options.split()))

    def lease(self, key, options="LEASE 600"):
        read = self.get(key, options)
        assert read.token == TOKEN, read
        return read.token

    def fill(self, key, value, token, options="EX 600"):
        return self("CGUARD.SET", key, value, *options.split(), "TOKEN", token)

    def store_stale(self, key, value, window=600):
        self("CGUARD.SET", key, value, "PX", 1, "JITTER", 0, "STALE", window)
        self.let_pass(2)

    def store_filter(self, key, *items, options="0.000001 1000"):
        """A filter that gates."""
        self("CGUARD.BF.RESERVE", key, *options.split())
        if items:
            self("CGUARD.BF.MADD", key, *items)
        self("CGUARD.BF.COMMIT", key)

    def filter_info(self, key, field):
        reply = self("CGUARD.BF.INFO", key, field)
        (value,) = reply.values() if self.protocol == 3 else reply
        return value

    def waiter(self, *command):
        """A peer that has sent the command and is blocked in it."""
        peer = self.peer()
        peer.id = peer("CLIENT ID")
        peer.send(*command)
        wait_until(lambda: self.is_blocked(peer) or peer.has_reply(), what="the client to block")
        assert self.is_blocked(peer), f"answered at once: {peer.receive()}"
        return peer

    def is_blocked(self, waiter):
        return " flags=b " in self("CLIENT LIST ID", waiter.id)

    def answer(self):
        return Read(*self.receive())

    def has_reply(self):
        return self._connection.can_read()

    def now(self):
        return millis(self("TIME"))

    def timed(self, *command):
        """The reply, between the server's times just before and after the command."""
        before, reply, after = self.pipeline(["TIME", command, "TIME"])
        return millis(before), reply, millis(after)

    def let_pass(self, ms):
        """Return once the server's clock has moved on by more than `ms`."""
        end = self.now() + ms
        time.sleep(ms / 1000)
        wait_until(lambda: self.now() > end)

    def info(self, section):
        lines = (line.split(":", 1) for line in self("INFO", section).splitlines() if ":" in line)
        return {name: number_or_text(value) for name, value in lines}

    def asks_commands_for_keys(self):
        server = self.info("server")
        return server["redis_version"].startswith(("7.0.", "7.2.")) and "valkey_version" not in server

    def stats(self):
        return {name.removeprefix("cguard_"): value for name, value in self.info("cguard").items()}

    def config(self, pattern):
        return as_dict(self("CONFIG GET", pattern))

    @contextlib.contextmanager
    def counting(self):
        """Yields a dict that is filled, on the way out, with how far each field of INFO cguard moved."""
        before, moved = self.stats(), {}
        yield moved
        moved.update({name: now - before[name] for name, now in self.stats().items() if now != before[name]})

    @contextlib.contextmanager
    def changing_nothing(self):
        def state():
            return self("DEBUG DIGEST"), self.info("persistence")["rdb_changes_since_last_save"]

        before = state()
        yield
        assert state() == before
