"""Where the servers are, and how to connect, read off a redis-py client.

The guard makes its own connections with the client's address, credentials and TLS. The client's pool,
timeouts and retries would hold callers for a minute in an outage, and resend commands that grant.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import redis
import redis.asyncio

from cguard._api.keys import to_bytes
from cguard._runtime import Endpoint

Address = tuple[str, int]
_KEPT = {"db", "username", "password", "credential_provider", "client_name", "path", "socket_type"}
_KEPT_PREFIXES = ("ssl_", "socket_keepalive")


@dataclass(frozen=True)
class Service:
    """A primary that sentinels watch."""

    name: bytes
    sentinels: Mapping[Address, Endpoint]
    least_others: int
    forced_host: str | None


@dataclass(frozen=True)
class Source:
    connection_class: Callable[..., Any]
    options: Mapping[str, Any]
    seeds: list[Address] = field(default_factory=list)
    service: Service | None = None
    remap: Callable[[Address], Address] | None = None

    def endpoint(self, address: Address) -> Endpoint:
        options = {k: v for k, v in self.options.items() if k in _KEPT or k.startswith(_KEPT_PREFIXES)}
        if "path" not in options:
            options["host"], options["port"] = address
        return Endpoint(self.connection_class, {**options, "protocol": 2, "driver_info": None})


def client_at(url: str, flavour: Any) -> Any:
    try:
        return flavour.Redis.from_url(url)
    except ValueError:  # Its text can quote the password.
        raise ValueError(
            "the URL must be like redis://user:password@host:6380/0, or start with rediss:// or unix://; "
            "in a password, write / as %2F, # as %23 and ? as %3F"
        ) from None


def source_of(client: Any, flavour: Any) -> Source:
    """`flavour` is `redis` or `redis.asyncio`."""
    if isinstance(client, flavour.RedisCluster):
        return _cluster(client)
    if not isinstance(client, flavour.Redis):
        other = "redis.asyncio clients" if flavour is redis else "blocking clients"
        guard = "cguard.asyncio.Guard" if flavour is redis else "cguard.Guard"
        raise TypeError(
            f"expected a {flavour.__name__}.Redis or RedisCluster, not {type(client).__module__}."
            f"{type(client).__name__}. For a URL use Guard.from_url; for {other}, {guard}"
        )
    pool = client.connection_pool
    options = pool.connection_kwargs
    if isinstance(pool, flavour.SentinelConnectionPool):
        if not pool.is_master:
            raise ValueError("the guard writes, so it needs Sentinel.master_for, not slave_for")
        tls = issubclass(pool.connection_class, flavour.SSLConnection)
        return Source(
            flavour.SSLConnection if tls else flavour.Connection,
            options,
            service=_service(pool.service_name, pool.sentinel_manager, flavour),
        )
    address = (options.get("path") or options.get("host", "localhost"), options.get("port", 6379))
    return Source(pool.connection_class, options, [address])


def _service(name: str, manager: Any, flavour: Any) -> Service:
    sources = [source_of(sentinel, flavour) for sentinel in manager.sentinels]
    sentinels = {source.seeds[0]: source.endpoint(source.seeds[0]) for source in sources}
    return Service(to_bytes(name), sentinels, manager.min_other_sentinels, manager._force_master_ip)


def _cluster(client: Any) -> Source:
    manager = client.nodes_manager
    seeds = [(node.host, int(node.port)) for node in manager.startup_nodes.values()]
    if isinstance(client, redis.asyncio.RedisCluster):
        options = client.connection_kwargs
        return Source(options["connection_class"], options, seeds, remap=manager.address_remap)
    pool = client.get_redis_connection(client.get_default_node()).connection_pool
    return Source(pool.connection_class, pool.connection_kwargs, seeds, remap=manager.address_remap)
