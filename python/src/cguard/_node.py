"""One server's connections.

No command is ever resent after a broken or silent link: the first may have been granted something.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import redis

from cguard._breaker import LINK_ERRORS, PROBE_PERIOD, Breaker, Health, idle_write, key_of
from cguard._runtime import PENDING, Command, Endpoint, Event, Runtime, Wire
from cguard._settings import Settings
from cguard.errors import ModuleMissing, Unavailable

POLL_PERIOD = 0.02
MAX_WAIT = 60


def _unlocks(commands: Sequence[Command], replies: Sequence[Any]) -> Iterator[Command]:
    for command, reply in zip(commands, replies, strict=True):
        if isinstance(reply, Exception):
            continue
        if command[0] == b"CGUARD.GET":
            grants = [(command[1], reply[2])]
        elif command[0] == b"CGUARD.MGET":
            grants = [(key, one[2]) for key, one in zip(command[2:], reply, strict=False)]
        else:
            grants = [(command[1], reply)] if command[0] in (b"CGUARD.LOCK", b"CGUARD.BF.REBUILD") else []
        yield from ((b"CGUARD.UNLOCK", key, token) for key, token in grants if token)


class Node:
    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        runtime: Runtime,
        settings: Settings,
        on_trouble: Callable[[], None],
        on_recovery: Callable[[], None],
    ) -> None:
        self.name = name
        self.breaker = Breaker(name, self.connect, runtime, settings, on_trouble, on_recovery)
        self._endpoint, self._runtime, self._settings = endpoint, runtime, settings
        self._idle: list[Wire] = []
        self._slots = runtime.slots(settings.connections)
        # A burst of TLS handshakes would block an event loop for longer than the timeout.
        self._connecting = runtime.slots(4)
        self._waiting = 0
        self._checked_at = 0.0
        self._checking: Event | None = None

    @property
    def closed(self) -> bool:
        return self.breaker.closed

    async def run(self, commands: Sequence[Command], *, urgent: bool = False) -> list[Any]:
        """A pipeline. An urgent one does not queue behind callers for a connection."""
        if self.breaker.health is not Health.UP:  # Before queueing behind calls that have yet to time out.
            self.breaker.check(commands[-1])
        if not urgent:
            if self._checking:
                await self.checked()
            await self._slots.acquire()
        try:
            wire = await self._borrow(commands[-1])
            try:
                replies = await wire.exchange(commands)
            except BaseException as error:
                if isinstance(error, Exception) or not wire.can_resume():
                    await self._discard(wire, error, commands[-1])
                else:
                    self._runtime.spawn(partial(self._finish_cancelled, wire, commands), "cancelled")
                raise
            await self._give_back(wire)
        finally:
            if not urgent:
                self._slots.release()
        for reply in replies:
            if isinstance(reply, Exception):
                self._inspect(reply, commands[-1])
        return replies

    async def ask(self, command: Command) -> Any:
        """For a command about the server itself."""
        (reply,) = await self.run([command], urgent=True)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def check_soon(self) -> None:
        """Pings the server, for the breaker to see what happens."""
        if self.breaker.health is Health.UP and not (self.closed or self._checking):
            self._checking = self._runtime.event()
            self._runtime.spawn(partial(self._check, self._checking), "check")

    async def _check(self, done: Event) -> None:
        try:
            with contextlib.suppress(Unavailable, redis.RedisError):
                await self.ask((b"PING",))
        finally:
            self._checking = None
            done.set()

    async def checked(self) -> None:
        """A check that is under way will tell sooner than a new timeout."""
        if checking := self._checking:
            await checking.wait(2 * self._settings.timeout)

    async def _finish_cancelled(self, wire: Wire, commands: Sequence[Command]) -> None:
        """Gives back what the caller was granted, and lets impatient callers open the breaker too."""
        try:
            if unlocks := list(_unlocks(commands, await wire.resume())):
                await wire.exchange(unlocks)
        except BaseException as error:
            await wire.close()
            self.breaker.suspect(error, commands[-1])
            if not isinstance(error, LINK_ERRORS):
                raise
        else:
            await self._give_back(wire)

    async def wait(self, commands: Sequence[Command], seconds: float) -> Any:
        """Run the last command with WAIT. It may come back early, with the reply to a wait that is over."""
        *preamble, command = commands
        if self._waiting >= self._settings.waiting_connections or seconds < 0.001:
            await self._runtime.sleep(min(seconds, POLL_PERIOD))
            return (await self.run(commands))[-1]
        seconds = round(min(seconds, MAX_WAIT), 3)
        self._waiting += 1
        try:
            wire = await self._borrow(command)
            try:
                if preamble:
                    await wire.exchange(preamble)
                await wire.send((*command, b"WAIT", seconds))
                reply = await self._watch(wire, command, time.monotonic() + seconds + self._settings.timeout)
            except BaseException as error:
                await self._discard(wire, error, command)
                raise
            await self._give_back(wire)
        finally:
            self._waiting -= 1
        if isinstance(reply, Exception):
            self._inspect(reply, command)
        return reply

    async def _watch(self, wire: Wire, command: Command, deadline: float) -> Any:
        """A wait is silent, as a frozen or paused server is, so that is checked on another connection."""
        while (reply := await wire.poll(PROBE_PERIOD)) is PENDING:
            now = time.monotonic()
            if now > deadline:
                raise redis.TimeoutError("no reply to a wait that is over")
            self.breaker.check(command)
            if now - self._checked_at > PROBE_PERIOD / 2:
                self._checked_at = now
                await self.run([idle_write(key_of(command))], urgent=True)
        return reply

    async def connect(self, **options: Any) -> Wire:
        endpoint = Endpoint(self._endpoint.connection_class, {**self._endpoint.options, **options})
        wire = self._runtime.wire(endpoint, self._settings.timeout)
        try:
            await wire.connect()
        except BaseException:
            await wire.close()
            raise
        return wire

    async def _borrow(self, command: Command) -> Wire:
        if self.breaker.health is not Health.UP:
            self.breaker.check(command)
        while self._idle:
            try:
                wire = self._idle.pop()
            except IndexError:  # Another thread took it.
                break
            try:
                if await wire.is_usable():
                    return wire
            except LINK_ERRORS:
                pass
            await wire.close()
        await self._connecting.acquire()
        try:
            self.breaker.check(command)
            return await self.connect()
        except LINK_ERRORS as error:
            await self._discard(None, error, command)
            raise
        finally:
            self._connecting.release()

    async def _give_back(self, wire: Wire) -> None:
        if self.closed or len(self._idle) >= 2 * self._settings.connections:
            await wire.close()
        else:
            self._idle.append(wire)

    async def _discard(self, wire: Wire | None, error: BaseException, command: Command) -> None:
        if wire:
            await wire.close()
        if self.breaker.suspect(error, command):
            raise Unavailable(f"{self.name} is down: {error}") from error

    def _inspect(self, error: Exception, command: Command) -> None:
        if str(error).lower().startswith("unknown command 'cguard."):
            raise ModuleMissing(
                f"the server at {self.name} has no cguard module: "
                "add `loadmodule /path/to/libcguard.so` to its redis.conf, and restart it"
            )
        self.breaker.inspect(error, command)

    async def close(self) -> None:
        self.breaker.closed = True
        idle, self._idle = self._idle, []
        for wire in idle:
            await wire.close()
