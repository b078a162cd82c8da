"""Reads through the local cache."""

from collections.abc import Sequence

from cguard import _protocol as protocol
from cguard._cache.asker import RawReplies
from cguard._cache.engine import Engine
from cguard._cache.local import Ticket
from cguard._cache.policy import Isolation
from cguard._cache.read import Read
from cguard._protocol import HIT, NEGATIVE, Reply


async def ask_locally(engine: Engine, read: Read, keys: Sequence[bytes]) -> RawReplies:
    """Serves what the local cache has, and returns the server's replies for the rest. It keeps the fresh."""
    if read.isolation() is Isolation.PRIVATE:
        return await engine.asker.ask(read, keys)
    local, unknown = engine.local, []
    tickets: list[Ticket] = []
    try:
        for key in keys:
            if copy := local.find(key, read.policy.local, read.serializer):
                read.values[read.names.pop(key)] = copy()
                continue
            unknown.append(key)
            if await engine.tracker.watch(key):
                tickets.append(local.reserve(key))
                if not engine.tracker.covers(key):
                    local.release([tickets.pop()])
        replies = await engine.asker.ask(read, unknown) if unknown else {}
        found = {ticket: Reply(*replies[ticket.key]) for ticket in tickets}
        fresh = [t for t, reply in found.items() if reply.verdict in (HIT, NEGATIVE) and not reply.token]
        for ticket, tags in (await _tags_of(engine, fresh)).items():
            # Half of what is left, so that the server sees a read in time to refresh ahead.
            seconds = read.policy.local if found[ticket].ms < 0 else found[ticket].ms / 2000
            local.store(ticket, read, found[ticket].data, seconds, tags)
        return replies
    finally:
        local.release(tickets)


async def _tags_of(engine: Engine, tickets: list[Ticket]) -> dict[Ticket, list[bytes]]:
    """For the entries that are still fresh. Whoever stored them may have given tags of its own."""
    if not engine.local.needs_tags:
        return {ticket: [] for ticket in tickets}
    replies = await engine.router.pipeline([protocol.inspect(ticket.key) for ticket in tickets])
    seen = {t: protocol.inspection(r) for t, r in zip(tickets, replies, strict=True) if isinstance(r, list)}
    return {
        ticket: fields.get("tags", [])
        for ticket, fields in seen.items()
        if fields.get("state", fields["kind"]) in ("fresh", "absent", "string")
    }
