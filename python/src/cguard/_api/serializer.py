"""Values to standard JSON and back, as the type that a loader's annotation names.

msgspec reads every type that it knows, because it is the fastest. A type that involves a pydantic class is
left to pydantic, which only the application installs.
"""

import dataclasses
import datetime
import functools
import inspect
import json
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, get_args, get_type_hints

import msgspec

# Python does not enforce annotations. JSON that does not fit its own starts with this, and is read untyped.
_UNTYPED = b" "

_encode_plain = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_decode_plain = msgspec.json.Decoder().decode


class Serializer(Protocol):
    """Modules such as `orjson` and `msgpack` fit as they are."""

    def dumps(self, value: Any, /) -> bytes | str: ...

    def loads(self, data: bytes, /) -> Any: ...


class Json:
    """Compact, standard JSON, which other languages can read. `Json(list[Product])` reads that type."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation = annotation

    def dumps(self, value: Any, /) -> bytes:
        """Refuses a value that would come back changed, unless the `json` module can write it."""
        codec, misfit = self._codec, None
        if codec.encode:
            try:
                data = codec.encode(value)
                _check_same(value, codec.decode(data), "$")
                return data
            except Exception as error:
                misfit = f"it does not fit {inspect.formatannotation(self._resolved())}: {error}"
        try:
            return (_UNTYPED if misfit else b"") + _encode_plain(value).encode()
        except TypeError as error:
            raise TypeError(
                f"{misfit or codec.unusable or error}. The loader's return annotation, or serializer="
                "cguard.Json(type), must name the value's exact type, made of dataclasses, pydantic models "
                "and standard types: copy an ORM's object into one. Or pass serializer=pickle"
            ) from None

    def loads(self, data: bytes, /) -> Any:
        return _loads_plain(data) if data[:1] == _UNTYPED else self._codec.decode(data)

    def _resolved(self) -> Any:
        return self._annotation

    @functools.cached_property
    def _codec(self) -> "_Codec":
        """Made at first use, when the names in a forward reference exist."""
        try:
            return _codec_of(self._resolved())
        except Exception as error:
            return _Codec(None, _loads_plain, f"its annotation cannot be used: {error}")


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


class _Codec(NamedTuple):
    encode: Callable[[Any], bytes] | None
    """None for plain JSON."""
    decode: Callable[[bytes], Any]
    unusable: str = ""
    """Why an annotation is ignored."""


def _codec_of(annotation: Any) -> _Codec:
    if annotation is Any:
        return _Codec(None, _loads_plain)
    if not any(_is_pydantics(part) for part in _parts(annotation, set())):
        return _Codec(
            msgspec.json.Encoder(enc_hook=_as_builtin).encode, msgspec.json.Decoder(annotation).decode
        )
    from pydantic import TypeAdapter

    adapter = TypeAdapter(annotation)
    # A field may have different aliases for reading and writing, so names are safer. They need pydantic 2.11.
    by_name = "by_name" in inspect.signature(adapter.validate_json).parameters
    return _Codec(
        functools.partial(adapter.dump_json, by_alias=not by_name, round_trip=True, warnings=False),
        functools.partial(adapter.validate_json, by_alias=False, by_name=True)
        if by_name
        else adapter.validate_json,
    )


def _as_builtin(value: Any) -> Any:
    """For what only acts as a dict or a tuple, such as a database driver's rows."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def _loads_plain(data: bytes) -> Any:
    try:
        return _decode_plain(data)
    except msgspec.DecodeError:  # Only `json` reads back a lone surrogate, as from a file's name.
        return json.loads(data.decode())


def _is_pydantics(part: Any) -> bool:
    return hasattr(part, "__get_pydantic_core_schema__") or hasattr(part, "__pydantic_validator__")


def _parts(annotation: Any, seen: set[int]) -> Iterator[Any]:
    """The annotation, and those inside it: its arguments, its fields', or what it is an alias of."""
    yield annotation
    inner = [*get_args(annotation)]
    if id(annotation) not in seen:
        if isinstance(annotation, type):
            seen.add(id(annotation))
            inner += get_type_hints(annotation).values()
        elif type(annotation).__name__ == "TypeAliasType":
            seen.add(id(annotation))
            inner.append(annotation.__value__)
    for part in inner:
        yield from _parts(part, seen)


def _check_same(written: Any, read: Any, path: str) -> None:
    """Raises unless they are equal. A list and a tuple count as equal, and so do records' equal fields."""
    if written == read:
        return
    # In the hour that the clocks repeat, times in different zones are never equal.
    if type(read) is datetime.datetime and isinstance(written, datetime.datetime):
        if written.isoformat() == read.isoformat():
            return
    elif (ours := _members(written)) and (theirs := _members(read)) and ours[0] is theirs[0]:
        if lost := ours[1].keys() ^ theirs[1].keys():
            raise ValueError(f"{path} would come back with different keys, such as {lost.pop()!r}")
        for name, member in ours[1].items():
            _check_same(member, theirs[1][name], f"{path}.{name}")
        return
    kind = "changed" if type(written) is type(read) else f"as {type(read).__name__}"
    raise ValueError(f"the {type(written).__name__} at {path} would come back {kind}")


def _members(value: Any) -> tuple[type, dict[Any, Any]] | None:
    """A container's kind, and its members by name or position."""
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return list, dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict, dict(value)
    if dataclasses.is_dataclass(value):
        return type(value), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__pydantic_private__"):
        return type(value), dict(value) | (value.__pydantic_private__ or {})
    return None
