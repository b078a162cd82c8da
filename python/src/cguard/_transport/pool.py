"""One server's open connections.

New ones are opened in the background, and a caller takes whichever is ready first: a new one, or one that
is given back. So a slow resolver, a slow login or a server at `maxclients` holds nobody while any works.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cguard._runtime import Event, Wire
from cguard._runtime.wire import TICKS, Silent
from cguard._transport.contract import Context
from cguard._transport.dialer import Dialer

DIALS = 4
"""Connections being opened at once. A burst of TLS handshakes would stall the server and an event loop."""
REDIAL_PAUSE = 1.0
"""Seconds for which the open connections have to do, after a new one was refused."""
TRIM_PERIOD = 10.0


async def patiently(event: Event, is_moving: Callable[[], bool], timeout: float) -> bool:
    """Wait for the event, until nothing has moved for `timeout`."""
    silent_ticks = 0
    while silent_ticks < TICKS:
        if await event.wait(timeout / TICKS):
            return True
        silent_ticks = 0 if is_moving() else silent_ticks + 1
    return False


@dataclass(eq=False)
class Turn:
    """A caller's place in the queue for a connection."""

    served: Event
    urgent: bool
    outcome: Wire | Exception | None = None


class Pool:
    def __init__(self, dialer: Dialer, context: Context) -> None:
        self.generation = 0
        """Counts the resets."""
        self._dialer, self._runtime, self._limits = dialer, context.runtime, context.limits
        self._open: dict[int, weakref.ref[Wire]] = {}
        """By id, the connections that are idle or lent. One that an interrupt has lost frees its place."""
        self._idle: list[Wire] = []
        self._queue: deque[Turn] = deque()
        self._dials: set[Event] = set()
        self._refused_at = -REDIAL_PAUSE
        self._lock = threading.RLock()
        self._closed = self._runtime.event()
        self._trimming = False

    def take(self) -> Wire | None:
        """An idle connection, if there is one."""
        while self._idle:
            try:
                wire = self._idle.pop()
            except IndexError:  # Another thread took it.
                break
            if wire.is_usable():
                return wire
            self.discard(wire)
        return None

    async def borrow(self, check: Callable[[], None], urgent: bool) -> Wire:
        """Raises what `check` raises meanwhile, or why there is no connection."""
        turn, steps = Turn(self._runtime.event(), urgent), self._dialer.steps

        def is_moving() -> bool:
            nonlocal steps
            check()
            self._serve()
            before, steps = steps, self._dialer.steps
            return steps != before or self._is_lending()  # A lent one comes back, or opens the breaker.

        try:
            with self._lock:
                self._queue.appendleft(turn) if urgent else self._queue.append(turn)
            self._serve()
            if not await patiently(turn.served, is_moving, self._limits.timeout):
                raise Silent(f"no connection within {self._limits.timeout:g} s")
        except BaseException:
            with self._lock:
                if turn.outcome is None:
                    self._queue.remove(turn)
                elif not isinstance(turn.outcome, Exception):
                    self.give_back(turn.outcome)
            raise
        if isinstance(turn.outcome, Exception):
            raise turn.outcome.with_traceback(None)
        assert turn.outcome
        return turn.outcome

    def give_back(self, wire: Wire) -> None:
        if id(wire) not in self._open:
            return wire.close()
        self._idle.append(wire)
        if self._queue or self._closed.is_set():
            self._serve()

    def discard(self, wire: Wire) -> None:
        self._open.pop(id(wire), None)
        wire.close()

    def is_short(self) -> bool:
        """Whether someone needs a connection that only its return can give."""
        return bool(self._queue) and not self._dials

    async def detach(self, seconds: float) -> Wire | None:
        """A connection to keep for long, if one can be spared in this time. The last is never given away."""
        if not (wire := self._spare()):
            with self._lock:
                dial = self._dial_soon() if self._may_dial(urgent=True) else None
            if dial and await dial.wait(seconds):
                wire = self._spare()
        return wire

    def _spare(self) -> Wire | None:
        with self._lock:
            if wire := self.take():
                if len(self._open) > 1:
                    self._open.pop(id(wire), None)
                    return wire
                self.give_back(wire)
        return None

    def adopt(self, wire: Wire) -> None:
        """Take in a connection that is new or was detached."""
        with self._lock:
            self._open[id(wire)] = weakref.ref(wire, partial(self._open.pop, id(wire)))
            self.give_back(wire)
            if len(self._open) > self._limits.connections + 1 and not self._trimming:
                self._trimming = self._runtime.spawn(self._trim, "pool")

    async def _trim(self) -> None:
        """Closes what a burst of waits has left, late enough that the next burst can use it."""
        await self._closed.wait(TRIM_PERIOD)
        with self._lock:
            self._trimming = False
            while len(self._open) > self._limits.connections and (wire := self.take()):
                self.discard(wire)

    def _is_lending(self) -> bool:
        return len(self._open) > len(self._idle)

    def _may_dial(self, urgent: bool) -> bool:
        if len(self._open) + len(self._dials) >= self._limits.connections + urgent:
            return False
        just_refused = time.monotonic() < self._refused_at + REDIAL_PAUSE
        return len(self._dials) < DIALS and not (just_refused and (self._open or self._dials))

    def _serve(self) -> None:
        with self._lock:
            while self._queue and (wire := self.take()):
                self._end_turn(wire)
            while len(self._dials) < len(self._queue) and self._may_dial(self._queue[0].urgent):
                self._dial_soon()
            while self._closed.is_set() and (wire := self.take()):
                self.discard(wire)

    def _end_turn(self, outcome: Wire | Exception) -> None:
        turn = self._queue.popleft()
        turn.outcome = outcome
        turn.served.set()

    def _dial_soon(self) -> Event:
        self._dials.add(done := self._runtime.event())
        self._runtime.spawn_or_run(partial(self._dial, done), "connect")
        return done

    async def _dial(self, done: Event) -> None:
        try:
            wire = await self._dialer.connect()
            with self._lock:
                self._dials.discard(done)
                self.adopt(wire)
        except Exception as error:
            with self._lock:
                self._refused_at = time.monotonic()
                self._dials.discard(done)
                # Another attempt may yet succeed: a server with one place left refuses all but one.
                hopeless = isinstance(error, (Silent, TimeoutError)) or not self._dials
                while self._queue and hopeless and not self._open:
                    self._end_turn(error)
        finally:
            self._dials.discard(done)  # It may have been cancelled.
            done.set()

    def reset(self) -> None:
        """Start afresh, as the address may now lead elsewhere. A lent connection ends on its return."""
        with self._lock:
            self.generation += 1
            self._open.clear()
            self._dials.clear()
            while wire := self.take():
                wire.close()

    def close(self) -> None:
        """Calls that are under way can finish."""
        self._closed.set()
        self._serve()
