"""One server: its connections, and a breaker that keeps callers away from it while it is unwell.

No command is ever resent after a broken or silent link: the first may have been granted something.
"""

import contextlib
import enum
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import redis
from redis.exceptions import AuthenticationError, AuthorizationError, MasterDownError, ReadOnlyError

from cguard._runtime import PENDING, Command, Endpoint, Runtime, Wire
from cguard._settings import Settings, log
from cguard.errors import ModuleMissing, Unavailable

PROBE_PERIOD = 0.25
POLL_PERIOD = 0.02
MAX_WAIT = 60
NO_TOKEN = 2**53 - 1
LINK_ERRORS = (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError)
WRONG_CREDENTIALS = (AuthenticationError, AuthorizationError)
READ_COMMANDS = {b"CGUARD.GET_RO", b"CGUARD.BF.CHECK", b"CGUARD.BF.INFO", b"CGUARD.HOTKEYS", b"CGUARD.HEALTH"}
READ_COMMANDS |= {b"GET", b"INFO", b"PING", b"SCAN", b"HELLO", b"CLUSTER"}


class Health(enum.Enum):
    UP = "up"
    READ_ONLY = "refusing writes"
    DOWN = "down"


def health_shown_by(reply: object) -> Health:
    if isinstance(reply, redis.ResponseError):
        if isinstance(reply, ReadOnlyError) or str(reply).startswith(("MISCONF", "NOREPLICAS", "UNBLOCKED")):
            return Health.READ_ONLY
        if isinstance(reply, MasterDownError) or str(reply).startswith("BUSY "):
            return Health.DOWN
    return Health.UP


def key_of(command: Command) -> bytes:
    return command[2 if command[0] == b"CGUARD.MGET" else 1]  # type: ignore[return-value]


def _idle_write(key: bytes) -> Command:
    """A write command that changes nothing."""
    return (b"CGUARD.FAIL", key, NO_TOKEN)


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
        self.health = Health.UP
        self.closed = False
        self._endpoint, self._runtime, self._settings = endpoint, runtime, settings
        self._on_trouble, self._on_recovery = on_trouble, on_recovery
        self._idle: list[Wire] = []
        self._slots = runtime.slots(settings.connections)
        # A burst of TLS handshakes would block an event loop for longer than the timeout.
        self._connecting = runtime.slots(4)
        self._lock = threading.Lock()
        self._waiting = 0
        self._probing = False
        self._diagnosed = runtime.event()
        self._checked_at = self._tripped_at = 0.0
        self._cause = ""
        self._probe_key = b"cguard"

    async def run(self, commands: Sequence[Command], *, urgent: bool = False) -> list[Any]:
        """A pipeline. An urgent one does not queue behind callers for a connection."""
        if self.health is not Health.UP:  # Before queueing behind calls that have yet to time out.
            self._check_breaker(commands[-1])
        if not urgent:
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

    async def _finish_cancelled(self, wire: Wire, commands: Sequence[Command]) -> None:
        """Gives back what the caller was granted, and lets impatient callers open the breaker too."""
        try:
            if unlocks := list(_unlocks(commands, await wire.resume())):
                await wire.exchange(unlocks)
        except BaseException as error:
            await wire.close()
            self.suspect(error, commands[-1])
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
            self._check_breaker(command)
            if now - self._checked_at > PROBE_PERIOD / 2:
                self._checked_at = now
                await self.run([_idle_write(key_of(command))], urgent=True)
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

    def _check_breaker(self, command: Command) -> None:
        if self.health is Health.DOWN or (
            self.health is Health.READ_ONLY and command[0] not in READ_COMMANDS
        ):
            raise Unavailable(f"{self.name} is {self.health.value}: {self._cause}")

    async def _borrow(self, command: Command) -> Wire:
        if self.health is not Health.UP:
            self._check_breaker(command)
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
            self._check_breaker(command)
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
        if self.suspect(error, command):
            raise Unavailable(f"{self.name} is down: {error}") from error

    def suspect(self, error: BaseException, command: Command = (b"PING",)) -> bool:
        """Open the breaker if the server is to blame. A wrong password is not an outage."""
        to_blame = isinstance(error, LINK_ERRORS) and not isinstance(error, WRONG_CREDENTIALS)
        if to_blame:
            self._trip(Health.DOWN, error, command)
        return to_blame

    def _inspect(self, error: Exception, command: Command) -> None:
        if str(error).lower().startswith("unknown command 'cguard."):
            raise ModuleMissing(
                f"the server at {self.name} has no cguard module: "
                "add `loadmodule /path/to/libcguard.so` to its redis.conf, and restart it"
            )
        if (health := health_shown_by(error)) is not Health.UP:
            self._trip(health, error, command)
            raise Unavailable(f"{self.name} is {health.value}: {error}") from error

    def _trip(self, health: Health, cause: BaseException, command: Command) -> None:
        with self._lock:
            if self._probing and health is Health.READ_ONLY:
                return
            self.health, self._cause = health, str(cause) or type(cause).__name__
            if self._probing:
                return
            self._probing, self._tripped_at = True, time.monotonic()
            self._diagnosed = self._runtime.event()
        if len(command) > 2 or command[0] == b"CGUARD.INVALIDATE":
            self._probe_key = key_of(command)  # A key that the ACL allows.
        log.warning("Redis at %s is %s: %s", self.name, health.value, self._cause)
        self._runtime.spawn(self._probe_until_up, "breaker")

    async def serves_reads(self) -> bool:
        """A write pause looks like a frozen server at first. The probe can tell within a round trip."""
        if self.health is Health.DOWN and not self._diagnosed.is_set():
            await self._diagnosed.wait(
                max(0, self._tripped_at + self._settings.timeout / 4 - time.monotonic())
            )
            self._diagnosed.set()
        return self.health is not Health.DOWN

    async def _probe_until_up(self) -> None:
        """In the background, so that no caller is ever the probe."""
        while not self.closed:
            self._on_trouble()
            health = await self._probe()
            with self._lock:
                self.health, self._probing = health, health is not Health.UP
                self._diagnosed.set()
            if health is Health.UP:
                self._on_recovery()
                return log.warning("Redis at %s is back", self.name)
            await self._runtime.sleep(PROBE_PERIOD)
        self._probing = False

    async def _probe(self) -> Health:
        try:
            with contextlib.suppress(*WRONG_CREDENTIALS):  # Then callers should see that error.
                wire = await self.connect()
                try:
                    return await self._examine(wire)
                finally:
                    await wire.close()
        except (redis.RedisError, OSError):
            return Health.DOWN
        return Health.UP

    async def _examine(self, wire: Wire) -> Health:
        if health_shown_by((await wire.exchange([(b"PING",)]))[0]) is Health.DOWN:
            return Health.DOWN
        self.health = Health.READ_ONLY
        try:
            await wire.send(_idle_write(self._probe_key))
            reply = await wire.poll(self._settings.timeout / 8)
            if reply is PENDING:
                self._diagnosed.set()
                reply = await wire.poll(self._settings.timeout)
        except redis.TimeoutError:
            reply = PENDING
        return Health.READ_ONLY if reply is PENDING else health_shown_by(reply)

    async def close(self) -> None:
        self.closed = True
        idle, self._idle = self._idle, []
        for wire in idle:
            await wire.close()
