"""The contenders. Each object is one instance of a service, with its own client and connections."""

import contextlib
import json
from typing import Any, Protocol

from redis import RedisError

from scenarios.runtimes import MOST_THREADS, Job, Runtime


class Cache(Protocol):
    def __init__(self, runtime: Runtime, url: str, ttl: float) -> None: ...

    async def get(self, key: str, load: Job) -> Any: ...

    async def get_many(self, keys: list[str], load_missing: Job) -> dict[str, Any]: ...

    async def invalidate(self, key: str) -> None: ...

    async def close(self) -> None: ...


class Plain:
    """GET, load, SET with a TTL. It is the careful version: a read survives any error of Redis's."""

    def __init__(self, runtime: Runtime, url: str, ttl: float) -> None:
        self._result, self._ms = runtime.result, round(1000 * ttl)
        self._redis = runtime.redis.Redis.from_url(url, max_connections=MOST_THREADS)

    async def get(self, key: str, load: Job) -> Any:
        with contextlib.suppress(RedisError):
            if (data := await self._result(self._redis.get(key))) is not None:
                return json.loads(data)
        value = await load()
        with contextlib.suppress(RedisError):
            await self._result(self._redis.set(key, json.dumps(value), px=self._ms))
        return value

    async def get_many(self, keys: list[str], load_missing: Job) -> dict[str, Any]:
        found = {}
        with contextlib.suppress(RedisError):
            cached = zip(keys, await self._result(self._redis.mget(keys)), strict=True)
            found = {key: json.loads(data) for key, data in cached if data is not None}
        if missing := [key for key in keys if key not in found]:
            found |= await load_missing(missing)
            fills = self._redis.pipeline(transaction=False)
            for key in missing:
                fills.set(key, json.dumps(found[key]), px=self._ms)
            with contextlib.suppress(RedisError):
                await self._result(fills.execute())
        return found

    async def invalidate(self, key: str) -> None:
        await self._result(self._redis.delete(key))

    async def close(self) -> None:
        await self._result(self._redis.connection_pool.disconnect())


class Cguard:
    """A guard with a TTL, and no other option. Reads take turns between `get` and a cached function."""

    def __init__(self, runtime: Runtime, url: str, ttl: float) -> None:
        self._result, self._function = runtime.result, runtime.function
        self._guard = runtime.guard.from_url(url, ttl=ttl)

        def read(key: str, load: Any) -> Any:
            return load()

        async def read_async(key: str, load: Any) -> Any:
            return await load()

        decorate = self._guard.cached("{key}", ignore=["load"])
        self._ways = [self._guard.get, decorate(read_async if runtime.name == "asyncio" else read)]
        self._reads = 0

    async def get(self, key: str, load: Job) -> Any:
        self._reads += 1
        return await self._result(self._ways[self._reads % 2](key, self._function(load)))

    async def get_many(self, keys: list[str], load_missing: Job) -> dict[str, Any]:
        return dict(await self._result(self._guard.get_many(keys, self._function(load_missing))))

    async def invalidate(self, key: str) -> None:
        await self._result(self._guard.invalidate(key))

    async def close(self) -> None:
        await self._result(self._guard.close())
