"""Asks the sentinels which server is the primary."""

import copy
from types import SimpleNamespace
from typing import Any

import redis

from cguard._transport.breaker import Health
from cguard._transport.contract import Context, fields
from cguard._transport.dialer import is_misconfiguration
from cguard._transport.node import Node
from cguard._transport.source import Address, Service
from cguard.errors import Unavailable


class Sentinels:
    def __init__(self, service: Service, context: Context) -> None:
        self.nodes = [Node(source, source.seeds[0], context) for source in service.sentinels]
        self._service, self._runtime = service, context.runtime

    async def find_primary(self) -> Address:
        """If none can tell, a misconfiguration is raised in preference to an outage."""
        problem: Exception = Unavailable("there are no sentinels to ask")
        for node in sorted(self.nodes, key=lambda node: node.breaker.health is not Health.UP):
            try:
                return await self._judge(await self._ask(node))
            except (Unavailable, redis.RedisError) as error:
                if not is_misconfiguration(problem):
                    problem = error
        raise problem

    async def _ask(self, node: Node) -> dict[str, Any]:
        """What the sentinel knows of the service, in the shape that redis-py gives it."""
        name = self._service.name
        for master in await node.ask((b"SENTINEL", b"MASTERS")):
            state: dict[str, Any] = {key.decode(): value.decode() for key, value in fields(master).items()}
            if state["name"] == name:
                break
        else:
            raise redis.ResponseError(f"the sentinel at {node.name} watches no service named {name!r}")
        flags = state["flags"].split(",")
        if "failover_in_progress" in flags:  # The list names the old primary until all replicas have moved.
            host, port = await node.ask((b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name))
            if (host.decode(), port.decode()) != (state["ip"], state["port"]):
                state["ip"], state["port"], flags = host.decode(), port, ["master"]
        state |= {key: int(state[key]) for key in ("port", "num-other-sentinels")}
        return state | {
            f"is_{flag.replace('_', '')}": flag in flags for flag in ("master", "s_down", "o_down")
        }

    async def _judge(self, state: dict[str, Any]) -> Address:
        """Lets the application's `Sentinel` apply its rules, such as `force_master_ip`, to one answer."""
        masters = {self._service.name: state}

        async def awaited() -> dict[str, Any]:
            return masters

        manager = copy.copy(self._service.manager)
        manager.sentinels = [
            SimpleNamespace(sentinel_masters=awaited if self._runtime.is_async else masters.copy)
        ]
        host, port = await self._runtime.call(manager.discover_master, self._service.name)
        return host, int(port)
