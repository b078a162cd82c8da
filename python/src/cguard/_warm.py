"""Loads a list of keys before callers ask for them."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from cguard._api.keys import printable
from cguard._policy import SHED, Read
from cguard._reader import REFUSALS, Reader
from cguard._settings import check_count


@dataclass
class Warmed:
    ready: int = 0
    """Keys that are now cached, as a value or an absence, or that the filter rules out."""
    failed: dict[str, Exception] = field(default_factory=dict)


async def warm(reader: Reader, reads: Iterable[Read], concurrency: int) -> Warmed:
    result, lock = Warmed(), threading.Lock()
    slots = reader.runtime.slots(check_count("concurrency", concurrency))

    async def warm_one(read: Read) -> None:
        try:
            # A budget sets the pace rather than making keys fail.
            while (reply := await reader.resolve(read, may_degrade=False)).verdict == SHED:
                await reader.runtime.sleep(reply.ms / 1000)
            if refusal := REFUSALS.get(reply.verdict):
                raise refusal(printable(read.key), reply.ms / 1000)
            with lock:
                result.ready += 1
        except Exception as error:
            result.failed[printable(read.key)] = error
        finally:
            slots.release()

    for read in reads:
        await slots.acquire()
        reader.runtime.spawn(partial(warm_one, read._replace(policy=read.policy.in_foreground)), "warm")
    for _ in range(concurrency):
        await slots.acquire()
    return result
