"""What the two guards share: options, cached functions and counters."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any

from cguard._api.keys import ItemTemplate, Key, Template, item_bytes, to_bytes
from cguard._batch import Batch
from cguard._engine import Engine
from cguard._outbox import Pending
from cguard._policy import Options, Policy, Read, seconds_option
from cguard._runtime import Runtime
from cguard._settings import Settings
from cguard._source import Source
from cguard._stats import Stats
from cguard._warm import Warmed, warm

Flow = Coroutine[Any, Any, Any]
NO_ITEM: Any = object()
MAX_POLICIES = 1024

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
    def __init__(self, source: Source, settings: Settings | None, defaults: Options) -> None:
        if not isinstance(settings, Settings | None):
            raise TypeError(f"settings must be a cguard.Settings, not {settings!r}")
        Policy({"ttl": 1, "stale": 1} | defaults)  # A bad default fails here.
        self.stats: dict[str, Stats] = {"get": Stats(), "get_many": Stats(), "warm": Stats()}
        """This process's counters: by key template for cached functions, else by method."""
        self._source, self._settings, self._defaults = source, settings or Settings(), defaults
        self._engines: dict[Any, Engine] = {}
        self._pending: Pending = {}
        self._templates: dict[str, Template] = {}
        self._policies: dict[tuple[Any, ...], Policy] = {}
        guards.add(self)

    def _engine(self) -> Engine:
        raise NotImplementedError

    def _new_engine(self, owner: object, runtime: Runtime) -> Engine:
        engine = self._engines.setdefault(
            owner, Engine(self._source, runtime, self._settings, self._pending, self._engines)
        )
        if self._pending:  # Left by an event loop that has ended.
            engine.outbox.drain_soon()
        return engine

    def _policy(self, options: Options) -> Policy:
        given = tuple(options.items())
        try:
            return self._policies[given]
        except TypeError:  # An option that cannot be hashed.
            return self._new_policy(options)
        except KeyError:
            if len(self._policies) >= MAX_POLICIES:
                self._policies.clear()
            return self._policies.setdefault(given, self._new_policy(options))

    def _new_policy(self, options: Options) -> Policy:
        merged = self._defaults | options
        if options.get("never_stale"):  # It overrides the guard's defaults, rather than clashing with them.
            merged |= {
                "local": options.get("local", 0),
                "stale_on_error": options.get("stale_on_error", False),
            }
        return Policy(merged)

    def _get_many(
        self,
        keys: Iterable[Key],
        load_missing: Callable[[list[Any]], Any],
        item: Callable[[Any], object] | None,
        options: Options,
    ) -> Flow:
        policy, keys = self._policy(options), _listed(keys)
        items = {to_bytes(key): item_of(policy, item(key) if item else NO_ITEM) for key in keys}
        gated = {key: item for key, item in items.items() if item is not None}
        return Batch(self._engine().reader, keys, load_missing, gated, policy, self.stats["get_many"]).get()

    def _warm(
        self,
        keys: Iterable[Key],
        load: Callable[[Any], Any],
        item: Callable[[Any], object] | None,
        concurrency: int,
        options: Options,
    ) -> Coroutine[Any, Any, Warmed]:
        engine, policy, stats = self._engine(), self._policy(options), self.stats["warm"]
        reads = (
            read_of(
                engine,
                to_bytes(key),
                policy,
                stats,
                functools.partial(load, key),
                item_of(policy, item(key) if item else NO_ITEM),
            )
            for key in _listed(keys)
        )
        return warm(engine.reader, reads, concurrency)


def _listed(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, (str, bytes)):
        raise TypeError("keys must be a list of keys, not one key")
    return list(keys)


def item_of(policy: Policy, item: object) -> bytes | None:
    if (policy.filter is None) != (item is NO_ITEM):
        raise TypeError("filter and item go together: item is the id that the filter is asked about")
    return None if item is NO_ITEM else item_bytes(item)


def read_of(
    engine: Engine, key: bytes, policy: Policy, stats: Stats, load: Callable[[], Any], item: bytes | None
) -> Read:
    if not callable(load):
        raise TypeError(
            f"the loader must be a function, not a {type(load).__name__}: pass it without calling it"
        )

    async def load_row() -> Mapping[bytes, Any]:
        return {key: await engine.runtime.call(load)}

    return Read(key, policy, stats, load_row, item)


