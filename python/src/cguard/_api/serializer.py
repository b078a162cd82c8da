"""The default serializer: standard JSON, read back as the type that a loader's annotation names.

Python does not enforce annotations. A value that does not fit its own begins with white space, which other
languages skip. That is a mark of the annotation, so that code with another one does not take the value for
right. The value after it is plain JSON, or with `_IN_PARTS` is read as its annotation says wherever it fits.
"""

import contextlib
import functools
import inspect
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, get_args, get_type_hints

from cguard._api import codec
from cguard._api.codec import NAN, Codec, dumps_plain, loads_plain

_MARKED, _IN_PARTS = b" ", b"\r"


class Serializer(Protocol):
    """Modules such as `orjson` and `msgpack` fit as they are."""

    def dumps(self, value: Any, /) -> bytes | str: ...

    def loads(self, data: bytes, /) -> Any: ...


class _Typed(NamedTuple):
    annotation: Any
    codec: Codec
    mark: bytes
    by_fields: bool
    """Whether `==` cannot tell that a value has survived."""


class Json:
    """Compact, standard JSON, which other languages can read. `Json(list[Product])` reads that type."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation, self._unusable = annotation, ""

    def dumps(self, value: Any, /) -> bytes:
        """Refuses a value that would come back changed, unless the `json` module can write it."""
        typed, misfit = self._typed, ""
        if typed:
            try:
                return self._dumps_typed(value, typed)
            except Exception as error:
                misfit = f"it does not fit {inspect.formatannotation(typed.annotation)}: {error}"
        try:
            data = dumps_plain(value)
        except TypeError as error:
            raise TypeError(
                f"{misfit or self._unusable or error}. The loader's return annotation, or serializer="
                "cguard.Json(type), must name the value's exact type, made of dataclasses, pydantic models "
                "and standard types: copy an ORM's object into one. Or pass serializer=pickle"
            ) from None
        return typed.mark + data if typed else _MARKED + data if NAN in data else data

    def _dumps_typed(self, value: Any, typed: _Typed) -> bytes:
        try:
            read = typed.codec.decode(data := typed.codec.encode(value))
            codec.check_same(value, read, typed.by_fields)
            if len(typed.codec.encode(read)) != len(data) and codec.is_plain(value):
                raise ValueError("it is equal but not the same, as 3.0 is to 3")
            return data
        except Exception:
            with contextlib.suppress(Exception):
                if not codec.is_plain(value):
                    data = typed.mark + _IN_PARTS + dumps_plain(typed.codec.to_plain(value))
                    codec.check_same(value, self.loads(data), typed.by_fields)
                    return data
            raise

    def loads(self, data: bytes, /) -> Any:
        return self._loads_marked(data.replace(NAN, b"NaN")) if data[:1] == _MARKED else self._decode(data)

    def _loads_marked(self, data: bytes) -> Any:
        if not (typed := self._typed) or not data.startswith(typed.mark):
            return self._decode(data)
        plain, in_parts = loads_plain(data), data.startswith(_IN_PARTS, len(typed.mark))
        return codec.leniently(plain, typed.annotation) if in_parts else plain

    @functools.cached_property
    def _decode(self) -> Callable[[bytes], Any]:
        return self._typed.codec.decode if self._typed else loads_plain

    def _resolved(self) -> Any:
        return self._annotation

    @functools.cached_property
    def _typed(self) -> _Typed | None:
        """Made at first use, when the names in a forward reference exist."""
        try:
            if (annotation := self._resolved()) is not Any:
                parts = list(codec.parts_of(annotation, set()))
                by_fields = any(map(codec.skips_fields, parts))
                return _Typed(annotation, codec.codec_of(annotation), _mark_of(parts), by_fields)
        except Exception as error:
            self._unusable = f"its annotation cannot be used: {error}"
        return None


def _mark_of(parts: list[Any]) -> bytes:
    """A checksum of the classes and fields. `Product | None` has that of `Product`, as in a batch."""
    classes = [part for part in parts if isinstance(part, type) and part is not type(None)]
    names = [kind.__qualname__ for kind in classes if kind.__module__ not in ("types", "typing")]
    checksum = zlib.crc32(ascii([names, [part for part in parts if type(part) is str]]).encode())
    return _MARKED + f"{checksum & 0xFFFF:016b}".replace("0", " ").replace("1", "\n").encode()


class _Returned(Json):
    """For a return annotation, which may be a string or hold one."""

    def __init__(self, annotation: Any, module: str, batch: bool) -> None:
        super().__init__(annotation)
        self._module, self._batch = module, batch

    def _resolved(self) -> Any:
        names = getattr(sys.modules.get(self._module), "__dict__", {})
        holder = types.SimpleNamespace(__annotations__={"return": self._annotation})
        returned = get_type_hints(holder, names, {}, include_extras=True)["return"]
        if self._batch:
            return get_args(returned)[1] if len(get_args(returned)) == 2 else Any
        return returned


PLAIN = Json()
_returned = functools.lru_cache(maxsize=1024)(_Returned)


def serializer_for(function: Callable[..., Any], batch: bool = False) -> Serializer:
    """The default for a loader. A batch's loader returns a mapping, of which each value is cached."""
    while isinstance(function, functools.partial):
        function = function.func
    try:
        annotation = function.__annotations__.get("return")
        return PLAIN if annotation is None else _returned(annotation, function.__module__, batch)
    except TypeError:  # It cannot be hashed.
        return _Returned(annotation, function.__module__, batch)
    except AttributeError:
        return PLAIN
    except NameError:  # Python 3.14 evaluates annotations on access, and a name does not exist yet.
        if sys.version_info >= (3, 14):
            import annotationlib

            texts = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
            return _returned(texts.get("return", Any), function.__module__, batch)
        raise
