"""The `tags` option: names, and functions of the loaded value."""

from collections.abc import Callable, Iterable
from typing import Any

from cguard._api.keys import Key, to_bytes
from cguard._cache.settings import printable
from cguard._protocol import LONGEST_TAG, MOST_TAGS

Tag = Key | Callable[[Any], Key | Iterable[Key | None] | None]
Tags = Tag | Iterable[Tag] | None


def listed(tags: Any) -> list[Any]:
    """One tag may stand alone. None is no tag, as when a function of the row finds an empty column."""
    are_many = isinstance(tags, Iterable) and not isinstance(tags, (str, bytes))
    return [tag for tag in (tags if are_many else [tags]) if tag is not None]


def tag_bytes(tag: object, prefix: bytes) -> bytes:
    if not isinstance(tag, (str, bytes)):
        raise TypeError(f'a tag must be str or bytes, as in "cat:7", not {tag!r}')
    name = prefix + to_bytes(tag)
    if len(name) > LONGEST_TAG:
        raise ValueError(f"the tag {printable(name[:40])!r}... is longer than {LONGEST_TAG} bytes")
    return name


def tags_of(tags: Iterable[Tag], prefix: bytes, row: Any) -> list[bytes]:
    """An absence has no value to call a function with, so it gets only the names."""
    names: dict[bytes, None] = {}
    for tag in tags:
        found = [tag] if not callable(tag) else [] if row is None else listed(tag(row))
        names.update((tag_bytes(name, prefix), None) for name in found)
    if len(names) > MOST_TAGS:
        raise ValueError(f"an entry may have {MOST_TAGS} tags, and this one would have {len(names)}")
    return list(names)
