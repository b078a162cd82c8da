"""What the two guards share: each turns a call into a coroutine here, and then runs or awaits it."""

import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from cguard import _protocol as protocol
from cguard._api.keys import Key, Template, item_bytes, to_bytes
from cguard._api.options import Around, Hooks, Options, policy_of
from cguard._api.serializer import serializer_for
from cguard._api.tags import Tags, listed, tag_bytes, tags_of
from cguard._cache.engine import Engine
from cguard._cache.filter import FilterFlow, RebuildOptions
from cguard._cache.flow import Flow
from cguard._cache.keeper import Keeper
from cguard._cache.outbox import Outbox, Pending
from cguard._cache.policy import Isolation, Policy
from cguard._cache.read import Read
from cguard._cache.sessions import watch_sessions
from cguard._cache.settings import Duration, Settings, check_seconds
from cguard._cache.stats import Stats
from cguard._cache.warm import Warmed, warm
from cguard._runtime import Job, Runtime
from cguard._transport import Source

NO_ITEM: Any = object()
MAX_POLICIES = 1024
FUNCTIONS = ("ttl", "fallback", "around")
"""Options that may be a new lambda in each call, and that a hit does not need."""
KEYS_PER_SECOND = 5000
"""A large batch gets a second of lease for so many keys, or renewals would be most of its work."""

