"""The options of a read, and their checks."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, TypedDict

from cguard._api.keys import to_bytes
from cguard._api.serializer import Json, Serializer
from cguard._cache.policy import Isolation, Permits, Policy
from cguard._cache.settings import Duration, check_count, check_seconds
from cguard._cache.stats import Stats
from cguard._protocol import Expiry, Rate, packed_read, read_options
from cguard.errors import Refused

if sys.version_info >= (3, 11):
    from typing import Self as Self
    from typing import Unpack as Unpack
else:
    from typing_extensions import Self as Self
    from typing_extensions import Unpack as Unpack

Around = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


class Options(TypedDict, total=False):
    """docs/python.md explains each."""

    ttl: Duration | Callable[[Any], Duration]
    stale: Duration
    absence_ttl: Duration | None
    jitter: float | None
    never_stale: bool
    stale_on_error: bool
    ahead: bool
    background: bool
    around: Around | None
    wait: Duration | None
    lease: Duration
    max_load: Duration
    backoff: Duration | None
    filter: str | None
    audit: float
    budget: tuple[str, int, Duration] | None
    permits: tuple[str, int] | None
    local: Duration
    serializer: Serializer | None
    fallback: Callable[[Refused], Any] | None
    trace: bool


_DEFAULTS = dict.fromkeys(Options.__annotations__) | {
    **dict.fromkeys(["never_stale", "stale_on_error", "background", "trace"], False),
    **{"stale": 0, "ahead": True, "lease": 1, "max_load": 30, "audit": 0, "local": 0},
}


class Hooks(NamedTuple):
    """What the guard adds to every policy."""

    prefix: bytes
    isolation: Callable[..., Isolation] | None
    may_wait: Callable[[], bool] | None
    call_loader: Callable[..., Any] | None


def policy_of(defaults: Options, options: Options, function: str, stats: Stats, hooks: Hooks) -> Policy:
    if options.get("never_stale"):  # It overrides the guard's defaults, rather than clashing with them.
        defaults = defaults | {"local": 0, "stale_on_error": False}
    given: dict[str, Any] = {**_DEFAULTS, **defaults, **options}
    _check_together(given)
    if "ttl" not in defaults | options:
        raise TypeError("ttl is required: how many seconds a value stays fresh")

    def optional(name: str, least: float = 0.001) -> float | None:
        return None if given[name] is None else check_seconds(name, given[name], least)

    lease = check_seconds("lease", given["lease"])
    takes_stale = not (given["never_stale"] or given["stale_on_error"])
    stale = given["stale"] if given["stale"] == math.inf else given["stale"] and optional("stale")
    jitter = None if given["jitter"] is None else _share("jitter", given["jitter"], 100)
    words = read_options(lease, takes_stale, given["ahead"])
    gate = None if given["filter"] is None else hooks.prefix + to_bytes(given["filter"])
    budget = None if given["budget"] is None else _budget(given["budget"], hooks.prefix)
    isolation = hooks.isolation
    is_isolated = (lambda: isolation() is not Isolation.SHARED) if isolation else None
    return Policy(
        function=function,
        **hooks._asdict(),
        skips_hit_path=(lambda: True) if given["trace"] else is_isolated,
        tracer=_tracer(function) if given["trace"] else None,
        permits=None if given["permits"] is None else _permits(given["permits"], hooks.prefix),
        stats=stats,
        read_options=words,
        packed_read=packed_read(words, gate, budget),
        names_other_keys=gate is not None or budget is not None,
        ttl=given["ttl"] if callable(given["ttl"]) else check_seconds("ttl", given["ttl"]),
        expiry=Expiry(stale or 0, optional("absence_ttl"), jitter),
        takes_stale=takes_stale,
        wait=optional("wait", least=0),
        lease=lease,
        max_load=check_seconds("max_load", given["max_load"]),
        backoff=optional("backoff"),
        filter=gate,
        audit=_share("audit", given["audit"], 1),
        budget=budget,
        local=check_seconds("local", given["local"], least=0),
        **{
            name: given[name] for name in ("stale_on_error", "background", "around", "serializer", "fallback")
        },
    )


def _check_together(given: dict[str, Any]) -> None:
    if unknown := given.keys() - _DEFAULTS.keys():
        raise TypeError(f"unknown option {sorted(unknown)[0]!r}; the options are {list(_DEFAULTS)}")
    for name in ("never_stale", "stale_on_error", "ahead", "background", "trace"):
        if not isinstance(given[name], bool):
            raise TypeError(f"{name} must be True or False, not {given[name]!r}")
    for name in ("fallback", "around"):
        if not (given[name] is None or callable(given[name])):
            raise TypeError(f"{name} must be a function, not {given[name]!r}")
    serializer = given["serializer"]
    if serializer is Json:
        raise TypeError("serializer must be cguard.Json(), or cguard.Json(type), and not the class")
    if serializer is not None and not all(callable(getattr(serializer, n, None)) for n in ("dumps", "loads")):
        raise TypeError(f"serializer must have dumps and loads, which {serializer!r} lacks")
    if given["never_stale"] and (given["stale_on_error"] or given["local"]):
        raise ValueError("never_stale excludes stale_on_error and local, which can both serve an old value")
    if given["stale_on_error"] and not given["stale"]:
        raise ValueError("stale_on_error needs a stale window: give stale=seconds")


def _share(name: str, value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= most:
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
    return value


def _budget(budget: tuple[str, int, Duration], prefix: bytes) -> Rate:
    if not isinstance(budget, tuple) or len(budget) != 3:
        raise TypeError(f"budget must be (limiter's key, loads, seconds), not {budget!r}")
    key, limit, seconds = budget
    return Rate(
        prefix + to_bytes(key),
        check_count("budget's loads", limit),
        check_seconds("budget's seconds", seconds),
    )


def _permits(permits: tuple[str, int], prefix: bytes) -> Permits:
    if not isinstance(permits, tuple) or len(permits) != 2:
        raise TypeError(f"permits must be (key, loads at once), not {permits!r}")
    return Permits(prefix + to_bytes(permits[0]), check_count("the number of permits", permits[1]))


def _tracer(function: str) -> object:
    try:
        from cguard._cache.tracing import Tracer
    except ImportError as error:
        raise ImportError("trace=True needs OpenTelemetry: pip install 'cguard-redis[tracing]'") from error
    return Tracer(function)
