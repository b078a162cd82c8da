"""Values as Django's own cache keeps them: pickled, so that a model instance comes back with its relations.

Two things are added. A signature keeps whoever can write to Redis from running code here. A list of each
class's fields turns an instance from before a deploy into a miss, where it would lack an attribute.
"""

import dataclasses
import functools
import hmac
import io
import pickle
from collections.abc import Callable
from typing import Any

from django import db
from django.db.models import Model
from django.utils.crypto import salted_hmac

SIGNATURE_BYTES = 32
_UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError)


def evaluated(load: Callable[..., Any], *args: Any) -> Any:
    """What the loader returns, with every QuerySet in it run. Pickling finds them wherever they are.

    Otherwise their queries would run after the load: with no permit, and outside `around`.
    """
    value = load(*args)
    try:
        pickle.dumps(value)
    except Exception as error:
        if isinstance(error, db.Error):  # Any other is the serializer's to report.
            raise
    return value


class SignedPickle:
    def dumps(self, value: Any, /) -> bytes:
        pickler = _Pickler(body := io.BytesIO())
        try:
            pickler.dump(value)
        except _UNPICKLABLE as error:
            raise TypeError(f"{error}. Return only what pickle can write, or pass serializer=") from error
        data = pickle.dumps((pickler.shapes, body.getvalue()))
        return self._signature(data) + data

    def loads(self, signed: bytes, /) -> Any:
        signature, data = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(data)):
            raise ValueError("it is not signed with this SECRET_KEY")
        shapes, body = pickle.loads(data)
        for kind, fields in shapes.items():
            if lacking := _fields(kind) - fields:
                raise ValueError(f"its {kind.__qualname__} lacks {sorted(lacking)}")
        return pickle.loads(body)

    def _signature(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")

    @functools.cached_property
    def _key(self) -> bytes:
        return salted_hmac("cguard.django", "values", algorithm="sha256").digest()


class _Pickler(pickle.Pickler):
    """Notes the fields of each class that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shapes: dict[type, frozenset[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if fields := _fields(kind):
            self.shapes[kind] = fields
        return NotImplemented


@functools.lru_cache(maxsize=1024)
def _fields(kind: Any) -> frozenset[str]:
    """What an instance must have been stored with, to be of use to this code."""
    try:
        pickle.dumps(kind)
    except _UNPICKLABLE:  # It has no name to be found by, like the rows of `values_list(named=True)`.
        return frozenset()
    if issubclass(kind, Model):
        return frozenset(
            f"{field.attname}: {field.get_internal_type()}" for field in kind._meta.concrete_fields
        )
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return frozenset([", ".join(names)] if hasattr(kind, "__slots__") else names)  # Slots go by position.
    if issubclass(kind, tuple):
        return frozenset(f"{name} at {place}" for place, name in enumerate(getattr(kind, "_fields", ())))
    return frozenset(getattr(kind, "model_fields", ()) if hasattr(kind, "__pydantic_private__") else ())
