"""Loads a list of keys before callers ask for them."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from cguard._cache.engine import Engine
from cguard._cache.flow import Flow
from cguard._cache.read import Read
from cguard._cache.settings import check_count, printable
from cguard.errors import Shed


@dataclass
class Warmed:
    ready: int = 0
    """Keys that are now cached, as a value or an absence, or that the filter rules out."""
    failed: dict[str, Exception] = field(default_factory=dict)


async def warm(engine: Engine, reads: Iterator[Read], concurrency: int) -> Warmed:
    """The caller hands each read to one of `concurrency` workers, so `reads` is iterated in its thread."""
    result, lock = Warmed(), threading.Lock()
    free, waiting = engine.runtime.slots(check_count("concurrency", concurrency)), engine.runtime.slots(0)
    queue: list[Read] = []

    async def feed() -> None:
        try:
            for read in reads:
                await free.acquire()
                queue.append(read)
                waiting.release()
        finally:
            for _ in range(concurrency):
                waiting.release()

    async def work() -> None:
        while await waiting.acquire():
            with lock:
                if not queue:
                    return
                read = queue.pop(0)
            try:
                await _fill(engine, read)
                with lock:
                    result.ready += 1
            except Exception as error:
                result.failed[printable(*read.values)] = error
            finally:
                free.release()

    await engine.runtime.together([feed, *[work] * concurrency], must_overlap=True)
    return result


async def _fill(engine: Engine, read: Read) -> None:
    read.in_background = True
    while True:
        try:
            await Flow(engine, read).run()
            return
        except Shed as shed:  # A budget sets the pace rather than making keys fail.
            if read.policy.budget is None or shed.key != printable(*read.values):
                raise
            await engine.runtime.sleep(shed.retry_after)
