"""Sends each command to its key's server, and follows a cluster's redirections."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from cguard._breaker import Health, key_of
from cguard._node import Node
from cguard._runtime import Command, Runtime
from cguard._settings import Settings
from cguard._topology import Topology
from cguard.errors import Unavailable

PIPELINE = 500
RETRY_PAUSE = 0.01


class Router:
    def __init__(self, topology: Topology, runtime: Runtime, settings: Settings) -> None:
        self.topology = topology
        self._runtime, self._settings = runtime, settings

    async def call(self, command: Command, *, urgent: bool = False, wait: float | None = None) -> Any:
        """With `wait`, it may come back before that many seconds are over."""
        await self.topology.ready()
        node = self.topology.node_for(key_of(command))
        if wait is None:
            (reply,) = await node.run((command,), urgent=urgent)
        else:
            reply = await node.wait((command,), wait)
        return await self._follow(node, command, reply, wait) if isinstance(reply, Exception) else reply

    async def pipeline(self, commands: Sequence[Command], *, urgent: bool = False) -> list[Any]:
        """One round trip, to all servers at once. A command that fails has its exception as its reply."""
        replies: list[Any] = [None] * len(commands)
        by_node: defaultdict[Node, list[int]] = defaultdict(list)
        for index, command in enumerate(commands):
            try:
                await self.topology.ready()
                by_node[self.topology.node_for(key_of(command))].append(index)
            except Unavailable as error:
                replies[index] = error

        async def send(node: Node, all_indexes: list[int]) -> None:
            for start in range(0, len(all_indexes), PIPELINE):
                indexes = all_indexes[start : start + PIPELINE]
                part = await self._pipeline_to(node, [commands[index] for index in indexes], urgent)
                for index, reply in zip(indexes, part, strict=True):
                    replies[index] = reply

        jobs = [partial(send, *share) for share in by_node.items()]
        if len(jobs) > 1:  # Or each silent server would cost a timeout of its own.
            await self._runtime.together(jobs)
        elif jobs:
            await jobs[0]()
        return replies

    async def _pipeline_to(self, node: Node, commands: list[Command], urgent: bool) -> list[Any]:
        try:
            replies = await node.run(commands, urgent=urgent)
        except Unavailable as error:
            return [error] * len(commands)
        for index, reply in enumerate(replies):
            if isinstance(reply, Exception):
                try:
                    replies[index] = await self._follow(node, commands[index], reply)
                except (Unavailable, redis.ResponseError) as error:
                    replies[index] = error
        return replies

    async def _follow(self, node: Node, command: Command, reply: Any, wait: float | None = None) -> Any:
        """Resending is safe here: each of these errors says that the command was not run."""
        started, redirected = time.monotonic(), False
        while isinstance(reply, Exception):
            if isinstance(reply, ClusterDownError):
                self.topology.refresh_soon()
                raise Unavailable(f"the cluster is down: {reply}") from reply
            if not isinstance(reply, (AskError, TryAgainError)):
                raise reply
            if isinstance(reply, TryAgainError) and command[0] == b"CGUARD.MGET":
                raise reply  # Its keys are on two nodes: the caller asks for them one by one.
            if redirected:
                await self._runtime.sleep(RETRY_PAUSE)
            elapsed, redirected = time.monotonic() - started, True
            if elapsed > self._settings.timeout + (wait or 0):
                raise Unavailable(f"the key's slot is moving: {reply!r}") from reply
            commands = [command]
            if isinstance(reply, TryAgainError):
                node = self.topology.node_for(key_of(command))
            else:
                node = self.topology.redirected(node, reply.host, reply.port)
                if isinstance(reply, MovedError):
                    self.topology.moved(reply.slot_id, node)
                else:
                    commands.insert(0, (b"ASKING",))
            # A redirected wait has used an unknown part of its time, so its caller starts it again.
            reply = (
                (await node.run(commands))[-1] if wait is None else await node.wait(commands, min(wait, 1))
            )
        return reply

    async def on_each_primary(self, command: Command) -> dict[str, Any]:
        await self.topology.ready()
        replies = {node.name: (await node.run([command]))[0] for node in self.topology.primaries()}
        return {name: checked(reply) for name, reply in replies.items()}

    async def is_up(self, key: bytes) -> bool:
        return await self.serves_reads(key) and self.topology.node_for(key).breaker.health is Health.UP

    async def serves_reads(self, key: bytes) -> bool:
        try:
            await self.topology.ready()
            return await self.topology.node_for(key).breaker.serves_reads()
        except Unavailable:
            return False


def checked(reply: Any) -> Any:
    """A reply from a pipeline, or its exception raised."""
    if isinstance(reply, Exception):
        raise reply
    return reply
