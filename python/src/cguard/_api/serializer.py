"""Values to bytes and back."""

import json
from typing import Any, Protocol

from cguard._api.keys import printable
from cguard.errors import SerializationError


class Serializer(Protocol):
    """Modules such as `orjson` and `msgpack` fit as they are."""

    def dumps(self, value: Any, /) -> bytes | str: ...

    def loads(self, data: bytes, /) -> Any: ...


class Json:
    """Compact, standard JSON, which other languages can read."""

    _encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    _decode = json.JSONDecoder().decode

    def dumps(self, value: Any, /) -> str:
        return self._encode(value)

    def loads(self, data: bytes, /) -> Any:
        return self._decode(data.decode())


def serialize(serializer: Serializer, key: bytes, value: Any) -> bytes | None:
    """None is an absence, which has no bytes."""
    if value is None:
        return None
    try:
        data = serializer.dumps(value)
        return data.encode() if isinstance(data, str) else bytes(memoryview(data))
    except Exception as error:
        raise SerializationError(
            f"cannot serialize the {type(value).__name__} loaded for {printable(key)!r}: {error}"
        ) from error


def deserialize(serializer: Serializer, key: bytes, data: bytes | None) -> Any:
    try:
        return None if data is None else serializer.loads(data)
    except Exception as error:
        raise SerializationError(
            f"cannot read the value cached under {printable(key)!r}: {error}. "
            "Was it written with another serializer?"
        ) from error
