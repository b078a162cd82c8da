"""Keys and filter items, from values and from templates such as "user:{user_id}"."""

import dataclasses
import datetime
import enum
import hashlib
import inspect
import keyword
import re
import string
import sys
import uuid
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from cguard._cache.settings import printable

Key = str | bytes
_PRINTED = (str, int, float, Decimal, uuid.UUID, datetime.date, datetime.time, datetime.timedelta)
_SCALARS = (*_PRINTED, bytes, enum.Enum)
_LITERALS = frozenset({str, int, float, bool, bytes, type(None)})
_LIKE_RESERVED = re.compile("%(25)*(none|%[0-9A-F]{40})")
"""Strings that look like None or like a digest, or like such a string once it is escaped."""


def to_bytes(key: Key) -> bytes:
    if isinstance(key, str):
        return key.encode("utf-8", "surrogateescape")
    if isinstance(key, bytes):
        return key
    raise TypeError(f"a key must be str or bytes, not {type(key).__name__}")


def _text(value: object, spec: str = "") -> str:
    """Only for types whose text tells their values apart: a default `repr` would not."""
    if isinstance(value, enum.Enum):
        return _text(value.value, spec)
    if isinstance(value, _PRINTED):
        text = format(value, spec)
        return f"%25{text[1:]}" if text[:1] == "%" and _LIKE_RESERVED.fullmatch(text) else text
    if isinstance(value, bytes):
        return _text(value.decode("utf-8", "surrogateescape"))
    if value is None:
        return "%none"  # Not "None", which is somebody's name.
    raise TypeError(
        f"a {type(value).__name__} cannot be part of a key or an id: "
        "use a string, number, UUID, date or enum, or one of its attributes, as in {user.id}"
    )


def item_bytes(item: object) -> bytes:
    return to_bytes(_text(item))


def _spelling(value: Any) -> str:
    """Text that only this value has, the same in every process. Changing it would change users' keys."""
    kind = type(value)
    if kind in _LITERALS:
        return ascii(value)
    if isinstance(value, enum.Enum):
        return _spelling(value.value)
    if isinstance(value, (list, tuple)):
        name = kind.__qualname__ if hasattr(kind, "_fields") else "" if isinstance(value, list) else "tuple"
        return f"{name}[{','.join(_spellings(value))}]"
    if isinstance(value, (set, frozenset)):
        return f"set({','.join(sorted(_spellings(value)))})"
    if isinstance(value, OrderedDict):
        return f"ordered{_spelling([*value.items()])}"
    if isinstance(value, dict):
        # A subclass's own methods may hide some of its contents, as Django's QueryDict does.
        pairs = map(":".join, zip(_spellings(dict.keys(value)), _spellings(dict.values(value)), strict=True))
        return f"{{{','.join(sorted(pairs))}}}"
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return f"{kind.__qualname__}{_spelling(fields)}"
    if hasattr(kind, "__pydantic_private__"):
        # `exclude_unset` lets a function tell a default from a given value.
        return f"{kind.__qualname__}{_spelling([dict(value), value.model_fields_set])}"
    if isinstance(value, str):
        return ascii(str.__str__(value))
    text = _text(value)
    return f"{next(base for base in (bytes, *_PRINTED) if isinstance(value, base)).__name__}({text!a})"


def _spellings(values: Collection[Any]) -> Iterator[str]:
    return map(ascii if _LITERALS.issuperset(map(type, values)) else _spelling, values)


def _field_text(value: object, spec: str, separator: str) -> str:
    if value is None or isinstance(value, _SCALARS):
        text = _text(value, spec)
        if separator and value is not None and ("%" in text or separator in text):
            escaped = "".join(f"%{byte:02X}" for byte in separator.encode())
            return text.replace("%", "%25").replace(separator, escaped)
        return text
    # No separator is one of these characters, and no string's text has this form.
    return "%%" + hashlib.blake2b(_spelling(value).encode(), digest_size=20).hexdigest().upper()


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Python 3.14 would evaluate the annotations, whose names may not exist at run time."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