class CachedFunction:
    """A function whose arguments make a key."""

    def __init__(
        self,
        guard: BaseGuard,
        function: Callable[..., Any],
        template: str,
        item: str | None,
        ignore: Collection[str],
        soft: bool,
        hold: float | None,
        options: Options,
    ) -> None:
        keys = guard._templates[template] = Template(template, guard._templates)
        ignore = {ignore} if isinstance(ignore, str) else set(ignore)
        _check_parameters(function, template, keys, ignore)
        seconds_option("HOLD", "hold", hold)
        # What is left out of the key is usually a session or a request, which a later refresh must not use.
        if ignore - {"self", "cls"}:
            options = {"background": False} | options
        self.policy = guard._new_policy(options)
        self.stats = guard.stats.setdefault(template, Stats())
        self.key_of_call = keys.compile(function)
        self._key = keys.compile(function, without=ignore)
        self._guard, self._function, self._soft, self._hold = guard, function, soft, hold
        items = _item_template(keys, item, self.policy)
        self._item_of_call = items.compile(function) if items else None
        self._item = items.compile(function, without=ignore) if items else None

    def read(self, engine: Engine, key: bytes, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Read:
        item = self._item_of_call(*args, **kwargs) if self._item_of_call else None
        return read_of(
            engine, key, self.policy, self.stats, functools.partial(self._function, *args, **kwargs), item
        )

    def attach(self, wrapper: Any, drive: Callable[[Flow], Any]) -> Any:
        """The wrapper stays a plain function, so that it binds as a method and frameworks can inspect it."""
        functools.update_wrapper(wrapper, self._function)
        wrapper.stats = self.stats
        wrapper.key = lambda *args, **kwargs: self._key(*args, **kwargs).decode("utf-8", "surrogateescape")
        wrapper.invalidate = lambda *args, **kwargs: drive(self._invalidate(args, kwargs, created=False))
        wrapper.created = lambda *args, **kwargs: drive(self._invalidate(args, kwargs, created=True))
        wrapper.warm = lambda calls, concurrency=8: drive(self._warm(calls, concurrency))
        return wrapper

    async def _invalidate(self, args: tuple[Any, ...], kwargs: dict[str, Any], created: bool) -> None:
        gate = self.policy.filter
        added = (gate, self._item(*args, **kwargs)) if created and self._item and gate is not None else None
        key = self._key(*args, **kwargs)
        await self._guard._engine().invalidate(key, self._soft and not created, self._hold, added)

    async def _warm(self, calls: Iterable[Any], concurrency: int) -> Warmed:
        engine = self._guard._engine()
        arguments = (call if isinstance(call, tuple) else (call,) for call in calls)
        reads = (self.read(engine, self.key_of_call(*args), args, {}) for args in arguments)
        return await warm(engine.reader, reads, concurrency)


def _check_parameters(function: Callable[..., Any], template: str, keys: Template, ignore: set[str]) -> None:
    parameters = inspect.signature(function).parameters.keys()
    if left_out := sorted(parameters - keys.parameters - ignore):
        raise ValueError(
            f"{template!r} leaves out {left_out}, so calls that differ there would share a key. "
            f"Put them in the template, or pass ignore={left_out} if they do not change the result"
        )
    if stray := sorted(ignore - (parameters - keys.parameters)):
        raise ValueError(f"ignore={stray} must name parameters that are not in the template")


def _item_template(keys: Template, item: str | None, policy: Policy) -> Template | None:
    if policy.filter is None:
        if item is not None:
            raise TypeError("item needs a filter")
        return None
    if item is None and len(keys.fields) != 1:
        raise TypeError('say which argument the filter holds, as in item="{user_id}"')
    items = ItemTemplate(item or f"{{{keys.fields[0]}}}")
    if not items.fields or not items.parameters <= keys.parameters:
        raise ValueError(
            f'item must be a template of the key\'s arguments, as in "{{user_id}}", not {item!r}'
        )
    return items
