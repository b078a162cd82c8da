"""The guard for asyncio: `cguard.Guard`, awaited. Loaders and callbacks may be async or plain."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import redis.asyncio

from cguard._api.base import NO_ITEM, BaseFilter, item_of, loader, read_of
from cguard._api.cached import CachedFunction, CachingGuard
from cguard._api.keys import Key, item_bytes, to_bytes
from cguard._api.options import Around, Options, Self, Unpack
from cguard._api.serializer import serializer_for
from cguard._api.tags import Tags
from cguard._api.typed import AnyCached
from cguard._cache import server
from cguard._cache.asker import CANNOT_LEASE
from cguard._cache.engine import Engine
from cguard._cache.filter import RebuildOptions
from cguard._cache.flow import Flow
from cguard._cache.keeper import Keeper
from cguard._cache.lock import BaseLock
from cguard._cache.policy import Policy
from cguard._cache.read import Read
from cguard._cache.settings import Duration, Settings
from cguard._cache.warm import Warmed
from cguard._protocol import FILTERED, HIT, NEGATIVE, Admission, FilterInfo
from cguard._runtime.tasks import Tasks
from cguard._transport import client_at, source_of

__all__ = ["Cached", "Filter", "Guard", "Lock"]

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", str, bytes)
Done = Coroutine[Any, Any, None]
Warm = Coroutine[Any, Any, Warmed]
Ids = Iterable[object] | AsyncIterable[object]
IdsFunction = Callable[[], Ids | Awaitable[Ids]]


class Cached(AnyCached[P, Coroutine[Any, Any, T_co], Done, Warm], Protocol[P, T_co]):
    """Any cached function, for annotations."""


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
        self,
        ids: IdsFunction,
        *,
        every: Duration = 86400,
        check: Duration = 1,
        around: Around | None = None,
        **options: Unpack[RebuildOptions],
    ) -> Keeper:
        """Needs a running event loop."""
        return self._keep(ids, every, check, around, options)

    async def add(self, *ids: object) -> None:
        await self._addition(ids)()

    async def info(self) -> FilterInfo | None:
        return await self._flow().info()


class Guard(CachingGuard[Done, Warm]):
    """May be made at import time, and used from any event loop."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        settings: Settings | None = None,
        *,
        prefix: Key = "",
        **defaults: Unpack[Options],
    ) -> None:
        super().__init__(source_of(client, redis.asyncio), settings, prefix, defaults)

    @classmethod
    def from_url(
        cls, url: str, settings: Settings | None = None, *, prefix: Key = "", **defaults: Unpack[Options]
    ) -> Self:
        return cls(client_at(url, redis.asyncio), settings, prefix=prefix, **defaults)

    @classmethod
    def passthrough(cls, *, prefix: Key = "", **defaults: Unpack[Options]) -> Self:
        """For unit tests, with no server: every read loads, and every other call succeeds."""
        guard = cls(redis.asyncio.Redis(), prefix=prefix, **defaults)
        guard._pass_through()
        return guard

    def _engine(self) -> Engine:
        loop = asyncio.get_running_loop()
        if engine := self._engines.get(loop):
            return engine
        for ended in [other for other in list(self._engines) if other.is_closed()]:
            self._engines.pop(ended, None)
        return self._new_engine(loop, Tasks())

    async def _get(
        self,
        name: bytes,
        policy: Policy,
        serializer: Any,
        item: bytes | None,
        describe: Callable[..., Read],
        *details: Any,
    ) -> Any:
        """The hit path, as in `cguard.Guard`."""
        engine, reply = self._engines.get(asyncio.get_running_loop()) or self._engine(), None
        key = policy.prefix + name
        if policy.skips_hit_path and policy.skips_hit_path():
            pass
        elif policy.local:
            if copy := engine.local.find(key, policy.local, serializer):
                policy.stats.local_hits += 1
                return copy()
        elif not (self._pending.keys or self._pending.tags.work) and (
            engine.router.topology.primary or not policy.names_other_keys
        ):
            fields = (len(key), key) if item is None else (len(key), key, len(item), item)
            try:
                reply = await engine.router.call_packed(key, policy.packed_read % fields)
            except CANNOT_LEASE as error:
                reply = error
            else:
                is_bare = type(reply) is bytes
                if is_bare or (reply[0] == HIT and not reply[2]):
                    try:
                        value = serializer.loads(reply if is_bare else reply[1])
                    except Exception:
                        pass  # The flow deals with it.
                    else:
                        policy.stats.hit += 1
                        return value
                elif reply[0] == NEGATIVE or (reply[0] == FILTERED and not policy.audit):
                    policy.stats.count(reply[0])
                    return None
        read = describe(name, policy, serializer, item, *details)
        return (await Flow(engine, read).run(reply))[name]

    def _wrap(self, function: Callable[..., Any], cached: CachedFunction) -> Any:
        if inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{function!r} yields its values, and only a returned one can be cached: return a list"
            )
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} is not async, and would block the event loop: use cguard.Guard")
        get, key_of, item_of = self._get, cached.key_of_call, cached.item_of_call
        policy, serializer, describe = cached.policy, cached.serializer, cached.read

        async def call(*args: Any, **kwargs: Any) -> Any:
            item = item_of(*args, **kwargs) if item_of else None
            return await get(key_of(*args, **kwargs), policy, serializer, item, describe, args, kwargs)

        return cached.attach(call, lambda flow: flow, lambda job: job())

    @overload
    async def get(
        self,
        key: Key,
        load: Callable[[], Awaitable[T]],
        *,
        item: object = ...,
        tags: Tags = ...,
        **options: Unpack[Options],
    ) -> T: ...

    @overload
    async def get(
        self,
        key: Key,
        load: Callable[[], T],
        *,
        item: object = ...,
        tags: Tags = ...,
        **options: Unpack[Options],
    ) -> T: ...

    async def get(
        self,
        key: Key,
        load: Callable[[], Awaitable[T] | T],
        *,
        item: object = NO_ITEM,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> T:
        policy = self._policy("get", options)
        serializer = policy.serializer or serializer_for(load)
        value: T = await self._get(
            to_bytes(key), policy, serializer, item_of(policy, item), read_of, loader(load), tags, options
        )
        return value

    async def get_many(
        self,
        keys: Iterable[K],
        load_missing: Callable[[list[K]], Awaitable[Mapping[K, T]] | Mapping[K, T]],
        *,
        item: Callable[[K], object] | None = None,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> dict[K, T | None]:
        return await self._get_many(keys, load_missing, item, tags, options)

    async def warm(
        self,
        keys: Iterable[K],
        load: Callable[[K], object],
        *,
        concurrency: int = 8,
        item: Callable[[K], object] | None = None,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> Warmed:
        return await self._warm(keys, load, item, tags, concurrency, options)

    async def invalidate(
        self, key: Key = NO_ITEM, *more: Key, soft: bool = False, hold: Duration | None = None
    ) -> None:
        """Call after the rows' change is committed. Raises NotDelivered if Redis could not be told."""
        await self._invalidation([] if key is NO_ITEM else [key, *more], soft, hold)()

    async def invalidate_tags(self, *tags: Key, soft: bool = False, hold: Duration | None = None) -> None:
        """`invalidate` for every entry that has one of the tags."""
        await self._tag_invalidation(tags, soft, hold)()

    async def created(self, key: Key, *, filter: Key, item: object, hold: Duration | None = None) -> None:
        await self._invalidation([key], False, hold, (self._name(filter), item_bytes(item)))()

    def lock(
        self,
        name: Key,
        *,
        ttl: Duration = 10,
        wait: Duration = 10,
        max_hold: Duration = 3600,
        on_lost: Callable[[], object] | None = None,
    ) -> Lock:
        return Lock(
            self._engine, self._name(name), ttl, wait, max_hold, on_lost, self._defaults.get("around")
        )

    def filter(self, name: Key) -> Filter:
        return Filter(self, name)

    async def rate_limit(self, key: Key, limit: int, seconds: Duration, *, cost: int = 1) -> Admission:
        return await server.rate_limit(self._engine().router, self._name(key), limit, seconds, cost)

    async def inspect(self, key: Key) -> dict[str, Any]:
        """What kind of key it is, and all that explains its behaviour. This does not count as a read."""
        return await server.inspect(self._engine().router, self._prefix, to_bytes(key))

    async def hot_keys(self, count: int = 10) -> list[tuple[str, int]]:
        return await server.hot_keys(self._engine().router, count)

    async def health(self) -> dict[str, Any]:
        return await server.health(self._engine().router)

    async def close(self) -> None:
        if self._pending.keys or self._pending.tags.work:  # They may be from a loop that has ended.
            self._engine()
        if engine := self._engines.pop(asyncio.get_running_loop(), None):
            await engine.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
