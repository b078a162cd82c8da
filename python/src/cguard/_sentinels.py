"""Asks the sentinels which server is the primary."""

import redis

from cguard._breaker import WRONG_CREDENTIALS, Health
from cguard._node import Node
from cguard._runtime import Runtime
from cguard._settings import Settings
from cguard._source import Address, Service
from cguard.errors import Unavailable


class Sentinels:
    def __init__(self, service: Service, runtime: Runtime, settings: Settings) -> None:
        self._service = service
        self._nodes = [
            Node(f"{host}:{port}", endpoint, runtime, settings, lambda: None, lambda: None)
            for (host, port), endpoint in service.sentinels.items()
        ]

    async def find_primary(self) -> Address:
        """If none can tell, a mistake in the configuration is raised in preference to an outage."""
        problem: Exception = Unavailable("there are no sentinels to ask")
        for node in sorted(self._nodes, key=lambda node: node.breaker.health is not Health.UP):
            try:
                return await self._ask(node)
            except (Unavailable, redis.ResponseError, *WRONG_CREDENTIALS) as error:
                if isinstance(problem, Unavailable):
                    problem = error
        raise problem

    async def _ask(self, node: Node) -> Address:
        service = self._service
        for fields in await node.ask((b"SENTINEL", b"MASTERS")):
            state = dict(zip(fields[::2], fields[1::2], strict=True))
            if state[b"name"] != service.name:
                continue
            if b"_down" in state[b"flags"] or int(state[b"num-other-sentinels"]) < service.least_others:
                raise Unavailable(f"the sentinel at {node.name} cannot vouch for a primary")
            return service.forced_host or state[b"ip"].decode(), int(state[b"port"])
        raise redis.ResponseError(f"the sentinel at {node.name} watches no service named {service.name!r}")

    async def close(self) -> None:
        for node in self._nodes:
            await node.close()
