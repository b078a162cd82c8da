"""Everything that a guard has for one process and one event loop."""

from typing import Any

from cguard._local import LocalCache
from cguard._outbox import Outbox, Pending
from cguard._policy import seconds_option
from cguard._reader import Reader
from cguard._router import Router
from cguard._runtime import Command, Runtime
from cguard._settings import Settings
from cguard._source import Source
from cguard._topology import Topology
from cguard._watchdog import Watchdog


class Engine:
    def __init__(
        self,
        source: Source,
        runtime: Runtime,
        settings: Settings,
        pending: Pending,
        peers: "dict[Any, Engine]",
    ) -> None:
        self._peers = peers
        self.runtime = runtime
        self.closed = False
        self.local = LocalCache(settings.local_bytes)
        # When a key changes servers, or a server comes back, invalidations may have been missed.
        self.router = Router(Topology(source, runtime, settings, self.local.clear), runtime, settings)
        self.watchdog = Watchdog(self.router, runtime)
        self.outbox = Outbox(pending, self.router, runtime, settings)
        self.reader = Reader(self.router, self.watchdog, self.outbox, self.local, runtime, settings)

    async def invalidate(
        self,
        key: bytes,
        soft: bool = False,
        hold: float | None = None,
        created: tuple[bytes, bytes] | None = None,
    ) -> None:
        """`created` is a filter and the new row's id, which must be in it before the absence goes."""
        commands: list[Command] = [(b"CGUARD.BF.ADD", *created)] if created else []
        commands.append(
            (b"CGUARD.INVALIDATE", key, *(b"SOFT",) * soft, *seconds_option("HOLD", "hold", hold))
        )
        try:
            await self.outbox.deliver(key, *commands)
        finally:
            for engine in {self, *self._peers.values()}:  # In an outage, other event loops hear no other way.
                engine.local.forget(key)
                engine.reader.direct.invalidate(key)

    async def close(self) -> None:
        self.closed = True
        await self.reader.refresher.close()
        await self.outbox.close()
        self.watchdog.close()
        await self.runtime.close()
        await self.router.topology.close()
        self.local.clear()
