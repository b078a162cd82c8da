"""A function whose arguments make a key."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from cguard._api.base import BaseGuard, read_of
from cguard._api.keys import ItemTemplate, Template, signature_of
from cguard._api.options import Options, policy_of
from cguard._api.serializer import serializer_for
from cguard._cache.read import Policy, Read
from cguard._cache.settings import check_seconds, log
from cguard._cache.stats import Stats
from cguard._cache.warm import Warmed, warm
from cguard._runtime import Job


class CachedFunction:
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
        _warn_if_shared(guard, template, function)
        self._guard, self._function, self._soft = guard, function, soft
        self._hold = None if hold is None else check_seconds("hold", hold)
        # What is left out of the key is usually a session or a request, which a later refresh must not use.
        defaults = guard._defaults | {"background": False} if ignore - {"self", "cls"} else guard._defaults
        self.policy = policy_of(defaults, options, guard.stats.setdefault(template, Stats()))
        self.serializer = self.policy.serializer or serializer_for(function)
        self.key_of_call, self._key = _compile(keys, function, ignore), keys.compile(function, ignore)
        items = _item_template(keys, item, self.policy)
        self.item_of_call = _compile(items, function, ignore) if items else None
        self._item = items.compile(function, ignore) if items else None

    def read(
        self, key: bytes, policy: Policy, serializer: Any, item: bytes | None, args: Any, kwargs: Any
    ) -> Read:
        read = read_of(key, policy, serializer, item, self._function, args, kwargs)
        read.is_current = lambda: self.key_of_call(*args, **kwargs) == key
        return read

    def attach(self, wrapper: Any, finish: Callable[[Any], Any], deliver: Callable[[Job], Any]) -> Any:
        """The wrapper stays a plain function, so that it binds as a method and frameworks can inspect it."""
        functools.update_wrapper(wrapper, self._function)
        wrapper.stats = self.policy.stats
        wrapper.key = lambda *args, **kwargs: self._key(*args, **kwargs).decode("utf-8", "surrogateescape")
        wrapper.invalidate = lambda *args, **kwargs: deliver(self._invalidation(args, kwargs, created=False))
        wrapper.created = lambda *args, **kwargs: deliver(self._invalidation(args, kwargs, created=True))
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