class Template:
    """A key with a function's arguments in it.

    Each field but the last has the character that follows it escaped, so that ("a:b", "c") and
    ("a", "b:c") make different keys. An argument whose colons would make the key of one of `others`
    is refused. A dict, list, tuple, set or record appears as a digest of its contents.
    """

    _field_text = staticmethod(_field_text)

    def __init__(self, template: str, others: Mapping[str, "Template"]) -> None:
        self._template, self._others = template, others
        self._literals = [""]
        self.fields: list[str] = []
        self._specs: list[str] = []
        for literal, field, spec, conversion in string.Formatter().parse(template):
            self._literals[-1] += literal
            if field is None:
                continue
            if conversion or "{" in (spec or "") or not all(map(_is_name, field.split("."))):
                raise ValueError(f"{template!r}: write each field as {{name}} or {{name.attribute}}")
            self.fields.append(field)
            self._specs.append(spec or "")
            self._literals.append("")
        self._separators = [*self._escaped_characters(), ""]
        self._colons = "".join(self._literals).count(":")
        # Other fields have no colon, where one follows them.
        *firsts, last = (re.escape(to_bytes(literal)) for literal in self._literals)
        self._pattern = re.compile(b"[^:]*".join(firsts) + b".*" * bool(firsts) + last, re.DOTALL)

    def _escaped_characters(self) -> list[str]:
        separators = [literal[:1] for literal in self._literals[1:-1]]
        if any(separator in "%0123456789ABCDEF" for separator in separators):
            raise ValueError(
                f"{self._template!r}: put a separator such as ':' between fields, or keys can collide"
            )
        return separators

    def _unless_anothers(self, key: bytes) -> bytes:
        if key.count(b":") > self._colons:
            for other in list(self._others.values()):
                if other._colons > self._colons and other._pattern.fullmatch(key):
                    raise ValueError(
                        f"these arguments of {self._template!r} make {printable(key)!r}, "
                        f"which is a key of {other._template!r}: give the two templates different prefixes"
                    )
        return key

    @property
    def parameters(self) -> set[str]:
        return {field.partition(".")[0] for field in self.fields}

    def compile(self, function: Callable[..., Any], without: Collection[str] = ()) -> Callable[..., bytes]:
        """A function with the parameters of `function`, so that Python binds them, quickly and strictly."""
        signature = signature_of(function)
        if unknown := self.parameters - signature.parameters.keys():
            raise ValueError(f"{self._template!r} names {sorted(unknown)}, which {function!r} does not take")
        # Only identifiers go into the source. All text is passed in by name.
        scope: dict[str, Any] = {
            "_cg_field": self._field_text,
            "_cg_int": int,
            "_cg_str": str,
            "_cg_type": type,
        }

        def constant(value: object) -> _Name:
            name = f"_cg_{len(scope)}"
            scope[name] = value
            return _Name(name)

        def joined(texts: list[str]) -> str:
            first, *others = (f"{{{constant(literal)}}}" if literal else "" for literal in self._literals)
            body = "".join(f"{{{text}}}{literal}" for text, literal in zip(texts, others, strict=True))
            return f"f'{first}{body}'.encode('utf-8', 'surrogateescape')"

        # Most arguments are integers, or strings with nothing to escape. Those need no call.
        escaped, are_plain = [], ["True"]
        for field, spec, separator in zip(self.fields, self._specs, self._separators, strict=False):
            escaped.append(f"_cg_field({field}, {constant(spec)}, {constant(separator)})")
            lacks = (f"{constant(special)} not in {field}" for special in {"%", ":", separator} - {""})
            is_plain = " and ".join([f"_cg_type({field}) is _cg_str", *lacks])
            if separator != "-":
                is_plain = f"_cg_type({field}) is _cg_int or {is_plain}"
            are_plain.append("False" if spec else f"({is_plain})")
        parameters = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else constant(p.default))
            for p in signature.parameters.values()
            if p.name not in without
        ]
        exec(
            f"def key{inspect.Signature(parameters)}:\n"
            f" if {' and '.join(are_plain)}: return {joined(self.fields)}\n"
            f" return {constant(self._unless_anothers)}({joined(escaped)})",
            scope,
        )
        build: Callable[..., bytes] = scope["key"]
        build.__qualname__ = getattr(function, "__qualname__", "key")
        return build


class ItemTemplate(Template):
    """Escapes nothing: an item must be spelled as the application spells it in a rebuild."""

    def __init__(self, template: str) -> None:
        super().__init__(template, {})

    def _escaped_characters(self) -> list[str]:
        return [""] * (len(self.fields) - 1)

    @staticmethod
    def _field_text(value: object, spec: str, separator: str) -> str:
        return _text(value, spec)


class _Name(str):
    """Appears in a signature's text as a name, not a string."""

    def __repr__(self) -> str:
        return str(self)
