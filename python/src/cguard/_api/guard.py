"""The guard for threads."""

import atexit
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar

import redis

from cguard._api.base import NO_ITEM, BaseFilter, guards, item_of, loader, read_of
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
from cguard._runtime import Job
from cguard._runtime.threads import Threads, run
from cguard._transport import client_at, source_of

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", str, bytes)


def finish(flow: Coroutine[Any, Any, T]) -> T:
    """Runs a flow that calls a loader. Python turns a StopIteration in a coroutine into a RuntimeError."""
    try:
        return run(flow)
    except RuntimeError as error:
        if not isinstance(stop := error.__cause__, StopIteration) or "coroutine raised" not in str(error):
            raise
    raise stop


class Cached(AnyCached[P, T_co, None, Warmed], Protocol[P, T_co]):
    """Any cached function, for annotations."""


class Lock(BaseLock):
    def __enter__(self) -> "Lock":
        run(self._acquire())
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        run(self._release(failing=error_type is not None))


class Filter(BaseFilter):
    _guard: "Guard"

    def rebuild(
        self, ids: Callable[[], Iterable[object]] | Iterable[object], **options: Unpack[RebuildOptions]
    ) -> int:
        """Replace the contents, and return how many ids were read. Prefer a function to a list."""
        return run(self._flow().rebuild(ids, options))

    def keep(
        self,
        ids: Callable[[], Iterable[object]],
        *,
        every: Duration = 86400,
        check: Duration = 1,
        around: Around | None = None,
        **options: Unpack[RebuildOptions],
    ) -> Keeper:
        return self._keep(ids, every, check, around, options)

    def add(self, *ids: object) -> None:
        self._guard._send(self._addition(ids))

    def info(self) -> FilterInfo | None:
        return run(self._flow().info())


class Guard(CachingGuard[None, Warmed]):
    """Safe to share between threads, and across `fork`. `defaults` apply to every read."""

    _FOR_ASYNC = "use cguard.asyncio.Guard"

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        settings: Settings | None = None,
        *,
        prefix: Key = "",
        **defaults: Unpack[Options],
    ) -> None:
        super().__init__(source_of(client, redis), settings, prefix, defaults)

    @classmethod
    def from_url(
        cls, url: str, settings: Settings | None = None, *, prefix: Key = "", **defaults: Unpack[Options]
    ) -> Self:
        """Of a server, or of any node of a cluster. Nothing connects until the first call."""
        return cls(client_at(url, redis), settings, prefix=prefix, **defaults)

    @classmethod
    def passthrough(cls, *, prefix: Key = "", **defaults: Unpack[Options]) -> Self:
        """For unit tests, with no server: every read loads, and every other call succeeds."""
        guard = cls(redis.Redis(), prefix=prefix, **defaults)
        guard._pass_through()
        return guard

    def _engine(self) -> Engine:
        return self._engines.get(None) or self._new_engine(None, Threads())

    def _get(
        self,
        name: bytes,
        policy: Policy,
        serializer: Any,
        item: bytes | None,
        describe: Callable[..., Read],
        *details: Any,
    ) -> Any:
        """The hit path. What needs more goes on to the flow, with the read that `describe` makes."""
        engine, reply = self._engines.get(None) or self._engine(), None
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
                reply = engine.router.call_packed_blocking(key, policy.packed_read % fields)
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
        return finish(Flow(engine, read).run(reply))[name]

    def _send(self, job: Job) -> None:
        self._deliver(lambda: run(job()))

    def _deliver(self, send: Callable[[], None]) -> None:
        """Every invalidation and add passes here, with its keys made. A subclass may put it off."""
        send()

    def _wrap(self, function: Callable[..., Any], cached: CachedFunction) -> Any:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__qualname__} is async: {self._FOR_ASYNC}")
        get, key_of, item_of = self._get, cached.key_of_call, cached.item_of_call
        policy, serializer, describe = cached.policy, cached.serializer, cached.read

        def call(*args: Any, **kwargs: Any) -> Any:
            item = item_of(*args, **kwargs) if item_of else None
            return get(key_of(*args, **kwargs), policy, serializer, item, describe, args, kwargs)

        return cached.attach(call, finish, self._send)

    def get(
        self,
        key: Key,
        load: Callable[[], T],
        *,
        item: object = NO_ITEM,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> T:
        """The cached value, or what `load` returns. None is cached briefly, as an absence."""
        policy = self._policy("get", options)
        serializer = policy.serializer or serializer_for(load)
        value: T = self._get(
            to_bytes(key), policy, serializer, item_of(policy, item), read_of, loader(load), tags, options
        )
        return value

    def get_many(
        self,
        keys: Iterable[K],
        load_missing: Callable[[list[K]], Mapping[K, T]],
        *,
        item: Callable[[K], object] | None = None,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> dict[K, T | None]:
        """Each key's value, in order. A key that `load_missing` leaves out is an absence."""
        return finish(self._get_many(keys, load_missing, item, tags, options))

    def warm(
        self,
        keys: Iterable[K],
        load: Callable[[K], object],
        *,
        concurrency: int = 8,
        item: Callable[[K], object] | None = None,
        tags: Tags = (),
        **options: Unpack[Options],
    ) -> Warmed:
        return run(self._warm(keys, load, item, tags, concurrency, options))

    def invalidate(
        self, key: Key = NO_ITEM, *more: Key, soft: bool = False, hold: Duration | None = None
    ) -> None:
        """Call after the rows' change is committed. Raises NotDelivered if Redis could not be told."""
        self._send(self._invalidation([] if key is NO_ITEM else [key, *more], soft, hold))

    def invalidate_tags(self, *tags: Key, soft: bool = False, hold: Duration | None = None) -> None:
        """`invalidate` for every entry that has one of the tags."""
        self._send(self._tag_invalidation(tags, soft, hold))

    def created(self, key: Key, *, filter: Key, item: object, hold: Duration | None = None) -> None:
        """Call after a new row is committed: adds its id to the filter, and clears a cached absence."""
        self._send(self._invalidation([key], False, hold, (self._name(filter), item_bytes(item))))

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

    def rate_limit(self, key: Key, limit: int, seconds: Duration, *, cost: int = 1) -> Admission:
        return run(server.rate_limit(self._engine().router, self._name(key), limit, seconds, cost))

    def inspect(self, key: Key) -> dict[str, Any]:
        """What kind of key it is, and all that explains its behaviour. This does not count as a read."""
        return run(server.inspect(self._engine().router, self._prefix, to_bytes(key)))

    def hot_keys(self, count: int = 10) -> list[tuple[str, int]]:
        """Keys and their reads per second, over all primaries."""
        return run(server.hot_keys(self._engine().router, count))

    def health(self) -> dict[str, Any]:
        """Each primary's report, by its address."""
        return run(server.health(self._engine().router))

    def close(self) -> None:
        """Let refreshes finish, stop background work and disconnect. A later call starts afresh."""
        if engine := self._engines.pop(None, None):
            run(engine.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _close_all() -> None:
    """Or a short script would never finish a refresh, and be served the same stale value on each run."""
    for guard in list(guards):
        if isinstance(guard, Guard):
            guard.close()
