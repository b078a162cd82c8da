"""Standard JSON for one annotation, and the check that a value survives it.

msgspec reads every type that it knows, because it is the fastest. A type that involves a pydantic class is
left to pydantic, which only the application installs.
"""

import contextlib
import dataclasses
import datetime
import functools
import inspect
import itertools
import json
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = msgspec.json.Decoder().decode

NAN = b"\tnull"
"""JSON has no NaN. Other languages read this as null, and no JSON string holds a tab."""
_NOT_FINITE = {b"NaN": NAN, b"Infinity": b"1e999"}
_STRING_OR_NOT_FINITE = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|NaN|Infinity')


def dumps_plain(value: Any) -> bytes:
    data = _encode(value).encode()
    if any(word in data for word in _NOT_FINITE):
        return _STRING_OR_NOT_FINITE.sub(lambda found: _NOT_FINITE.get(found[0], found[0]), data)
    return data


def loads_plain(data: bytes) -> Any:
    try:
        return _decode(data)
    except msgspec.DecodeError:  # Only `json` reads NaN, infinity, and a lone surrogate from a file's name.
        return json.loads(data.decode())


def is_plain(value: Any) -> bool:
    """Whether it is made of JSON's own types: no tuple, enum or key that is not a string."""
    with contextlib.suppress(TypeError, ValueError):
        return repr(json.loads(_encode(value))) == repr(value)
    return False


class Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    to_plain: Callable[[Any], Any]
    """To dicts, lists and so on. Unlike `encode`, it keeps NaN and infinity."""


def codec_of(annotation: Any) -> Codec:
    if not any(_is_pydantics(part) for part in parts_of(annotation, set())):
        return Codec(
            msgspec.json.Encoder(enc_hook=_as_builtin).encode,
            msgspec.json.Decoder(annotation).decode,
            functools.partial(msgspec.to_builtins, str_keys=True, enc_hook=_as_builtin),
        )
    from pydantic import TypeAdapter

    adapter = TypeAdapter(annotation)
    # A field may have different aliases for reading and writing, so names are safer. They need pydantic 2.11.
    by_name = "by_name" in inspect.signature(adapter.validate_json).parameters
    reading: dict[str, Any] = {"by_alias": False, "by_name": True} if by_name else {}
    writing: dict[str, Any] = {"by_alias": not by_name, "round_trip": True, "warnings": False}
    return Codec(
        functools.partial(adapter.dump_json, **writing),
        functools.partial(adapter.validate_json, **reading),
        functools.partial(adapter.dump_python, mode="json", **writing),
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


def _is_pydantics(part: Any) -> bool:
    return hasattr(part, "__get_pydantic_core_schema__") or hasattr(part, "__pydantic_validator__")


def parts_of(annotation: Any, seen: set[int]) -> Iterator[Any]:
    """The annotation, and all inside it: its arguments, its fields and their names, or what it aliases."""
    yield annotation
    inner = [origin, *get_args(annotation)] if (origin := get_origin(annotation)) else []
    if not origin and id(annotation) not in seen:
        if isinstance(annotation, type) and not _is_pydantics(annotation):
            seen.add(id(annotation))
            inner += itertools.chain(*_fields_of(annotation).items())
        elif _is_alias(annotation):
            seen.add(id(annotation))
            inner.append(annotation.__value__)
    for part in inner:
        yield from parts_of(part, seen)


def _is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"


_fields_of = functools.lru_cache(maxsize=1024)(get_type_hints)
_shared_codec_of = functools.lru_cache(maxsize=1024)(codec_of)


def leniently(plain: Any, annotation: Any) -> Any:
    """Reads each part that fits its annotation, and leaves the others as JSON has them.

    Python does not enforce annotations, so a row may have None in a `str`. The libraries refuse it whole.
    """
    with contextlib.suppress(Exception):
        return _shared_codec_of(annotation).decode(_encode(plain).encode())
    if annotation is Any or not isinstance(plain, (list, dict)):
        return plain
    kind: Any = get_origin(annotation) or annotation
    args = get_args(annotation)
    if kind in (Union, types.UnionType, Annotated) or _is_alias(kind):
        inner = kind.__value__ if _is_alias(kind) else next(arg for arg in args if arg is not type(None))
        return leniently(plain, inner)
    if hasattr(kind, "__mapper__"):
        raise TypeError("an ORM's object is tied to its session")
    if fields := _fields_of(kind):
        given = dict(zip(getattr(kind, "__parameters__", ()), args, strict=False))
        members = plain.items() if isinstance(plain, dict) else zip(fields, plain, strict=True)
        return kind(
            **{name: leniently(each, _filled(fields.get(name, Any), given)) for name, each in members}
        )
    if isinstance(plain, dict):
        key, member = (*args, Any, Any)[:2]
        keys = _shared_codec_of(dict[key, None]).decode(_encode(dict.fromkeys(plain)).encode())  # type: ignore[valid-type]
        return {key: leniently(each, member) for key, each in zip(keys, plain.values(), strict=True)}
    items = map(leniently, plain, itertools.cycle([arg for arg in args if arg is not ...] or [Any]))
    return kind(items) if kind in (tuple, set, frozenset) else list(items)


def _filled(annotation: Any, given: dict[Any, Any]) -> Any:
    """With a generic class's arguments in place of its type variables."""
    if get_origin(annotation) and (variables := annotation.__parameters__):
        return annotation[tuple(given.get(variable, Any) for variable in variables)]
    return given.get(annotation, annotation)


def skips_fields(part: Any) -> bool:
    """Whether it is a class whose instances can differ and yet be equal."""
    return dataclasses.is_dataclass(part) and not all(field.compare for field in dataclasses.fields(part))


def check_same(written: Any, read: Any, by_fields: bool, path: str = "$") -> None:
    """Raises unless they are equal. A list and a tuple count as equal, and so do records' equal fields."""
    if not by_fields and written == read:
        return
    if (ours := _members(written)) and (theirs := _members(read)) and ours[0] is theirs[0]:
        if lost := ours[1].keys() ^ theirs[1].keys():
            raise ValueError(f"{path} would come back with different keys, such as {lost.pop()!r}")
        for name, member in ours[1].items():
            check_same(member, theirs[1][name], by_fields, f"{path}.{name}")
        return
    if written == read or (written != written and read != read):  # NaN is not equal to itself.
        return
    # In the hour that the clocks repeat, times in different zones are never equal.
    are_times = type(read) is datetime.datetime and isinstance(written, datetime.datetime)
    if not (are_times and written.isoformat() == read.isoformat()):
        kind = "changed" if type(written) is type(read) else f"as {type(read).__name__}"
        raise ValueError(f"the {type(written).__name__} at {path} would come back {kind}")


def _members(value: Any) -> tuple[type, dict[Any, Any]] | None:
    """A container's kind, and its members by name or position."""
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return list, dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict, dict(value)
    if hasattr(value, "__pydantic_private__"):
        return type(value), dict(value) | (value.__pydantic_private__ or {})
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else None
    if fields := fields or getattr(value, "__attrs_attrs__", None):
        return type(value), {field.name: getattr(value, field.name) for field in fields}
    return None
