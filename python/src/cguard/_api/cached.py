"""A function whose arguments make a key."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from cguard._api.base import BaseGuard, read_of
from cguard._api.keys import ItemTemplate, Template, signature_of
from cguard._api.options import Options, Unpack
from cguard._api.serializer import serializer_for
from cguard._api.tags import Tags, listed, tag_bytes, tags_of
from cguard._api.typed import Exact, IgnoringSelf, Loose, OnlyCls, OnlySelf
from cguard._cache.policy import Policy
from cguard._cache.read import Read
from cguard._cache.settings import Duration, check_seconds, log
from cguard._cache.warm import Warmed, warm
from cguard._runtime import Job

P = ParamSpec("P")
R = TypeVar("R")
Done = TypeVar("Done")
Warm = TypeVar("Warm")


class CachedOptions(Options, total=False):
    item: str | None
    tags: Tags
    soft: bool
    hold: Duration | None


class CachingGuard(BaseGuard, Generic[Done, Warm]):
    """Its parameters are what an invalidation and a warm-up return: values, or coroutines for them."""

    @overload
    def cached(
        self, template: str, **options: Unpack[CachedOptions]
    ) -> Callable[[Callable[P, R]], Exact[P, P, R, Done, Warm]]: ...

    @overload
    def cached(  # type: ignore[overload-overlap]
        self, template: str, *, ignore: OnlySelf, **options: Unpack[CachedOptions]
    ) -> IgnoringSelf[Done, Warm]: ...

    @overload
    def cached(  # type: ignore[overload-overlap]
        self, template: str, *, ignore: OnlyCls, **options: Unpack[CachedOptions]
    ) -> Callable[[Callable[Concatenate[Any, P], R]], Exact[..., P, R, Done, Warm]]: ...

    @overload
    def cached(
        self, template: str, *, ignore: Collection[str], **options: Unpack[CachedOptions]
    ) -> Callable[[Callable[P, R]], Loose[P, R, Done, Warm]]: ...

    def cached(self, template: str, *, ignore: Collection[str] = (), **options: Any) -> Any:
        """Caches a function under the key that its arguments make in `template`."""
        if not isinstance(template, str):
            raise TypeError(
                f'cached needs a key template, as in cached("user:{{user_id}}"), not {template!r}'
            )
        return lambda function: self._wrap(
            function, CachedFunction(self, function, template, ignore, **options)
        )

    def _wrap(self, function: Callable[..., Any], cached: "CachedFunction") -> Any:
        raise NotImplementedError


class CachedFunction:
    def __init__(
        self,
        guard: BaseGuard,
        function: Callable[..., Any],
        template: str,
        ignore: Collection[str],
        /,
        item: str | None = None,
        tags: Tags = (),
        soft: bool = False,
        hold: Duration | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"cached needs a function, not a {type(function).__name__}: put @cached below that"
            )
        keys = guard._templates[template] = Template(template, guard._templates)
        ignore = {ignore} if isinstance(ignore, str) else set(ignore)
        _check_parameters(function, template, keys, ignore)
        _warn_if_shared(guard, template, function)
        self._guard, self._function, self._soft = guard, function, soft
        self._hold = None if hold is None else check_seconds("hold", hold)
        # What is left out of the key is usually a session or a request, which a later refresh must not use.
        defaults = guard._defaults | {"background": False} if ignore - {"self", "cls"} else guard._defaults
        self.policy = guard._new_policy(template, options, defaults)
        self.serializer = self.policy.serializer or serializer_for(function)
        self.key_of_call, self._key = _compile(keys, function, ignore), keys.compile(function, ignore)
        items = _item_template(keys, item, self.policy)
        self.item_of_call = _compile(items, function, ignore) if items else None
        self._item = items.compile(function, ignore) if items else None
        self._template = template
        tags = listed(tags)
        self._tag_functions = [tag for tag in tags if callable(tag)]
        self._tag_templates = [
            _compile(_tag_template(tag), function, ignore) for tag in tags if not callable(tag)
        ]

    def read(
        self, key: bytes, policy: Policy, serializer: Any, item: bytes | None, args: Any, kwargs: Any
    ) -> Read:
        def tags(row: Any) -> list[bytes]:
            """The function's own template is a tag too, for `invalidate_all`."""
            names = (tag(*args, **kwargs) for tag in self._tag_templates)
            return tags_of([self._template, *names, *self._tag_functions], policy.prefix, row)

        read = read_of(key, policy, serializer, item, functools.partial(self._function, *args, **kwargs), ())
        read.tags = tags
        read.is_current = lambda: self.key_of_call(*args, **kwargs) == key
        return read

    def attach(self, wrapper: Any, finish: Callable[[Any], Any], deliver: Callable[[Job], Any]) -> Any:
        """The wrapper stays a plain function, so that it binds as a method and frameworks can inspect it."""
        functools.update_wrapper(wrapper, self._function)
        wrapper.stats = self.policy.stats
        wrapper.key = lambda *args, **kwargs: self._key(*args, **kwargs).decode("utf-8", "surrogateescape")
        wrapper.invalidate = lambda *args, **kwargs: deliver(self._invalidation(args, kwargs, created=False))
        wrapper.created = lambda *args, **kwargs: deliver(self._invalidation(args, kwargs, created=True))
        wrapper.invalidate_all = lambda: deliver(
            self._guard._tag_invalidation([self._template], self._soft, self._hold)
        )
        wrapper.warm = lambda calls, concurrency=8: finish(self._warm(calls, concurrency))
        return wrapper

    def _invalidation(self, args: tuple[Any, ...], kwargs: dict[str, Any], created: bool) -> Job:
        gate = self.policy.filter
        added = (gate, self._item(*args, **kwargs)) if created and self._item and gate is not None else None
        key = self._key(*args, **kwargs)
        return self._guard._invalidation([key], self._soft and not created, self._hold, added)

    async def _warm(self, calls: Iterable[Any], concurrency: int) -> Warmed:
        item = self.item_of_call or (lambda *_: None)
        arguments = (call if isinstance(call, tuple) else (call,) for call in calls)
        reads = (
            self.read(self.key_of_call(*args), self.policy, self.serializer, item(*args), args, {})
            for args in arguments
        )
        return await warm(self._guard._engine(), reads, concurrency)


