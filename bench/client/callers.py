"""Each call as an application would write it, for threads and for asyncio. Each takes a user's id."""

import asyncio
import functools
import json
from typing import Any

import cguard
import cguard.asyncio
import msgspec
import redis
import redis.asyncio

from bench.client.libraries import TTL, cashews_cache, cashews_for_hits, dogpile_region, glide_client

LIMIT = 1_000_000_000
decode = msgspec.json.Decoder().decode


class Origin:
    def __init__(self, value: Any, batch: int, seconds: float) -> None:
        self.value, self._seconds = value, seconds
        self.loads = 0
        self.keys = functools.cache(
            lambda user: [f"user:{user}:{n}" for n in range(batch)] or [f"user:{user}"]
        )
        # What a return annotation would give.
        self.options: Any = {} if isinstance(value, dict) else {"serializer": cguard.Json(type(value))}

    def load(self, user: int = 0) -> Any:
        self.loads += 1
        return self.value

    async def load_async(self, user: int = 0) -> Any:
        if self._seconds:
            await asyncio.sleep(self._seconds)
        return self.load()

    def load_many(self, keys: list[str]) -> dict[str, Any]:
        return dict.fromkeys(keys, self.load())


class Threads:
    name = "threads"

    def __init__(self, url: str, origin: Origin) -> None:
        self.origin = origin
        self.redis: Any = redis.Redis.from_url(url)
        self.guard = cguard.Guard.from_url(url)
        self.decorator = self.guard.cached("user:{user}", ttl=TTL, **origin.options)(origin.load)
        self.local_decorator = self.guard.cached("user:{user}", ttl=TTL, local=TTL)(origin.load)
        self.region = dogpile_region(url)
        self.dogpile = self.region.cache_on_arguments()(lambda user: origin.load())

    def get(self, user: int) -> Any:
        return self.guard.get(f"user:{user}", self.origin.load, ttl=TTL)

    def local_get(self, user: int) -> Any:
        return self.guard.get(f"user:{user}", self.origin.load, ttl=TTL, local=TTL)

    def plain_get(self, user: int) -> Any:
        return json.loads(self.redis.get(f"user:{user}"))

    def plain_get_msgspec(self, user: int) -> Any:
        return decode(self.redis.get(f"user:{user}"))

    def plain_fill(self, user: int) -> Any:
        if (cached := self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        self.redis.set(key, json.dumps(value := self.origin.load()), ex=TTL)
        return value

    def get_many(self, user: int) -> Any:
        return self.guard.get_many(self.origin.keys(user), self.origin.load_many, ttl=TTL)

    def plain_get_many(self, user: int) -> Any:
        keys = self.origin.keys(user)
        return dict(zip(keys, map(json.loads, self.redis.mget(keys)), strict=True))

    def plain_get_many_msgspec(self, user: int) -> Any:
        keys = self.origin.keys(user)
        return dict(zip(keys, map(decode, self.redis.mget(keys)), strict=True))

    def invalidate(self, user: int) -> None:
        self.guard.invalidate(f"user:{user}")

    def plain_invalidate(self, user: int) -> None:
        self.redis.delete(f"user:{user}")

    def lock(self, user: int) -> bool:
        with self.guard.lock(f"user:{user}", ttl=10) as lock:
            return bool(lock.token)

    def plain_lock(self, user: int) -> bool:
        with self.redis.lock(f"user:{user}", timeout=10) as lock:
            return bool(lock.local.token)

    def rate_limit(self, user: int) -> bool:
        return bool(self.guard.rate_limit(f"user:{user}", LIMIT, TTL))

    def plain_rate_limit(self, user: int) -> bool:
        return bool(self.redis.incr(f"user:{user}") <= LIMIT)

    def close(self) -> None:
        self.guard.close()
        self.redis.close()


class Tasks:
    name = "asyncio"

    def __init__(self, url: str, origin: Origin) -> None:
        self.origin = origin
        self.redis: Any = redis.asyncio.Redis.from_url(url)
        self.guard = cguard.asyncio.Guard.from_url(url)
        self.decorator = self.guard.cached("user:{user}", ttl=TTL, **origin.options)(origin.load_async)
        self.local_decorator = self.guard.cached("user:{user}", ttl=TTL, local=TTL)(origin.load_async)
        self.cache = cashews_cache(url)
        self.cashews = cashews_for_hits(self.cache, origin.load_async)

    async def connect(self, port: int) -> None:
        self.glide: Any = await glide_client(port)

    async def get(self, user: int) -> Any:
        return await self.guard.get(f"user:{user}", self.origin.load_async, ttl=TTL)

    async def local_get(self, user: int) -> Any:
        return await self.guard.get(f"user:{user}", self.origin.load_async, ttl=TTL, local=TTL)

    async def plain_get(self, user: int) -> Any:
        return json.loads(await self.redis.get(f"user:{user}"))

    async def plain_get_msgspec(self, user: int) -> Any:
        return decode(await self.redis.get(f"user:{user}"))

    async def glide_get(self, user: int) -> Any:
        return json.loads(await self.glide.get(f"user:{user}"))

    async def plain_fill(self, user: int) -> Any:
        if (cached := await self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        await self.redis.set(key, json.dumps(value := await self.origin.load_async()), ex=TTL)
        return value

    async def get_many(self, user: int) -> Any:
        return await self.guard.get_many(self.origin.keys(user), self.origin.load_many, ttl=TTL)

    async def plain_get_many(self, user: int) -> Any:
        keys = self.origin.keys(user)
        return dict(zip(keys, map(json.loads, await self.redis.mget(keys)), strict=True))

    async def invalidate(self, user: int) -> None:
        await self.guard.invalidate(f"user:{user}")

    async def plain_invalidate(self, user: int) -> None:
        await self.redis.delete(f"user:{user}")

    async def lock(self, user: int) -> bool:
        async with self.guard.lock(f"user:{user}", ttl=10) as lock:
            return bool(lock.token)

    async def plain_lock(self, user: int) -> bool:
        async with self.redis.lock(f"user:{user}", timeout=10) as lock:
            return bool(lock.local.token)

    async def rate_limit(self, user: int) -> bool:
        return bool(await self.guard.rate_limit(f"user:{user}", LIMIT, TTL))

    async def plain_rate_limit(self, user: int) -> bool:
        return bool(await self.redis.incr(f"user:{user}") <= LIMIT)

    async def close(self) -> None:
        await self.guard.close()
        await self.redis.aclose()
        await self.cache.close()
        await self.glide.close()
