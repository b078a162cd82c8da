"""One server: sends it commands, and decides what each failure says about it.

| Failure | Meaning |
|---|---|
| Silence, no connection, LOADING, BUSY, MASTERDOWN | The server is down, until the probe finds it up |
| READONLY, MISCONF, NOREPLICAS, UNBLOCKED | It serves only reads, until the probe finds otherwise |
| A connection that breaks, or whose login has run out | Only its commands fail. Repeatable ones are resent |
| A login that is refused | A misconfiguration, which is raised |
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cguard._runtime import PENDING, Command, Wire
from cguard._runtime.wire import CHUNK, Broken, Silent, error_code, pack, unpack
from cguard._transport.breaker import Breaker, Health, health_shown_by
from cguard._transport.contract import Context, checked, fields
from cguard._transport.dialer import Dialer, is_misconfiguration
from cguard._transport.lane import WINDOW, Lane
from cguard._transport.pool import Pool
from cguard._transport.source import Address, Source
from cguard._transport.waits import Waits
from cguard.errors import Unavailable

POLL_PERIOD = 0.02


class NoLogin(Exception):
    """Stands for the reply to a command that was never sent, because of the misconfiguration in `args[0]`."""


class Node:
    def __init__(
        self,
        source: Source,
        address: Address,
        context: Context,
        on_trouble: Callable[[], None] = lambda: None,
        on_recovery: Callable[[], None] = lambda: None,
    ) -> None:
        self.address, self.name = address, f"{address[0]}:{address[1]}" if address[1] else address[0]
        self.dialer = Dialer(source, address, context)
        self.connect = self.dialer.connect
        self.pool = Pool(self.dialer, context)
        self.breaker = Breaker(self.name, self.dialer, self.pool, context, on_trouble, on_recovery)
        self._runtime, self._dialect = context.runtime, context.dialect
        self._lanes: dict[tuple[bool, bool], Lane] = {}
        self._waits = Waits(self.pool, self.breaker, self.run, self.on_unwanted, context)
        if self._runtime.is_async:
            self.submit = self._lane(reads_only=False, urgent=False, alone=False).submit

    async def run(self, commands: Sequence[Command], *, urgent: bool = False) -> list[Any]:
        """A pipeline. A failed command's reply is its exception, but a misconfiguration is raised."""
        reads_only = all(map(self._dialect.is_read, commands))
        replies = await self._exchange(commands, reads_only, urgent)
        for reply in replies:
            if isinstance(reply, Exception):
                return await self.settle(commands, replies, urgent)
        return replies

    async def settle(self, commands: Sequence[Command], replies: list[Any], urgent: bool) -> list[Any]:
        """Resends what was lost and may be repeated, and judges the errors that remain."""
        if lost := [i for i, reply in enumerate(replies) if self._may_resend(commands[i], reply)]:
            again = [commands[index] for index in lost]
            reads_only = all(map(self._dialect.is_read, again))
            for index, reply in zip(lost, await self._exchange(again, reads_only, urgent), strict=True):
                replies[index] = reply
        return [self.judge(*pair) for pair in zip(commands, replies, strict=True)]

    async def ask(self, command: Command) -> Any:
        """Run a command about the server itself, and raise its error."""
        for _ in range(2):
            (reply,) = await self._exchange([command], reads_only=True, urgent=True)
            if not isinstance(reply, Broken):
                break
        return checked(self.judge(None, reply))

    async def is_replica(self) -> bool:
        return bool(fields(await self.ask((b"HELLO", 2)))[b"role"] == b"replica")

    def _may_resend(self, command: Command, reply: object) -> bool:
        return isinstance(reply, Broken) and self._dialect.is_repeatable(command)

    def judge(self, command: Command | None, reply: Any) -> Any:
        """The reply as its caller should see it. Opens the breaker if the server is to blame."""
        if not isinstance(reply, Exception):
            return reply
        if isinstance(reply, Unavailable):  # Many callers may have been given this one.
            return Unavailable(*reply.args)
        if isinstance(reply, NoLogin):
            raise reply.args[0].with_traceback(None)
        if error_code(reply) == "NOAUTH":
            self.pool.reset()
        if isinstance(reply, Broken) or error_code(reply) == "NOAUTH":
            return Unavailable(f"lost a connection to {self.name}: {reply}")
        health = Health.DOWN if isinstance(reply, Silent) else health_shown_by(reply)
        if health is not Health.UP:
            if command and not self._dialect.is_read(command):
                self.breaker.probe_key = self._dialect.key_of(command)
            self.breaker.trip(health, reply)
            return Unavailable(f"{self.name} is {health.value}: {reply}")
        if (explained := self._dialect.explain(reply, self.name)) is not reply:
            raise explained
        return reply

    async def _exchange(self, commands: Sequence[Command], reads_only: bool, urgent: bool) -> list[Any]:
        if not self.breaker.admits(reads_only):
            return [self.breaker.refusal()] * len(commands)
        if not self._runtime.is_async:
            wire = await self._borrow(reads_only, urgent)
            if isinstance(wire, Exception):
                return [wire] * len(commands)
            try:
                return await wire.exchange(commands)
            finally:
                self.pool.give_back(wire)
        packed = list(map(pack, commands))
        lane = self._lane(reads_only, urgent, alone=sum(map(len, packed)) > CHUNK)
        futures = [
            lane.submit(*pair, single=len(commands) == 1) for pair in zip(commands, packed, strict=True)
        ]
        try:
            return [await future for future in futures]
        except asyncio.CancelledError:
            for command, future in zip(commands, futures, strict=True):
                self.abandon(command, future)
            raise

    def _lane(self, reads_only: bool, urgent: bool, alone: bool) -> Lane:
        """A write pause stops a connection at its first write, so reads have a lane of their own."""
        kind = (reads_only, urgent)
        if alone or kind not in self._lanes:
            window = sys.maxsize if urgent else WINDOW
            lane = Lane(self.pool, partial(self._borrow, *kind), self.on_unwanted, self._runtime, window)
            return lane if alone else self._lanes.setdefault(kind, lane)
        return self._lanes[kind]

    async def _borrow(self, reads_only: bool, urgent: bool) -> Wire | Exception:
        def check() -> None:
            if not self.breaker.admits(reads_only):
                raise self.breaker.refusal()

        try:
            return self.pool.take() or await self.pool.borrow(check, urgent)
        except Exception as error:
            if is_misconfiguration(error):
                return NoLogin(error)
            if isinstance(error, Unavailable):
                return error
            self.breaker.trip(Health.DOWN, error)
            return self.breaker.refusal()

    def abandon(self, command: Command | bytes, future: "asyncio.Future[Any]") -> None:
        """For a caller who was cancelled, whether or not its reply is in."""
        if not future.cancel() and not future.cancelled():
            self.on_unwanted(command, future.result())

    def on_unwanted(self, command: Command | bytes, reply: Any) -> None:
        """Gives back what was granted, and lets callers who gave up early open the breaker too."""
        command = unpack(command) if isinstance(command, bytes) else command
        if isinstance(reply, Exception):
            with contextlib.suppress(Exception):
                self.judge(command, reply)
        elif commands := list(self._dialect.undo(command, reply)):
            self.run_soon(commands)

    def run_soon(self, commands: Sequence[Command]) -> None:
        """In the background, where only the breaker sees what comes of them."""

        async def run() -> None:
            with contextlib.suppress(Exception):
                await self.run(commands, urgent=True)

        self._runtime.spawn_or_run(run, "command")

    async def wait(self, commands: Sequence[Command], seconds: float) -> Any:
        """Let the last command wait in the server, on a connection of its own. Without one, poll once."""
        if self.breaker.health is Health.UP:
            if (reply := await self._waits.wait(commands, seconds)) is not PENDING:
                return self.judge(commands[-1], reply)
            await self._runtime.sleep(min(seconds, POLL_PERIOD))
        return (await self.run(commands, urgent=len(commands) > 1))[-1]

    def close(self) -> None:
        self.breaker.closed = True
        self.breaker.probe_now()
        self.pool.close()
        self._waits.close()
