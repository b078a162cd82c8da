"""Finds loaders that wait for each other's keys, in any processes.

A loader that has waited for a while leaves a note in Redis under each key that it is loading. The note names
the key that it waits for. If the notes lead back to one of its own keys, none of those waits would end.
"""

from cguard import _protocol as protocol
from cguard._transport import Router

FIRST_CHECK_SECONDS = 0.5


def next_check_in(waited: float) -> float:
    """A check costs a waiter its place in the queue, so each comes twice as late as the last."""
    return max(FIRST_CHECK_SECONDS, waited)


async def closes_cycle(
    router: Router, prefix: bytes, loading: frozenset[bytes], key: bytes, wait: float
) -> bool:
    """The notes outlast the `wait` that follows by a second."""
    notes, seen, ms = prefix + b"cguard:waits:", set(loading), round(1000 * (wait + 1))
    await router.pipeline([(b"SET", notes + own, key, b"PX", ms) for own in loading])
    while key not in seen:
        seen.add(key)
        (note,) = await router.pipeline([protocol.peek(notes + key, takes_stale=False)])
        if isinstance(note, Exception) or not (key := protocol.reply_of(note).data or b""):
            return False
    return key in loading
