"""Keeps callers away from a server while it is unwell, and watches for its return."""

import contextlib
import enum
import threading
import time
from collections.abc import Awaitable, Callable

import redis
from redis.exceptions import AuthenticationError, AuthorizationError, MasterDownError, ReadOnlyError

from cguard._runtime import PENDING, Command, Runtime, Wire
from cguard._settings import Settings, log
from cguard.errors import Unavailable

PROBE_PERIOD = 0.25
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


def idle_write(key: bytes) -> Command:
    """A write command that changes nothing."""
    return (b"CGUARD.FAIL", key, NO_TOKEN)


class Breaker:
    def __init__(
        self,
        name: str,
        connect: Callable[[], Awaitable[Wire]],
        runtime: Runtime,
        settings: Settings,
        on_trouble: Callable[[], None],
        on_recovery: Callable[[], None],
    ) -> None:
        self.health = Health.UP
        self.closed = False
        self._name, self._connect, self._runtime, self._settings = name, connect, runtime, settings
        self._on_trouble, self._on_recovery = on_trouble, on_recovery
        self._lock = threading.Lock()
        self._probing = False
        self._diagnosed = runtime.event()
        self._tripped_at = 0.0
        self._cause = ""
        self._probe_key = b"cguard"

    def check(self, command: Command) -> None:
        if self.health is Health.DOWN or (
            self.health is Health.READ_ONLY and command[0] not in READ_COMMANDS
        ):
            raise Unavailable(f"{self._name} is {self.health.value}: {self._cause}")

    def suspect(self, error: BaseException, command: Command = (b"PING",)) -> bool:
        """Open the breaker if the server is to blame. A wrong password is not an outage."""
        to_blame = isinstance(error, LINK_ERRORS) and not isinstance(error, WRONG_CREDENTIALS)
        if to_blame:
            self._trip(Health.DOWN, error, command)
        return to_blame

    def inspect(self, error: Exception, command: Command) -> None:
        if (health := health_shown_by(error)) is not Health.UP:
            self._trip(health, error, command)
            raise Unavailable(f"{self._name} is {health.value}: {error}") from error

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
        log.warning("Redis at %s is %s: %s", self._name, health.value, self._cause)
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
                return log.warning("Redis at %s is back", self._name)
            await self._runtime.sleep(PROBE_PERIOD)
        self._probing = False

    async def _probe(self) -> Health:
        try:
            with contextlib.suppress(*WRONG_CREDENTIALS):  # Then callers should see that error.
                wire = await self._connect()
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
            await wire.send(idle_write(self._probe_key))
            reply = await wire.poll(self._settings.timeout / 8)
            if reply is PENDING:
                self._diagnosed.set()
                reply = await wire.poll(self._settings.timeout)
        except redis.TimeoutError:
            reply = PENDING
        return Health.READ_ONLY if reply is PENDING else health_shown_by(reply)
