"""A client for the cguard Redis module. `cguard.asyncio.Guard` is the same, awaited."""

from cguard._api.guard import Cached, Filter, Guard, Lock
from cguard._api.options import Options
from cguard._api.serializer import Json, Serializer
from cguard._cache.keeper import Keeper
from cguard._cache.settings import Settings
from cguard._cache.stats import Stats
from cguard._cache.warm import Warmed
from cguard._protocol import Admission, FilterInfo
from cguard.errors import (
    Busy,
    CguardError,
    Failed,
    LockLost,
    LockNotAcquired,
    ModuleMissing,
    NotDelivered,
    RebuildError,
    RebuildRunning,
    Refused,
    SerializationError,
    Shed,
    Unavailable,
)

__all__ = [
    "Admission",
    "Busy",
    "Cached",
    "CguardError",
    "Failed",
    "Filter",
    "FilterInfo",
    "Guard",
    "Json",
    "Keeper",
    "Lock",
    "LockLost",
    "LockNotAcquired",
    "ModuleMissing",
    "NotDelivered",
    "Options",
    "RebuildError",
    "RebuildRunning",
    "Refused",
    "SerializationError",
    "Serializer",
    "Settings",
    "Shed",
    "Stats",
    "Unavailable",
    "Warmed",
]
