"""One scenario through one cache: a service that reads and writes rows, and judges what it is told."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness import wait_until
from scenarios.caches import Cache, Plain
from scenarios.catalog import INSTANCES, Request, Scenario, page_of
from scenarios.origin import Origin, OriginError, Row
from scenarios.runtimes import Runtime
from scenarios.troubles import Site

REHEARSED_READS = 24
STRIKE_AT, MEND_AT = 0.5, 0.8


@dataclass
class Outcome:
    loads: int = 0
    wrong: list[str] = field(default_factory=list)
    read_errors: list[Exception] = field(default_factory=list)
    write_errors: list[Exception] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    """Of each read, failed or not, in seconds from when it was due."""

    @property
    def errors(self) -> int:
        return len(self.read_errors) + len(self.write_errors)


def play(scenario: Scenario, kind: type[Cache], runtime: Runtime, seed: int, seconds: float) -> Outcome:
    with scenario.trouble() as site:
        caches = [kind(runtime, site.url, scenario.ttl) for _ in range(INSTANCES)]
        service = _Service(scenario, caches, runtime, Origin(scenario.failing, seed))
        runtime.run(partial(service.serve, site, list(scenario.requests(seed, seconds))))
    return service.outcome


class _Service:
    def __init__(self, scenario: Scenario, caches: list[Cache], runtime: Runtime, origin: Origin) -> None:
        self.outcome = Outcome()
        self._scenario, self._caches, self._runtime, self._origin = scenario, caches, runtime, origin
        self._ended: set[float] = set()
        """The requests that have had their answer, by their time."""
        self._writes_wait_from = STRIKE_AT

    async def serve(self, site: Site, requests: list[Request]) -> None:
        try:
            await self._runtime.follow((0, partial(self._rehearse, n)) for n in range(REHEARSED_READS))
            self._began = time.monotonic()
            with ThreadPoolExecutor() as beside:
                trouble = beside.submit(self._make_trouble, site, [r.at for r in requests if r.is_write])
                await self._runtime.follow(
                    (self._began + r.at, partial(self._write if r.is_write else self._read, r))
                    for r in requests
                )
                trouble.result()
        finally:
            for cache in self._caches:
                await cache.close()
        self.outcome.loads = self._origin.loads

    async def _rehearse(self, number: int) -> None:
        """Off the clock, to open the connections that a running service would have."""
        await self._caches[number % INSTANCES].get(f"rehearsal:{number}", partial(self._runtime.sleep, 0.01))

    def _make_trouble(self, site: Site, writes: list[float]) -> None:
        """Keeps in step with the writes, so that the same ones meet the trouble on a busy machine."""

        def reach(at: float, after_writes: bool) -> None:
            time.sleep(max(0, self._began + at - time.monotonic()))
            if after_writes:
                wait_until(lambda: all(due in self._ended for due in writes if due < at), timeout=60)

        try:
            reach(STRIKE_AT, after_writes=True)
            site.strike()
            self._writes_wait_from = MEND_AT
            # A plain write has one try. A guard's may go on trying until the trouble is over.
            reach(MEND_AT, after_writes=site.refuses and isinstance(self._caches[0], Plain))
            site.mend()
        finally:
            self._writes_wait_from = math.inf

    async def _write(self, request: Request) -> None:
        while request.at >= self._writes_wait_from:
            await self._runtime.sleep(0.005)
        (id_,), cache = request.ids, self._caches[request.instance]
        version = self._origin.write(id_)
        try:
            await cache.invalidate(f"row:{id_}")
            if self._scenario.reads == "page":
                await cache.invalidate(f"page:{page_of(id_)}")
            self._origin.note_invalidated(id_, version)
        except Exception as error:
            self.outcome.write_errors.append(error)
        self._ended.add(request.at)

    async def _read(self, request: Request) -> None:
        oldest = [self._origin.oldest_allowed(id_) for id_ in request.ids]
        try:
            rows = await self._rows(request)
        except Exception as error:
            self.outcome.read_errors.append(error)
        else:
            self.outcome.wrong += [
                f"at {request.at:.3f} s, row {id_} was {row}, after the invalidation for version {version}"
                for id_, row, version in zip(request.ids, rows, oldest, strict=True)
                if not self._origin.is_right(id_, row, version)
            ]
        self._ended.add(request.at)
        self.outcome.latencies.append(time.monotonic() - self._began - request.at)

    async def _rows(self, request: Request) -> Any:
        cache = self._caches[request.instance]
        id_of = {f"row:{id_}": id_ for id_ in request.ids}

        async def load_missing(keys: list[str]) -> dict[str, Row]:
            return dict(zip(keys, await self._query(request, [id_of[key] for key in keys]), strict=True))

        async def load_row(key: str) -> Row:
            return (await load_missing([key]))[key]

        async def read_each() -> list[Row]:
            return [await cache.get(key, partial(load_row, key)) for key in id_of]

        if self._scenario.reads == "batch":
            found = await cache.get_many(list(id_of), load_missing)
            return [found[key] for key in id_of]
        if self._scenario.reads == "page":
            return await cache.get(f"page:{page_of(request.ids[0])}", read_each)
        return await read_each()

    async def _query(self, request: Request, ids: list[int]) -> list[Row]:
        """Reads the rows first and takes its time after, so that writes can overtake it."""
        rows = self._origin.query(ids)
        if self._scenario.origin_returns and STRIKE_AT <= time.monotonic() - self._began < MEND_AT:
            rows = OriginError(ids)
        await self._runtime.sleep(self._scenario.load_seconds)
        if request.at in self._ended:  # Its database session would be closed, or someone else's.
            self.outcome.wrong.append(f"the request of {request.at:.3f} s ran a query after it had ended")
        if isinstance(rows, OriginError):
            raise rows
        return rows
