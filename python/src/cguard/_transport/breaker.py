"""Keeps callers away from a server while it is unwell, and watches for its return."""

import enum
import threading
import time
from collections.abc import Callable
from functools import partial

from cguard._runtime import PENDING, Event, Wire
from cguard._runtime.wire import Broken, error_code
from cguard._transport.contract import Context, log
from cguard._transport.dialer import NOT_SERVING, Dialer, is_misconfiguration
from cguard._transport.pool import Pool
from cguard.errors import Unavailable

PROBE_PERIOD = 0.25
HUNG_PROBE = 30.0
"""Seconds after which a resolver or a credential provider that has not answered is asked again."""
_REFUSING_WRITES = {"READONLY", "MISCONF", "NOREPLICAS", "UNBLOCKED"}


class Health(enum.Enum):
    UP = "up"
    READ_ONLY = "refusing writes"
    DOWN = "down"


def health_shown_by(reply: object) -> Health:
    code = error_code(reply)
    return Health.DOWN if code in NOT_SERVING else Health.READ_ONLY if code in _REFUSING_WRITES else Health.UP


class Breaker:
    def __init__(
        self,
        name: str,
        dialer: Dialer,
        pool: Pool,
        context: Context,
        on_trouble: Callable[[], None],
        on_recovery: Callable[[], None],
    ) -> None:
        self.health = Health.UP
        self.closed = False
        self.probe_key = b"cguard"
        """Set to a key that the server has and that the ACL allows, once one is known."""
        self._name, self._dialer, self._pool = name, dialer, pool
        self._runtime, self._timeout, self._dialect = context.runtime, context.limits.timeout, context.dialect
        self._on_trouble, self._on_recovery = on_trouble, on_recovery
        self._lock = threading.Lock()
        self._diagnosed, self._alarm = self._runtime.event(), self._runtime.event()
        self._tripped_at = 0.0
        self._cause = ""

    def refusal(self) -> Unavailable:
        return Unavailable(f"{self._name} is {self.health.value}: {self._cause}")

    def admits(self, reads_only: bool) -> bool:
        return self.health is Health.UP or (reads_only and self.health is Health.READ_ONLY)

    def trip(self, health: Health, cause: Exception) -> None:
        """Once it is open, callers can only make it worse. The probe alone makes it better."""
        with self._lock:
            was = self.health
            if was is Health.UP or health is Health.DOWN:
                self.health, self._cause = health, str(cause) or type(cause).__name__
            if was is not Health.UP:
                return
            self._tripped_at, self._diagnosed = time.monotonic(), self._runtime.event()
        log.warning("Redis at %s is %s: %s", self._name, health.value, self._cause)
        self._pool.reset()
        if not self._runtime.spawn(self._probe_until_up, "breaker"):  # Callers have to be the probe.
            self.health = Health.UP

    async def serves_reads(self) -> bool:
        """A write pause looks like a frozen server at first. The probe can tell within a few round trips."""
        if self.health is Health.DOWN and not self._diagnosed.is_set():
            await self._diagnosed.wait(self._tripped_at + self._timeout / 6 - time.monotonic())
            self._diagnosed.set()
        return self.health is not Health.DOWN

    def probe_now(self) -> None:
        self._alarm.set()

    async def _probe_until_up(self) -> None:
        """In the background, so that no caller is ever the probe."""
        recovered = self._runtime.event()
        try:
            while not (self.closed or recovered.is_set()):
                done, self._alarm = self._runtime.event(), self._runtime.event()
                self._on_trouble()
                self._runtime.spawn_or_run(partial(self._probe, done, recovered), "probe")
                await done.wait(HUNG_PROBE)
                if not (self.closed or recovered.is_set()):
                    await self._alarm.wait(PROBE_PERIOD)
        finally:
            if not (self.closed or recovered.is_set()):  # Cancelled, so the next failure starts it again.
                recovered.set()
                self.health = Health.UP
                self._on_recovery()

    async def _probe(self, done: Event, recovered: Event) -> None:
        wire, health = None, Health.DOWN
        try:
            wire = await self._dialer.connect()
            health = await self._examine(wire, recovered)
        except Exception as error:
            self._cause = str(error) or type(error).__name__
            if is_misconfiguration(error):  # Callers should see that error, and not an outage.
                health = Health.UP
        finally:
            if health is Health.UP and not recovered.is_set():
                recovered.set()
                self._pool.reset()
                self.health = health
                self._on_recovery()
                log.warning("Redis at %s is back", self._name)
            elif not recovered.is_set():
                self.health = health
            if wire:
                self._pool.adopt(wire) if health is Health.UP else wire.close()
            self._diagnosed.set()
            done.set()

    async def _examine(self, wire: Wire, recovered: Event) -> Health:
        wire.send(self._dialect.idle_write(self.probe_key))
        reply = await wire.poll(self._timeout / 16)
        if reply is PENDING and not recovered.is_set():  # It has just answered the login.
            self.health = Health.READ_ONLY
            self._diagnosed.set()
            reply = await wire.poll(self._timeout)
        if isinstance(reply, Broken):
            raise reply
        return Health.READ_ONLY if reply is PENDING else health_shown_by(reply)
