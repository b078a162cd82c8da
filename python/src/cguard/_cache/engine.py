"""Everything that a guard has for one process and one event loop."""

from typing import cast

from cguard import _protocol as protocol
from cguard._cache.asker import Asker
from cguard._cache.loader import Loader
from cguard._cache.local import LocalCache
from cguard._cache.nowhere import Nowhere
from cguard._cache.outbox import Outbox, Pending
from cguard._cache.refresher import Refresher
from cguard._cache.settings import Settings
from cguard._cache.turns import Turns
from cguard._cache.unleased import UnleasedLoads
from cguard._cache.waits import Waits
from cguard._cache.watchdog import Watchdog
from cguard._runtime import Runtime
from cguard._transport import Router, Source, Tracker


class Engine:
    def __init__(self, source: Source | None, runtime: Runtime, settings: Settings, pending: Pending) -> None:
        self.runtime = runtime
        self.closed = False
        self.has_servers = source is not None
        self.local = LocalCache(settings.local_bytes)
        # When a key changes servers, or a server comes back, invalidations may have been missed.
        router = Router(source, runtime, settings, protocol, self.local.clear) if source else Nowhere(runtime)
        self.router = router = cast(Router, router)
        if source:
            self.tracker = Tracker(router, self.local.forget, self.local.clear, always=(protocol.SIGNALS,))
        self.watchdog = Watchdog(router, runtime)
        self.outbox = Outbox(pending, router, runtime, settings)
        self.asker = Asker(router, self.outbox, self.watchdog)
        self.waits = Waits(self.asker, runtime)
        turns = Turns(self.watchdog, runtime, settings)
        self.loader = Loader(self.watchdog, turns, runtime)
        self.unleased = UnleasedLoads(router, self.asker, self.loader, turns, self.local, runtime)
        self.refresher = Refresher(self.asker, self.loader, self.watchdog, runtime, settings)

    async def close(self) -> None:
        self.closed = True
        await self.refresher.close()
        await self.outbox.close()
        self.watchdog.close()
        await self.router.close()
        self.local.clear()
        self.loader.failures.clear()
