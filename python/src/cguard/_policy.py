"""The options of a read, checked once and turned into command arguments."""

import copy
import functools
import math
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypedDict

from cguard._api.keys import to_bytes
from cguard._api.serializer import Json, Serializer
from cguard._runtime import Command
from cguard._settings import check_count, check_seconds
from cguard._stats import Stats
from cguard.errors import Refused

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack


class Options(TypedDict, total=False):
    """Durations are seconds. docs/python.md explains each."""

    ttl: float
    stale: float
    absence_ttl: float | None
    jitter: float | None
    never_stale: bool
    stale_on_error: bool
    ahead: bool
    background: bool
    wait: float
    lease: float
    max_load: float
    backoff: float | None
    filter: str | None
    audit: float
    budget: tuple[str, int, float] | None
    local: float
    serializer: Serializer
    fallback: Callable[[Refused], Any] | None


DEFAULTS: Options = {
    "stale": 0,
    "absence_ttl": None,
    "jitter": None,
    "never_stale": False,
    "stale_on_error": False,
    "ahead": True,
    "background": True,
    "wait": 10,
    "lease": 1,
    "max_load": 30,
    "backoff": None,
    "filter": None,
    "audit": 0,
    "budget": None,
    "local": 0,
    "serializer": Json(),
    "fallback": None,
}


def _share(name: str, value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= most:
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
    return value


def seconds_option(word: str, name: str, seconds: float | None) -> Command:
    return () if seconds is None else (word, check_seconds(name, seconds))


class Budget(NamedTuple):
    key: bytes
    limit: int
    seconds: float


class Policy:
    def __init__(self, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"unknown option {sorted(unknown)[0]!r}; the options are {list(Options.__annotations__)}"
            )
        if "ttl" not in options:
            raise TypeError("ttl is required: how many seconds a value stays fresh")
        given = DEFAULTS | options
        if given["never_stale"] and (given["stale_on_error"] or given["local"]):
            raise ValueError(
                "never_stale excludes stale_on_error and local, which can both serve an old value"
            )
        if given["stale_on_error"] and not given["stale"]:
            raise ValueError("stale_on_error needs a stale window: give stale=seconds")
        for name in ("never_stale", "stale_on_error", "ahead", "background"):
            if not isinstance(given.get(name), bool):
                raise TypeError(f"{name} must be True or False, not {given.get(name)!r}")
        if not all(callable(getattr(given["serializer"], name, None)) for name in ("dumps", "loads")):
            raise TypeError(f"serializer must have dumps and loads, which {given['serializer']!r} lacks")
        if not (given["fallback"] is None or callable(given["fallback"])):
            raise TypeError(f"fallback must be a function of the refusal, not {given['fallback']!r}")

        self.ttl = check_seconds("ttl", given["ttl"])
        self.wait = check_seconds("wait", given["wait"], least=0)
        self.lease = check_seconds("lease", given["lease"])
        self.max_load = check_seconds("max_load", given["max_load"])
        self.local = check_seconds("local", given["local"], least=0)
        self.audit = _share("audit", given["audit"], 1)
        self.background = given["background"]
        self.never_stale = given["never_stale"]
        self.stale_on_error = given["stale_on_error"]
        self.serializer = given["serializer"]
        self.fallback = given["fallback"]
        self.filter = None if given["filter"] is None else to_bytes(given["filter"])
        self.budget = None if given["budget"] is None else _budget(given["budget"])
        self.absence_ttl = given["absence_ttl"]

        staleness = (b"NOSTALE",) * self.never_stale + (b"STALEONERROR",) * self.stale_on_error
        self.read_args: Command = (
            b"LEASE",
            b"%a" % float(self.lease),
            *staleness,
            *(b"AHEAD",) * given["ahead"],
        )
        self.peek_args: Command = (b"NOSTALE",) * bool(staleness)
        self.fail_args = seconds_option("BACKOFF", "backoff", given["backoff"])
        jitter = () if given["jitter"] is None else ("JITTER", _share("jitter", given["jitter"], 100))
        forever = given["stale"] == math.inf
        stale = ("STALE", "FOREVER") if forever else seconds_option("STALE", "stale", given["stale"] or None)
        self._value_args: Command = ("EX", self.ttl, *jitter, *stale)
        # An absence never outlasts a value, even where the server's default would.
        absence_ttl = self.ttl if self.absence_ttl is None and self.ttl < 60 else self.absence_ttl
        self._absence_args: Command = (*seconds_option("EX", "absence_ttl", absence_ttl), *jitter)

    @functools.cached_property
    def in_foreground(self) -> "Policy":
        policy = copy.copy(self)
        policy.background = False
        return policy

    def fill(self, key: bytes, data: bytes | None, token: int) -> Command:
        if data is None:
            return (b"CGUARD.SETNULL", key, *self._absence_args, b"TOKEN", token)
        return (b"CGUARD.SET", key, data, *self._value_args, b"TOKEN", token)


def _budget(budget: tuple[str, int, float]) -> Budget:
    if not isinstance(budget, tuple) or len(budget) != 3:
        raise TypeError(f"budget must be (limiter's key, loads, seconds), not {budget!r}")
    key, limit, seconds = budget
    return Budget(
        to_bytes(key), check_count("budget's loads", limit), check_seconds("budget's seconds", seconds)
    )


Load = Callable[[], Awaitable[Mapping[bytes, Any]]]
"""One query, for one key or many. A key that it leaves out has no row."""


class Read(NamedTuple):
    """One call."""

    key: bytes
    policy: Policy
    stats: Stats
    load: Load
    item: bytes | None = None
    """What the policy's filter is asked about."""


HIT, STALE, NEGATIVE, FILTERED = b"hit", b"stale", b"negative", b"filtered"
MISS, BUSY, FAILED, SHED = b"miss", b"busy", b"failed", b"shed"


class Reply(NamedTuple):
    """The server's answer to a read."""

    verdict: bytes
    data: bytes | None = None
    token: int = 0
    ms: int = 0

    @classmethod
    def of_load(cls, data: bytes | None) -> "Reply":
        """With ms 0: for the callers at hand, not to be kept."""
        return cls(NEGATIVE if data is None else HIT, data)
