"""Sends each command to its key's server, and follows a cluster's redirections."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, TryAgainError

from cguard._runtime import Command, Runtime
from cguard._runtime.threads import run
from cguard._runtime.wire import error_code, unpack
from cguard._transport.breaker import Health
from cguard._transport.contract import Context, Dialect, Limits, checked
from cguard._transport.node import Node
from cguard._transport.source import Source
from cguard._transport.topology import Topology
from cguard.errors import Unavailable

PIPELINE = 500
RETRY_PAUSE = 0.01
UP = Health.UP
"""Looking up a member of an enum is slow."""


class Router:
    def __init__(
        self,
        source: Source,
        runtime: Runtime,
        limits: Limits,
        dialect: Dialect,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when a key may have changed servers, or a server has come back."""
        self.context = Context(runtime, limits, dialect)
        self.topology = Topology(source, self.context, on_change)
        self.ready, self.primaries = self.topology.ready, self.topology.primaries
        self.node_for, self.every_primary = self.topology.node_for, self.topology.every_primary
        self._runtime, self._timeout, self._dialect = runtime, limits.timeout, dialect

    @property
    def is_cluster(self) -> bool:
        return self.topology.is_cluster

    def slot(self, key: bytes) -> int:
        return key_slot(key) if self.is_cluster else 0

    def together(self, key: bytes, other: bytes) -> bool:
        """Whether one command may name both."""
        return self.slot(key) == self.slot(other)

    async def call(self, command: Command, *, urgent: bool = False, wait: float | None = None) -> Any:
        """An urgent command does not queue behind others. One that waits may come back before its time."""
        return checked(await self._send(command, urgent, wait))

    async def _send(self, command: Command, urgent: bool, wait: float | None = None) -> Any:
        topology = self.topology
        try:
            if time.monotonic() > topology.refresh_at:
                await self.ready()
            node = topology.primary or self.node_for(self._dialect.key_of(command))
        except Unavailable as error:
            return error
        if wait is None:
            (reply,) = await node.run((command,), urgent=urgent)
        else:
            reply = await node.wait((command,), wait)
        return await self._follow(node, command, reply, wait) if isinstance(reply, Exception) else reply

    async def call_packed(self, key: bytes, packed: bytes) -> Any:
        """`call` under asyncio, for the one command that most calls send: a short write, already packed."""
        topology = self.topology
        if time.monotonic() > topology.refresh_at:
            await self.ready()
        node = topology.primary or self.node_for(key)
        if node.breaker.health is not UP:
            raise node.breaker.refusal()
        future = node.submit(packed, packed)
        try:
            reply = await future
        except asyncio.CancelledError:
            node.abandon(packed, future)
            raise
        return await self._recover(node, packed, reply) if isinstance(reply, Exception) else reply

    def call_packed_blocking(self, key: bytes, packed: bytes) -> Any:
        """The same with threads, with no coroutine on the way of a plain reply."""
        topology = self.topology
        if time.monotonic() > topology.refresh_at:
            run(self.ready())
        node = topology.primary or self.node_for(key)
        wire: Any = node.breaker.health is UP and node.pool.take()
        if not wire:
            return run(self.call(unpack(packed)))
        try:
            reply = wire.ask(packed)
        finally:
            node.pool.give_back(wire)
        return run(self._recover(node, packed, reply)) if isinstance(reply, Exception) else reply

    async def _recover(self, node: Node, packed: bytes, error: Exception) -> Any:
        command = unpack(packed)
        (reply,) = await node.settle([command], [error], urgent=False)
        return checked(await self._follow(node, command, reply))

    async def pipeline(self, commands: Sequence[Command], *, urgent: bool = False) -> list[Any]:
        """One round trip, to all servers at once. A command that fails has its exception as its reply."""
        if len(commands) == 1:
            return [await self._send(commands[0], urgent)]
        replies: list[Any] = [None] * len(commands)
        by_node: defaultdict[Node, list[int]] = defaultdict(list)
        try:
            await self.ready()
        except Unavailable as error:
            return [error] * len(commands)
        for index, command in enumerate(commands):
            try:
                by_node[self.node_for(self._dialect.key_of(command))].append(index)
            except Unavailable as error:
                replies[index] = error

        async def send(node: Node, all_indexes: list[int]) -> None:
            for start in range(0, len(all_indexes), PIPELINE):
                indexes = all_indexes[start : start + PIPELINE]
                part = await node.run([commands[index] for index in indexes], urgent=urgent)
                for index, reply in zip(indexes, part, strict=True):
                    failed = isinstance(reply, Exception)
                    replies[index] = await self._follow(node, commands[index], reply) if failed else reply

        try:
            await self._runtime.together([partial(send, *share) for share in by_node.items()])
        except asyncio.CancelledError:  # Some servers have answered already.
            for node, indexes in by_node.items():
                for index in indexes:
                    if isinstance(replies[index], list):
                        node.on_unwanted(commands[index], replies[index])
            raise
        return replies

    async def _follow(self, node: Node, command: Command, reply: Any, wait: float | None = None) -> Any:
        """The reply after any redirections. Resending is safe: each says that the command was not run."""
        started = None
        while isinstance(reply, (AskError, TryAgainError)):
            if isinstance(reply, TryAgainError) and self._dialect.is_divisible(command):
                return reply
            if started is None:
                started = time.monotonic()
            elif time.monotonic() > started + self._timeout + (wait or 0):
                return Unavailable(f"the key's slot is moving: {error_code(reply)} {reply}")
            else:
                await self._runtime.sleep(RETRY_PAUSE)
            commands = [command]
            if isinstance(reply, AskError):
                moved = isinstance(reply, MovedError)
                node = self.topology.redirected(
                    node, reply.host, reply.port, reply.slot_id if moved else None
                )
                commands = [command] if moved else [(b"ASKING",), command]
            else:
                with contextlib.suppress(Unavailable):
                    node = self.node_for(self._dialect.key_of(command))
            if wait is None:  # Urgent commands are never split, so ASKING stays with its command.
                reply = (await node.run(commands, urgent=True))[-1]
            else:  # It has used an unknown part of its time, so its caller starts it again.
                reply = await node.wait(commands, min(wait, 1))
        if error_code(reply) == "CLUSTERDOWN":
            self.topology.refresh_soon()
            return Unavailable(f"the cluster is down: {reply}")
        return reply

    async def on_each_primary(self, command: Command) -> dict[str, Any]:
        """Each reply, by its server's name. All are tried before a failure is raised."""
        await self.ready()
        nodes = self.primaries() if self._dialect.is_read(command) else await self.every_primary()
        replies: dict[str, Any] = dict.fromkeys(node.name for node in nodes)

        async def send(node: Node) -> None:
            (replies[node.name],) = await node.run([command])

        await self._runtime.together([partial(send, node) for node in nodes])
        return {name: checked(reply) for name, reply in replies.items()}

    async def is_up(self, key: bytes) -> bool:
        return await self.serves_reads(key) and self.node_for(key).breaker.health is UP

    async def serves_reads(self, key: bytes) -> bool:
        try:
            await self.ready()
            return await self.node_for(key).breaker.serves_reads()
        except Unavailable:
            return False

    def probe_now(self) -> None:
        for node in self.primaries():
            node.breaker.probe_now()

    async def wait_until_up(self, key: bytes, seconds: float) -> bool:
        """Has the key's server probed at once, and returns as soon as it takes writes."""
        deadline = time.monotonic() + seconds
        self.probe_now()
        while not (is_up := await self.is_up(key)) and time.monotonic() < deadline:
            await self._runtime.sleep(RETRY_PAUSE)
        return is_up

    async def close(self) -> None:
        self.topology.close()
        await self._runtime.close()
        await self._runtime.sleep(0)  # asyncio closes a socket in its next turn.