guards: "weakref.WeakSet[BaseGuard]" = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    """The child has none of the parent's threads, and must not touch its sockets, even to close them."""
    for guard in guards:
        _inherited.append(guard._engines)
        guard._engines = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class BaseGuard:
    _isolation: Any = None
    """A method that a subclass may define, for the caller's `Isolation`. After a load it gets `loaded`."""
    _may_wait: Any = None
    """And this one: whether the caller may now wait for another's load, rather than load for itself."""
    _call_loader: Any = None
    """And this function, which is given a loader and its arguments, and calls it."""

    def __init__(self, source: Source, settings: Settings | None, prefix: Key, defaults: Options) -> None:
        if not isinstance(settings, Settings | None):
            raise TypeError(f"settings must be a cguard.Settings, not {settings!r}")
        if not isinstance(prefix, (str, bytes)):
            raise TypeError(f"prefix must be str or bytes, not {prefix!r}")
        self._prefix = to_bytes(prefix)
        self._hooks = Hooks(self._prefix, self._isolation, self._may_wait, self._call_loader)
        policy_of({"ttl": 1, "stale": 1}, defaults, "", Stats(), self._hooks)  # A bad default fails here.
        self.stats: dict[str, Stats] = {"get": Stats(), "get_many": Stats(), "warm": Stats()}
        """This process's counters: by key template for cached functions, else by method."""
        self._source: Source | None = source
        self._settings, self._defaults = settings or Settings(), defaults
        self._engines: dict[Any, Engine] = {}
        self._pending = Pending(self._prefix)
        self._templates: dict[str, Template] = {}
        self._functions: dict[str, str] = {}
        """Where the function of each template is defined."""
        self._policies: dict[tuple[Any, ...], Policy] = {}
        guards.add(self)
        watch_sessions()

    def _pass_through(self) -> None:
        self._source = None
        self._hooks = self._hooks._replace(isolation=lambda loaded=False: Isolation.PRIVATE, may_wait=None)
        self._defaults = {"ttl": 1} | self._defaults

    def _name(self, key: Key) -> bytes:
        return self._prefix + to_bytes(key)

    def _engine(self) -> Engine:
        raise NotImplementedError

    def _new_engine(self, owner: object, runtime: Runtime) -> Engine:
        engine = self._engines.setdefault(owner, Engine(self._source, runtime, self._settings, self._pending))
        engine.outbox.drain_soon()  # An event loop that has ended may have left some.
        return engine

    def _policy(self, method: str, options: Options) -> Policy:
        """It is shared, so it has a stand-in for each of the call's functions, until `with_functions`."""
        given = (method, *options.items())
        try:
            if policy := self._policies.get(given):
                return policy
        except TypeError:  # An option that cannot be hashed.
            return self._new_policy(method, options)
        stand_ins: Any = {name: _stand_in for name in FUNCTIONS if callable(options.get(name))}
        if (shared := options | stand_ins) != options:
            return self._policy(method, shared)
        if len(self._policies) >= MAX_POLICIES:
            self._policies.clear()
        return self._policies.setdefault(given, self._new_policy(method, options))

    def _new_policy(self, function: str, options: Options, defaults: Options | None = None) -> Policy:
        watch_sessions()
        stats = self.stats.setdefault(function, Stats())
        return policy_of(defaults or self._defaults, options, function, stats, self._hooks)

    def _get_many(
        self,
        keys: Iterable[Key],
        load: Callable[..., Any],
        item: Callable[[Any], object] | None,
        tags: Tags,
        options: Options,
    ) -> Coroutine[Any, Any, dict[Any, Any]]:
        policy, values = self._policy("get_many", options), dict.fromkeys(_many(keys))
        if len(values) > max(1, policy.lease) * KEYS_PER_SECOND:
            policy = self._policy("get_many", options | {"lease": len(values) // KEYS_PER_SECOND + 1})
        policy = with_functions(policy, options)
        kinds = set(map(type, values))
        if not any(all(issubclass(kind, wanted) for kind in kinds) for wanted in (str, bytes)):
            raise TypeError(f"keys must be all str or all bytes, not {sorted(k.__name__ for k in kinds)}")
        item_of(policy, "" if item else NO_ITEM)
        items = (lambda key: item_bytes(item(key))) if item else None
        serializer = policy.serializer or serializer_for(loader(load), batch=True)
        read = Read(
            policy, serializer, values, _call(load, policy), items, _tagger(tags, policy), is_batch=True
        )
        return Flow(self._engine(), read).run()

    def _warm(
        self,
        keys: Iterable[Key],
        load: Callable[[Any], Any],
        item: Callable[[Any], object] | None,
        tags: Tags,
        concurrency: int,
        options: Options,
    ) -> Coroutine[Any, Any, Warmed]:
        policy = with_functions(self._policy("warm", options), options)
        serializer = policy.serializer or serializer_for(loader(load))
        tags = listed(tags)

        def read(key: Key) -> Read:
            gated = item_of(policy, item(key) if item else NO_ITEM)
            return read_of(to_bytes(key), policy, serializer, gated, functools.partial(load, key), tags)

        return warm(self._engine(), map(read, _many(keys)), concurrency)

    def _invalidation(
        self, keys: Sequence[Key], soft: bool, hold: Duration | None, added: tuple[bytes, bytes] | None = None
    ) -> Job:
        """`added` is a filter and a new row's id, which must be in it before the absence goes."""
        hold = None if hold is None else check_seconds("hold", hold)
        add = (protocol.filter_add(added[0], [added[1]]),) if added else ()
        work = {key: (*add, protocol.invalidate(key, soft, hold)) for key in map(self._name, keys)}
        return self._delivery(lambda outbox: outbox.deliver(work), list(work))

    def _tag_invalidation(self, tags: Sequence[Key], soft: bool, hold: Duration | None) -> Job:
        hold = None if hold is None else check_seconds("hold", hold)
        names = [tag_bytes(tag, self._prefix) for tag in tags]
        work = {tag: protocol.invalidate_tag(tag, soft, hold) for tag in names}
        return self._delivery(
            lambda outbox: outbox.deliver_tags(work), [protocol.TAG_SIGNAL + tag for tag in work]
        )

    def _delivery(self, deliver: Callable[[Outbox], Coroutine[Any, Any, None]], names: list[bytes]) -> Job:
        async def send() -> None:
            try:
                if names:
                    await deliver(self._engine().outbox)
            finally:
                for engine in list(self._engines.values()):  # In an outage, other loops hear no other way.
                    engine.local.forget(*names)

        return send


class BaseFilter:
    def __init__(self, guard: BaseGuard, name: Key) -> None:
        self._guard, self._key = guard, guard._name(name)

    def _flow(self) -> FilterFlow:
        return FilterFlow(self._guard._engine(), self._key, item_bytes)

    def _keep(
        self,
        ids: Callable[[], Any],
        every: Duration,
        check: Duration,
        around: Around | None,
        options: RebuildOptions,
    ) -> Keeper:
        return Keeper(self._flow(), ids, every, check, around or self._guard._defaults.get("around"), options)

    def _addition(self, ids: Iterable[object]) -> Job:
        items = [item_bytes(item) for item in ids]
        return lambda: self._flow().add(items)


def _stand_in(*_: object) -> None:
    raise AssertionError("the policy lacks its call's functions")


def with_functions(policy: Policy, options: Mapping[str, Any]) -> Policy:
    functions = {name: options[name] for name in FUNCTIONS if callable(options.get(name))}
    return dataclasses.replace(policy, **functions) if functions else policy


def _many(keys: Iterable[Key]) -> Iterable[Key]:
    if isinstance(keys, (str, bytes)):
        raise TypeError("keys must be a list of keys, not one key")
    return keys


def loader(load: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(load):
        raise TypeError(
            f"the loader must be a function, not a {type(load).__name__}: pass it without calling it"
        )
    return load


def item_of(policy: Policy, item: object) -> bytes | None:
    if (policy.filter is None) != (item is NO_ITEM):
        raise TypeError("filter and item go together: item is the id that the filter is asked about")
    return None if item is NO_ITEM else item_bytes(item)


def _tagger(tags: Tags, policy: Policy) -> Callable[[Any], list[bytes]] | None:
    return functools.partial(tags_of, names, policy.prefix) if (names := listed(tags)) else None


def _call(load: Callable[..., Any], policy: Policy) -> Callable[..., Any]:
    return functools.partial(policy.call_loader, load) if policy.call_loader else load


def read_of(
    name: bytes,
    policy: Policy,
    serializer: Any,
    item: bytes | None,
    load: Callable[[], Any],
    tags: Tags,
    options: Options | None = None,
) -> Read:
    """A batch of one."""
    policy = with_functions(policy, options) if options else policy
    items = None if item is None else lambda _: item
    return Read(policy, serializer, {name: None}, _call(load, policy), items, _tagger(tags, policy))
