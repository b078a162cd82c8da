"""Where the servers are and how to connect, read off a redis-py client."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import redis
import redis.asyncio

Address = tuple[str, int]
"""For a Unix socket, its path and 0."""
TLS_CONNECTIONS = (redis.SSLConnection, redis.asyncio.SSLConnection)
_OWN_WAYS = {"connect", "on_connect", "_connect", "_connection_arguments", "_wrap_socket_with_ssl"}
"""A connection class that defines one of these connects in a way that cannot be copied."""


@dataclass(frozen=True)
class Source:
    connection_class: type[Any]
    options: Mapping[str, Any]
    seeds: Sequence[Address] = ()
    remap: Callable[[Address], Address] | None = None
    service: "Service | None" = None

    def describe(self, address: Address) -> Any:
        """A redis-py connection that is never opened. Its attributes are the options, with defaults."""
        place = {"host": address[0], "port": address[1]} if address[1] else {}
        return self.connection_class(**{**self.options, **place})


@dataclass(frozen=True)
class Service:
    """A primary that sentinels watch."""

    name: str
    manager: Any
    sentinels: Sequence[Source]


def client_at(url: str, flavour: Any) -> Any:
    try:
        return flavour.Redis.from_url(url)
    except (ValueError, AttributeError, TypeError):  # Its text can quote the password.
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
    if not isinstance(pool, flavour.SentinelConnectionPool):
        path = options.get("path")
        address = (path, 0) if path else (options.get("host", "localhost"), int(options.get("port", 6379)))
        return _checked(Source(pool.connection_class, options, [address]))
    if not pool.is_master:
        raise ValueError("the guard writes, so it needs Sentinel.master_for, not slave_for")
    manager = pool.sentinel_manager
    service = Service(pool.service_name, manager, [source_of(one, flavour) for one in manager.sentinels])
    return _checked(Source(pool.connection_class, options, service=service))


def _cluster(client: Any) -> Source:
    manager = client.nodes_manager
    seeds = [(node.host, int(node.port)) for node in manager.startup_nodes.values()]
    if isinstance(client, redis.asyncio.RedisCluster):
        options = dict(client.connection_kwargs)
        connection_class = options.pop("connection_class")
        options.pop("max_connections", None)
        options.pop("response_callbacks", None)
    else:
        pool = client.get_redis_connection(client.get_default_node()).connection_pool
        connection_class, options = pool.connection_class, pool.connection_kwargs
    return _checked(Source(connection_class, options, seeds, manager.address_remap))


def _checked(source: Source) -> Source:
    """Refuses a client whose checks on the server the guard would otherwise skip without a word."""
    connection = source.describe(source.seeds[0] if source.seeds else ("localhost", 6379))
    if source.options.get("ssl_validate_ocsp") or source.options.get("ssl_validate_ocsp_stapled"):
        raise ValueError(
            "the guard cannot check OCSP: give it a client without the ssl_validate_ocsp options"
        )
    for kind in type(connection).__mro__:
        if not kind.__module__.startswith("redis.") and _OWN_WAYS & vars(kind).keys():
            raise TypeError(
                f"{kind.__name__} connects in its own way, which the guard cannot copy: give it a client "
                "with one of redis-py's connection classes, and the ssl_ options or a redis_connect_func"
            )
    return source
