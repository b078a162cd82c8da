"""The guard for asyncio: `cguard.Guard`, awaited. Loaders and callbacks may be async or plain."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import redis.asyncio

from cguard import _server
from cguard._api.keys import Key, item_bytes, to_bytes
from cguard._base import NO_ITEM, BaseGuard, CachedFunction, item_of, read_of
from cguard._engine import Engine
from cguard._filter import BaseFilter, FilterInfo, Keeper, RebuildOptions
from cguard._lock import BaseLock
from cguard._policy import Options, Unpack
from cguard._settings import Settings
from cguard._source import client_at, source_of
from cguard._stats import Stats
from cguard._tasks import Tasks
from cguard._warm import Warmed

__all__ = ["Cached", "Filter", "Guard", "Lock"]

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", str, bytes)
Ids = Iterable[object] | AsyncIterable[object]
IdsFunction = Callable[[], Ids | Awaitable[Ids]]


class Cached(Protocol[P, T_co]):
    stats: Stats

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> "Cached[P, T_co]": ...

    @overload
    def __get__(self, instance: object, owner: type, /) -> "Cached[..., T_co]": ...

    def key(self, *args: Any, **kwargs: Any) -> str: ...

    async def invalidate(self, *args: Any, **kwargs: Any) -> None: ...

    async def created(self, *args: Any, **kwargs: Any) -> None: ...

    async def warm(self, calls: Iterable[Any], concurrency: int = 8) -> Warmed: ...


class Lock(BaseLock):
    async def __aenter__(self) -> "Lock":
        await self._acquire()
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await self._release(failing=error_type is not None)


class Filter(BaseFilter):
    async def rebuild(self, ids: IdsFunction | Ids, **options: Unpack[RebuildOptions]) -> int:
        return await self._flow().rebuild(ids, options)

    def keep(
        self, ids: IdsFunction, *, every: float = 86400, check: float = 1, **options: Unpack[RebuildOptions]
    ) -> Keeper:
        """Needs a running event loop."""
        return Keeper(self._flow(), ids, every, check, options)

    async def add(self, *ids: object) -> None:
        await self._flow().add([item_bytes(item) for item in ids])

    async def info(self) -> FilterInfo | None:
        return await self._flow().info()


class Guard(BaseGuard):
    """May be made at import time, and used from any event loop."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        settings: Settings | None = None,
        **defaults: Unpack[Options],
    ) -> None:
        super().__init__(source_of(client, redis.asyncio), settings, defaults)

    @classmethod
    def from_url(cls, url: str, settings: Settings | None = None, **defaults: Unpack[Options]) -> "Guard":
        return cls(client_at(url, redis.asyncio), settings, **defaults)

    def _engine(self) -> Engine:
        loop = asyncio.get_running_loop()
        if engine := self._engines.get(loop):
            return engine
        for ended in [other for other in list(self._engines) if other.is_closed()]:
            self._engines.pop(ended, None)
        return self._new_engine(loop, Tasks())

    def cached(
        self,
        template: str,
        *,
        item: str | None = None,
        ignore: Collection[str] = (),
        soft: bool = False,
        hold: float | None = None,
        **options: Unpack[Options],
    ) -> Callable[[Callable[P, Awaitable[T]]], Cached[P, T]]:
        def decorate(function: Callable[P, Awaitable[T]]) -> Any:
            if not inspect.iscoroutinefunction(function):
                raise TypeError(
                    f"{function!r} is not async, and would block the event loop: use cguard.Guard"
                )
            cached = CachedFunction(self, function, template, item, ignore, soft, hold, options)
            key_of, policy, stats = cached.key_of_call, cached.policy, cached.stats

            async def call(*args: Any, **kwargs: Any) -> Any:
                key, engine = key_of(*args, **kwargs), self._engine()
                if policy.local and (copy := engine.local.find(key, policy)):
                    stats.local_hits += 1
                    return copy()
                return await engine.reader.get(cached.read(engine, key, args, kwargs))

            return cached.attach(call, lambda flow: flow)

        return decorate

    async def get(
        self,
        key: Key,
        load: Callable[[], Awaitable[T] | T],
        *,
        item: object = NO_ITEM,
        **options: Unpack[Options],
    ) -> T:
        name, policy, engine, stats = to_bytes(key), self._policy(options), self._engine(), self.stats["get"]
        if policy.local and (copy := engine.local.find(name, policy)):
            stats.local_hits += 1
            return copy()  # type: ignore[no-any-return]
        read = read_of(engine, name, policy, stats, load, item_of(policy, item))
        return await engine.reader.get(read)  # type: ignore[no-any-return]

    async def get_many(
        self,
        keys: Iterable[K],
        load_missing: Callable[[list[K]], Awaitable[Mapping[K, T]] | Mapping[K, T]],
        *,
        item: Callable[[K], object] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]:
        return await self._get_many(keys, load_missing, item, options)  # type: ignore[no-any-return]

    async def warm(
        self,
        keys: Iterable[K],
        load: Callable[[K], object],
        *,
        concurrency: int = 8,
        item: Callable[[K], object] | None = None,
        **options: Unpack[Options],
    ) -> Warmed:
        return await self._warm(keys, load, item, concurrency, options)

    async def invalidate(self, key: Key, *, soft: bool = False, hold: float | None = None) -> None:
        await self._engine().invalidate(to_bytes(key), soft, hold)

    async def created(self, key: Key, *, filter: Key, item: object, hold: float | None = None) -> None:
        await self._engine().invalidate(to_bytes(key), False, hold, (to_bytes(filter), item_bytes(item)))

    def lock(
        self,
        name: Key,
        *,
        ttl: float = 10,
        wait: float = 10,
        max_hold: float = 3600,
        on_lost: Callable[[], object] | None = None,
    ) -> Lock:
        return Lock(self._engine, name, ttl, wait, max_hold, on_lost)

    def filter(self, name: Key) -> Filter:
        return Filter(self._engine, name)

    async def rate_limit(self, key: Key, limit: int, seconds: float, *, cost: int = 1) -> _server.Admission:
        return await _server.rate_limit(self._engine().router, key, limit, seconds, cost)

    async def hot_keys(self, count: int = 10) -> list[tuple[str, int]]:
        return await _server.hot_keys(self._engine().router, count)

    async def health(self) -> dict[str, Any]:
        return await _server.health(self._engine().router)

    async def close(self) -> None:
        if engine := self._engines.pop(asyncio.get_running_loop(), None):
            await engine.close()

    async def __aenter__(self) -> "Guard":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
