"""The guard for threads."""

import atexit
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import redis

from cguard import _server
from cguard._api.keys import Key, item_bytes, to_bytes
from cguard._base import NO_ITEM, BaseGuard, CachedFunction, guards, item_of, read_of
from cguard._engine import Engine
from cguard._filter import BaseFilter, FilterInfo, Keeper, RebuildOptions
from cguard._lock import BaseLock
from cguard._policy import Options, Unpack
from cguard._settings import Settings
from cguard._source import client_at, source_of
from cguard._stats import Stats
from cguard._threads import Threads, run
from cguard._warm import Warmed

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", str, bytes)


class Cached(Protocol[P, T_co]):
    """A cached function. `key`, `invalidate` and `created` take its arguments, less those in `ignore`."""

    stats: Stats

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> "Cached[P, T_co]": ...

    @overload
    def __get__(self, instance: object, owner: type, /) -> "Cached[..., T_co]": ...

    def key(self, *args: Any, **kwargs: Any) -> str: ...

    def invalidate(self, *args: Any, **kwargs: Any) -> None:
        """Call after the row's change is committed."""

    def created(self, *args: Any, **kwargs: Any) -> None:
        """Call after a new row is committed: adds its id to the filter, and clears a cached absence."""

    def warm(self, calls: Iterable[Any], concurrency: int = 8) -> Warmed:
        """Each call is an argument, or a tuple of them."""


class Lock(BaseLock):
    def __enter__(self) -> "Lock":
        run(self._acquire())
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        run(self._release(failing=error_type is not None))


class Filter(BaseFilter):
    def rebuild(
        self, ids: Callable[[], Iterable[object]] | Iterable[object], **options: Unpack[RebuildOptions]
    ) -> int:
        """Replace the contents, and return how many ids were read. Prefer a function or a generator:
        a row created between reading a list and this call would be turned away."""
        return run(self._flow().rebuild(ids, options))

    def keep(
        self,
        ids: Callable[[], Iterable[object]],
        *,
        every: float = 86400,
        check: float = 1,
        **options: Unpack[RebuildOptions],
    ) -> Keeper:
        return Keeper(self._flow(), ids, every, check, options)

    def add(self, *ids: object) -> None:
        run(self._flow().add([item_bytes(item) for item in ids]))

    def info(self) -> FilterInfo | None:
        return run(self._flow().info())


class Guard(BaseGuard):
    """Safe to share between threads, and across `fork`. `defaults` apply to every read."""

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        settings: Settings | None = None,
        **defaults: Unpack[Options],
    ) -> None:
        super().__init__(source_of(client, redis), settings, defaults)

    @classmethod
    def from_url(cls, url: str, settings: Settings | None = None, **defaults: Unpack[Options]) -> "Guard":
        """Of a server, or of any node of a cluster. Nothing connects until the first call."""
        return cls(client_at(url, redis), settings, **defaults)

    def _engine(self) -> Engine:
        return self._engines.get(None) or self._new_engine(None, Threads())

    def cached(
        self,
        template: str,
        *,
        item: str | None = None,
        ignore: Collection[str] = (),
        soft: bool = False,
        hold: float | None = None,
        **options: Unpack[Options],
    ) -> Callable[[Callable[P, T]], Cached[P, T]]:
        def decorate(function: Callable[P, T]) -> Any:
            if inspect.iscoroutinefunction(function):
                raise TypeError(f"{function.__qualname__} is async: use cguard.asyncio.Guard")
            cached = CachedFunction(self, function, template, item, ignore, soft, hold, options)
            key_of, policy, stats = cached.key_of_call, cached.policy, cached.stats

            def call(*args: Any, **kwargs: Any) -> Any:
                key, engine = key_of(*args, **kwargs), self._engines.get(None) or self._engine()
                if policy.local and (copy := engine.local.find(key, policy)):
                    stats.local_hits += 1
                    return copy()
                return run(engine.reader.get(cached.read(engine, key, args, kwargs)))

            return cached.attach(call, run)

        return decorate

    def get(
        self, key: Key, load: Callable[[], T], *, item: object = NO_ITEM, **options: Unpack[Options]
    ) -> T:
        """The cached value, or what `load` returns. None is cached briefly, as an absence."""
        name, policy, engine, stats = to_bytes(key), self._policy(options), self._engine(), self.stats["get"]
        if policy.local and (copy := engine.local.find(name, policy)):
            stats.local_hits += 1
            return copy()  # type: ignore[no-any-return]
        read = read_of(engine, name, policy, stats, load, item_of(policy, item))
        return run(engine.reader.get(read))  # type: ignore[no-any-return]

    def get_many(
        self,
        keys: Iterable[K],
        load_missing: Callable[[list[K]], Mapping[K, T]],
        *,
        item: Callable[[K], object] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]:
        """Each key's value, in order. A key that `load_missing` leaves out is an absence."""
        return run(self._get_many(keys, load_missing, item, options))  # type: ignore[no-any-return]

    def warm(
        self,
        keys: Iterable[K],
        load: Callable[[K], object],
        *,
        concurrency: int = 8,
        item: Callable[[K], object] | None = None,
        **options: Unpack[Options],
    ) -> Warmed:
        return run(self._warm(keys, load, item, concurrency, options))

    def invalidate(self, key: Key, *, soft: bool = False, hold: float | None = None) -> None:
        """Call after the row's change is committed. Raises NotDelivered if Redis could not be told."""
        run(self._engine().invalidate(to_bytes(key), soft, hold))

    def created(self, key: Key, *, filter: Key, item: object, hold: float | None = None) -> None:
        """Call after a new row is committed: adds its id to the filter, and clears a cached absence."""
        run(self._engine().invalidate(to_bytes(key), False, hold, (to_bytes(filter), item_bytes(item))))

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

    def rate_limit(self, key: Key, limit: int, seconds: float, *, cost: int = 1) -> _server.Admission:
        return run(_server.rate_limit(self._engine().router, key, limit, seconds, cost))

    def hot_keys(self, count: int = 10) -> list[tuple[str, int]]:
        """Keys and their reads per second, over all primaries."""
        return run(_server.hot_keys(self._engine().router, count))

    def health(self) -> dict[str, Any]:
        """Each primary's report, by its address."""
        return run(_server.health(self._engine().router))

    def close(self) -> None:
        """Let refreshes finish, stop background work and disconnect. A later call starts afresh."""
        if engine := self._engines.pop(None, None):
            run(engine.close())

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _close_all() -> None:
    """Or a short script would never finish a refresh, and be served the same stale value on each run."""
    for guard in list(guards):
        if isinstance(guard, Guard):
            guard.close()
