"""Stands in for the router of a passthrough guard: there is no server, and every command succeeds."""

from collections.abc import Sequence
from typing import Any

from cguard import _protocol as protocol
from cguard._runtime import Command, Runtime
from cguard._transport import Node, checked


class Nowhere:
    def __init__(self, runtime: Runtime) -> None:
        self.close = runtime.close

    async def ready(self) -> None:
        pass

    def primaries(self) -> list[Node]:
        return []

    async def call(self, command: Command, **_: object) -> Any:
        return checked(protocol.pretend(command))

    async def pipeline(self, commands: Sequence[Command], **_: object) -> list[Any]:
        return [protocol.pretend(command) for command in commands]

    async def on_each_primary(self, command: Command) -> dict[str, Any]:
        return {}