def _compile(template: Template, function: Callable[..., Any], ignore: set[str]) -> Callable[..., bytes]:
    """A function from a call's arguments to the template's text.

    A decorator below ours may supply an ignored parameter itself, which shifts the positional arguments
    while the signature stays the same. So a call is read in every possible way, and all must agree.
    """
    parameters, is_wrapped = signature_of(function).parameters, hasattr(function, "__wrapped__")
    doubtful = [
        name
        for name in ignore - {"self", "cls"}
        if is_wrapped and parameters[name].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
    ]
    subsets = (some for size in range(len(doubtful) + 1) for some in itertools.combinations(doubtful, size))
    readings = [template.compile(function, supplied) for supplied in subsets]

    def agreed(*args: Any, **kwargs: Any) -> bytes:
        texts = set()
        for reading in readings:
            with contextlib.suppress(TypeError, AttributeError):
                texts.add(reading(*args, **kwargs))
        if len(texts) > 1:
            raise TypeError(
                f"cannot tell the key of this call of {function.__qualname__}, because another decorator may "
                f"supply {sorted(doubtful)}: pass the other arguments by keyword"
            )
        return texts.pop() if texts else readings[0](*args, **kwargs)

    return agreed if doubtful else readings[0]


def _check_parameters(function: Callable[..., Any], template: str, keys: Template, ignore: set[str]) -> None:
    parameters = signature_of(function).parameters.keys()
    if left_out := sorted(parameters - keys.parameters - ignore):
        raise ValueError(
            f"{template!r} leaves out {left_out}, so calls that differ there would share a key. "
            f"Put them in the template, or pass ignore={left_out} if they do not change the result"
        )
    if stray := sorted(ignore - (parameters - keys.parameters)):
        raise ValueError(f"ignore={stray} must name parameters that are not in the template")


def _warn_if_shared(guard: BaseGuard, template: str, function: Callable[..., Any]) -> None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    place = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(function)
    if (first := guard._functions.setdefault(template, place)) != place:
        log.warning(
            "%s and %s share the template %r, so each gets the other's results", first, place, template
        )


def _tag_template(tag: object) -> Template:
    """Like an item, it escapes nothing: the application spells the tag itself when it invalidates it."""
    return ItemTemplate(tag_bytes(tag, b"").decode("utf-8", "surrogateescape"))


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
