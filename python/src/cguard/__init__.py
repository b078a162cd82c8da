"""A client for the cguard Redis module. `cguard.asyncio.Guard` is the same, awaited."""

from cguard._api.serializer import Json, Serializer
from cguard._filter import FilterInfo, Keeper
from cguard._guard import Cached, Filter, Guard, Lock
from cguard._policy import Options
from cguard._server import Admission
from cguard._settings import Settings
from cguard._stats import Stats
from cguard._warm import Warmed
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
