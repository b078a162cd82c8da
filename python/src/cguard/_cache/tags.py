"""Invalidations of tags. Entries with a tag may be on any server, so each primary must hear of it."""

import contextlib
from dataclasses import dataclass, field
from functools import partial

from cguard._cache.settings import log
from cguard._runtime import Command, Runtime
from cguard._transport import Node, Router
from cguard.errors import Unavailable

TagWork = dict[Command, set[str]]
"""Each command, and the servers that have had it."""


@dataclass
class PendingTags:
    work: TagWork = field(default_factory=dict)
    current: set[str] = field(default_factory=set)
    """Servers that have had all the work. A new set replaces it after each addition."""


class Broadcaster:
    def __init__(self, pending: PendingTags, router: Router, runtime: Runtime) -> None:
        self._pending, self._router, self._runtime = pending, router, runtime

    async def send(self, work: TagWork) -> list[Exception]:
        """To every primary that has not had it. Returns the errors.

        Entries may have moved to a node that has just joined. So each server is asked for the primaries
        that it knows once it has had the commands, until there is no new one.
        """
        errors: list[Exception] = []
        found: list[Node] = []
        tried: set[str] = set()

        async def visit(node: Node) -> None:
            try:
                try:
                    errors.extend(await _tell(node, work))
                except Unavailable:  # After a failover, other nodes list the old primary for some seconds.
                    if not (self._router.is_cluster and await node.is_replica()):
                        raise
                found.extend(await self._router.every_primary(asking=node))
            except Unavailable as error:
                errors.append(error)

        try:
            await self._router.ready()
        except Unavailable as error:
            return [error]
        found += self._router.primaries()
        while nodes := {node.name: node for node in found if node.name not in tried}:
            tried |= nodes.keys()
            await self._runtime.together([partial(visit, node) for node in nodes.values()])
        return errors

    def queue(self, work: TagWork, room: int) -> bool:
        """False if some did not fit."""
        queued = self._pending.work
        for command, told in work.items():
            if command in queued or len(queued) < room:
                queued[command] = told
        self._pending.current = set()
        return work.keys() <= queued.keys()

    async def drain(self) -> None:
        work = self._pending.work.copy()
        if work and not any(isinstance(error, Unavailable) for error in _logged(await self.send(work))):
            for command, told in work.items():
                if self._pending.work.get(command) is told:
                    self._pending.work.pop(command, None)

    def is_current(self, key: bytes) -> bool:
        """Whether the key's server has had every queued invalidation. Any of them may concern the key."""
        with contextlib.suppress(Unavailable):
            return not self._pending.work or self._router.node_for(key).name in self._pending.current
        return False

    async def replay(self, key: bytes) -> bool:
        """`is_current`, after bringing the key's server up to date if it can be reached."""
        if not self.is_current(key) and await self._router.is_up(key):
            with contextlib.suppress(Unavailable):
                node, current = self._router.node_for(key), self._pending.current
                _logged(await _tell(node, self._pending.work.copy()))
                current.add(node.name)
        return self.is_current(key)


async def _tell(node: Node, work: TagWork) -> list[Exception]:
    """Raises Unavailable, and returns the server's refusals, which a repeat would not mend."""
    commands = [command for command, told in work.items() if node.name not in told]
    replies = await node.run(commands) if commands else []
    for command, reply in zip(commands, replies, strict=True):
        if isinstance(reply, Unavailable):
            raise reply
        work[command].add(node.name)
    return [reply for reply in replies if isinstance(reply, Exception)]


def _logged(errors: list[Exception]) -> list[Exception]:
    for error in errors:
        if not isinstance(error, Unavailable):
            log.error("the server refused the invalidation of a tag: %s", error)
    return errors
