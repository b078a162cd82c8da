"""Keys and filter items, from values and from templates such as "user:{user_id}"."""

import datetime
import enum
import inspect
import re
import string
import uuid
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

Key = str | bytes
_PRINTED = (str, int, float, Decimal, uuid.UUID, datetime.date, datetime.time)
_LIKE_NONE = re.compile("%(25)*none")
_FIELD = re.compile(r"(\w+)((?:\.\w+)*)")


def to_bytes(key: Key) -> bytes:
    if isinstance(key, str):
        return key.encode("utf-8", "surrogateescape")
    if isinstance(key, bytes):
        return key
    raise TypeError(f"a key must be str or bytes, not {type(key).__name__}")


def printable(key: bytes) -> str:
    return key.decode("utf-8", "backslashreplace")


def _text(value: object, spec: str = "") -> str:
    """Only for types whose text tells their values apart: a default `repr` would not."""
    if isinstance(value, enum.Enum):
        return _text(value.value, spec)
    if isinstance(value, _PRINTED):
        text = format(value, spec)
        return f"%25{text[1:]}" if text[:1] == "%" and _LIKE_NONE.fullmatch(text) else text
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


def _field_text(value: object, spec: str, separator: str) -> str:
    text = _text(value, spec)
    if separator and value is not None:
        escaped = "".join(f"%{byte:02X}" for byte in separator.encode())
        return text.replace("%", "%25").replace(separator, escaped)
    return text


class Template:
    """A key with a function's arguments in it.

    Each field but the last has the character that follows it escaped, so that ("a:b", "c") and
    ("a", "b:c") make different keys. An argument whose colons would make the key of one of `others`
    is refused.
    """

    def __init__(self, template: str, others: Mapping[str, "Template"]) -> None:
        self._template, self._others = template, others
        self._literals = [""]
        self.fields: list[str] = []
        self._specs: list[str] = []
        for literal, field, spec, conversion in string.Formatter().parse(template):
            self._literals[-1] += literal
            if field is None:
                continue
            if conversion or "{" in (spec or "") or not _FIELD.fullmatch(field):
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
        signature = inspect.signature(function)
        if unknown := self.parameters - signature.parameters.keys():
            raise ValueError(f"{self._template!r} names {sorted(unknown)}, which {function!r} does not take")
        # Only identifiers go into the source. All text is passed in by name.
        scope: dict[str, Any] = {"_cg_field": _field_text, "_cg_int": int, "_cg_type": type}

        def constant(value: object) -> _Name:
            name = f"_cg_{len(scope)}"
            scope[name] = value
            return _Name(name)

        parts = [f"{{{constant(self._literals[0])}}}"]
        for field, spec, separator, literal in zip(
            self.fields, self._specs, self._separators, self._literals[1:], strict=False
        ):
            text = f"_cg_field({field}, {constant(spec)}, {constant(separator)})"
            if not spec and separator != "-":
                text = f"{field} if _cg_type({field}) is _cg_int else {text}"
            parts.append(f"{{{text}}}{{{constant(literal)}}}" if literal else f"{{{text}}}")
        parameters = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else constant(p.default))
            for p in signature.parameters.values()
            if p.name not in without
        ]
        numeric = " and ".join(["True", *(f"_cg_type({field}) is _cg_int" for field in self.fields)])
        exec(
            f"def key{inspect.Signature(parameters)}:\n"
            f" _cg_key = f'{''.join(parts)}'.encode('utf-8', 'surrogateescape')\n"
            f" return _cg_key if {numeric} else {constant(self._unless_anothers)}(_cg_key)",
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


class _Name(str):
    """Appears in a signature's text as a name, not a string."""

    def __repr__(self) -> str:
        return str(self)
