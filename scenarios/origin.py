"""A database of versioned rows. It knows which answers are right, because it knows every write."""

import random
import threading
from collections import Counter
from typing import Any

Row = dict[str, int] | None


class OriginError(Exception):
    """What a failed query raises."""


class Origin:
    """Every tenth row does not exist until it is first written. Any number of queries can run at once."""

    def __init__(self, failing: float, seed: int) -> None:
        self._failing, self._seed = failing, seed
        self._queries: Counter[int] = Counter()
        self._versions: dict[int, int] = {}
        self._invalidated: dict[int, int] = {}
        self._lock = threading.Lock()

    @property
    def loads(self) -> int:
        return self._queries.total()

    def query(self, ids: list[int]) -> list[Row] | OriginError:
        """The seed decides whether a row's nth query fails, so both caches meet the same luck."""
        with self._lock:
            self._queries[ids[0]] += 1
            if random.Random(f"{self._seed} {ids[0]} {self._queries[ids[0]]}").random() < self._failing:
                return OriginError(ids)
            return [{"id": id_, "version": v} if (v := self._version(id_)) else None for id_ in ids]

    def write(self, id_: int) -> int:
        with self._lock:
            version = self._versions[id_] = self._version(id_) + 1
            return version

    def note_invalidated(self, id_: int, version: int) -> None:
        """The cache has confirmed the invalidation that followed this write."""
        with self._lock:
            self._invalidated[id_] = max(version, self.oldest_allowed(id_))

    def oldest_allowed(self, id_: int) -> int:
        """For a read that begins now."""
        return self._invalidated.get(id_, _first_version(id_))

    def is_right(self, id_: int, row: Any, oldest_allowed: int) -> bool:
        if row is None:
            return oldest_allowed == 0
        return bool(row["id"] == id_ and oldest_allowed <= row["version"] <= self._version(id_))

    def _version(self, id_: int) -> int:
        return self._versions.get(id_, _first_version(id_))


def _first_version(id_: int) -> int:
    return 0 if id_ % 10 == 9 else 1
