"""dogpile.cache (threads), cashews and valkey-glide (asyncio), each configured for what is being measured.

The two caches keep their default serializer, pickle. redis-py, which they use, parses with hiredis.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from cashews import Cache
from cashews.decorators import thunder_protection
from dogpile.cache import CacheRegion, make_region
from glide import GlideClient, GlideClientConfiguration, NodeAddress

from harness.server import HOST

TTL = 3600
LOCK_SECONDS = 1
BACKOFF_SECONDS = 1

AsyncRead = Callable[[int], Awaitable[Any]]


def dogpile_region(url: str, poll: float = 0) -> CacheRegion:
    """With the lock in Redis, or each process would load. A hit does not touch the lock.

    Waiters try the lock every `poll` seconds: 0.1 by default, and 0 at the least. They pass through it one
    at a time, and the shortest interval may starve the holder, so the cold key tries several.
    """
    arguments = {
        "url": url,
        "redis_expiration_time": TTL,
        "distributed_lock": True,
        "thread_local_lock": False,
        "lock_timeout": LOCK_SECONDS,
        "lock_sleep": poll,
    }
    return make_region().configure("dogpile.cache.redis", arguments=arguments)


async def glide_client(port: int) -> GlideClient:
    return await GlideClient.create(
        GlideClientConfiguration([NodeAddress(HOST, port)], request_timeout=30_000)
    )


def cashews_cache(url: str) -> Cache:
    cache = Cache()
    # A dead server must not pass for a miss, and no task should queue for a connection.
    cache.setup(url, suppress=False, health_check_interval=0, max_connections=100)
    return cache


def cashews_for_hits(cache: Cache, load: AsyncRead) -> AsyncRead:
    """Its fastest hit, which gives up all protection: no lock, and no task shared between callers."""
    return cache(ttl=TTL, key="user:{user}", protected=False)(load)


def cashews_for_stampedes(cache: Cache, load: AsyncRead, poll: float) -> AsyncRead:
    """What `lock=True` builds, but with a short lock: there the lock lasts as long as the value.

    One caller in each process tries the lock every `poll` seconds, of which 0 is the default and the least.
    An exception is cached for a moment, so that a failing load is not repeated.
    """

    def ttl(*_: object, result: object, **__: object) -> int:
        return BACKOFF_SECONDS if isinstance(result, Exception) else TTL

    def keep(result: object, *_: object, **__: object) -> Any:
        return result if isinstance(result, Exception) else True

    cached = cache(ttl=ttl, key="user:{user}", condition=keep, protected=False)(load)
    locked = cache.locked(ttl=LOCK_SECONDS, key="user:{user}", check_interval=poll)(cached)
    return thunder_protection(key="user:{user}")(locked)
