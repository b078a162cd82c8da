"""The only place that spells a CGUARD command or knows the shape of its reply.

The functions of the last section are the transport's `Dialect`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis import ResponseError

from cguard._runtime import Command
from cguard._transport import pack
from cguard.errors import ModuleMissing

# Reads

GET, MGET, FETCH = b"CGUARD.GET", b"CGUARD.MGET", b"CGUARD.FETCH"
HIT, STALE, NEGATIVE, FILTERED = b"hit", b"stale", b"negative", b"filtered"
MISS, BUSY, FAILED, SHED = b"miss", b"busy", b"failed", b"shed"


class Reply(NamedTuple):
    """The server's answer to a read of one key."""

    verdict: bytes
    data: bytes | None = None
    token: int = 0
    ms: int = 0


def reply_of(raw: Any) -> Reply:
    """FETCH and a brief MGET send a plain hit as its bare value."""
    return Reply(HIT, raw) if type(raw) is bytes else Reply(*raw)


class Rate(NamedTuple):
    key: bytes
    limit: int
    seconds: float


def _option(word: bytes, value: float | None) -> Command:
    return () if value is None else (word, value)


def read_options(lease: float, takes_stale: bool, ahead: bool) -> Command:
    return (b"LEASE", b"%a" % lease, *(b"NOSTALE",) * (not takes_stale), *(b"AHEAD",) * ahead)


def read(
    keys: Sequence[bytes],
    options: Command,
    gate: bytes | None,
    items: Sequence[bytes],
    budget: Rate | None,
    brief: bool,
) -> Command:
    """A `brief` read costs the server less. It cannot wait, and a plain hit does not say how fresh it is."""
    single = GET
    if brief and len(keys) == 1 and options[-1] == b"AHEAD":  # FETCH implies that, and a lease of a second.
        single, options = FETCH, options[2:-1] if float(options[1]) == 1 else options[:-1]
    if gate is not None:
        options = (*options, b"FILTER", gate, *items)
    if budget:
        options = (*options, b"BUDGET", *budget)
    return (
        (single, keys[0], *options)
        if len(keys) == 1
        else (MGET, len(keys), *keys, *options, *(b"BRIEF",) * brief)
    )


def packed_read(options: Command, gate: bytes | None, budget: Rate | None) -> bytes:
    """`read` of one key, ready to send. Its `%` takes the length and bytes of the key, then of any item."""
    blank = b"\0blank\0"
    packed = pack(read([blank], options, gate, [blank], budget, brief=True)).replace(b"%", b"%%")
    return packed.replace(b"$%d\r\n%b" % (len(blank), blank), b"$%d\r\n%b")


def replies_to(command: Command, reply: Any) -> Sequence[Any]:
    """The reply to `read`, key by key: what `reply_of` takes, or an error."""
    return reply if command[0] == MGET else [reply]


def peek(key: bytes, takes_stale: bool) -> Command:
    return (b"CGUARD.GET_RO", key, *(b"NOSTALE",) * (not takes_stale))


# Writes


class Expiry(NamedTuple):
    """What a fill says besides the TTL. None leaves it to the server."""

    stale: float
    absence_ttl: float | None
    jitter: float | None


def fill(
    key: bytes, data: bytes | None, token: int, ttl: float | None, expiry: Expiry, tags: Sequence[bytes]
) -> Command:
    """For an absence, `ttl` only bounds the server's default."""
    stale, absence_ttl, jitter = expiry
    tagged: Command = (b"TAGS", len(tags), *tags) if tags else ()
    rest: Command = (
        *_option(b"JITTER", jitter),
        b"TOKEN",
        token,
        *tagged,
    )
    if data is None:
        return (b"CGUARD.SETNULL", key, *(_option(b"EX", absence_ttl) or _option(b"ATMOST", ttl)), *rest)
    window = (b"STALE", b"FOREVER") if stale == math.inf else _option(b"STALE", stale or None)
    return (b"CGUARD.SET", key, data, *_option(b"EX", ttl), *window, *rest)


def fail(key: bytes, token: int, backoff: float | None = None) -> Command:
    return (b"CGUARD.FAIL", key, token, *_option(b"BACKOFF", backoff))


def invalidate(key: bytes, soft: bool, hold: float | None) -> Command:
    return (b"CGUARD.INVALIDATE", key, *(b"SOFT",) * soft, *_option(b"HOLD", hold))


def discard(key: bytes, data: bytes) -> Command:
    return (b"CGUARD.DISCARD", key, data)


# Tags

SIGNALS = b"__cguard__:"
"""The module tells tracking clients of names under this. Any but a tag's means that all may have changed."""
TAG_SIGNAL = SIGNALS + b"tag:"
MOST_TAGS = LONGEST_TAG = 1024


def invalidate_tag(tag: bytes, soft: bool, hold: float | None) -> Command:
    return (b"CGUARD.TAG.INVALIDATE", 1, tag, *(b"SOFT",) * soft, *_option(b"HOLD", hold))


# Locks and limits


def lock(key: bytes, seconds: float) -> Command:
    return (b"CGUARD.LOCK", key, seconds)


def acquire(key: bytes, limit: int, seconds: float) -> Command:
    return (b"CGUARD.ACQUIRE", key, limit, seconds)


def extend(key: bytes, token: int, seconds: float) -> Command:
    return (b"CGUARD.EXTEND", key, token, seconds)


def unlock(key: bytes, token: int) -> Command:
    return (b"CGUARD.UNLOCK", key, token)


def rate_limit(rate: Rate, cost: int = 1) -> Command:
    return (b"CGUARD.RATELIMIT", *rate, b"COST", cost)


@dataclass(frozen=True)
class Admission:
    """True if allowed."""

    allowed: bool
    remaining: int
    retry_after: float
    """Seconds; infinite if the cost is over the limit."""

    def __bool__(self) -> bool:
        return self.allowed


def admission(reply: Any) -> Admission:
    allowed, remaining, retry_ms = reply
    return Admission(bool(allowed), remaining, retry_ms / 1000 if retry_ms >= 0 else math.inf)


# Filters

NO_FILTER = "not found"
FILTER_ADD = b"CGUARD.BF.MADD"
MERGE, IDS_TOO_OLD = b"merge", "the ids may be older than"
"""What a feed may answer: the filter keeps every id that it has, or it refuses these."""


def filter_check(key: bytes, items: Sequence[bytes]) -> Command:
    return (b"CGUARD.BF.CHECK", key, *items)


def filter_add(key: bytes, items: Sequence[bytes]) -> Command:
    """Its reply has a number or an error for each item."""
    return (FILTER_ADD, key, *items)


def filter_rebuild(key: bytes, error_rate: float, capacity: int, is_current: bool) -> Command:
    """`is_current` promises that the ids will be read after the reply."""
    return (b"CGUARD.BF.REBUILD", key, error_rate, capacity, *(b"CURRENT",) * is_current)


def filter_feed(key: bytes, token: int, items: Sequence[bytes]) -> Command:
    return (b"CGUARD.BF.FEED", key, token, *items)


def filter_commit(key: bytes, token: int) -> Command:
    return (b"CGUARD.BF.COMMIT", key, token)


def filter_info(key: bytes) -> Command:
    return (b"CGUARD.BF.INFO", key)


@dataclass(frozen=True)
class FilterInfo:
    gating: bool
    state: str
    items: int
    capacity: int
    bytes: int
    error_rate: float
    estimated_error_rate: float
    rebuild: str


def filter_fields(reply: Any) -> FilterInfo:
    field = dict(zip(reply[::2], reply[1::2], strict=True))
    return FilterInfo(
        gating=bool(field[b"Gating"]),
        state=field[b"State"].decode(),
        items=field[b"Number of items inserted"],
        capacity=field[b"Capacity"],
        bytes=field[b"Size"],
        error_rate=float(field[b"Error rate"]),
        estimated_error_rate=float(field[b"Estimated error rate"]),
        rebuild=field[b"Rebuild"].decode(),
    )


# Watching

HEALTH: Command = (b"CGUARD.HEALTH", b"JSON")
PROTECTED: Command = (b"CGUARD.PROTECTED",)


def hot_keys(count: int) -> Command:
    return (b"CGUARD.HOTKEYS", b"COUNT", count)


def inspect(key: bytes) -> Command:
    return (b"CGUARD.INSPECT", key)


def inspection(reply: Any) -> dict[str, Any]:
    """Tags stay bytes."""
    pairs = zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): value.decode() if isinstance(value, bytes) else value for name, value in pairs}


# No server

_tokens = itertools.count(1)


def pretend(command: Command) -> Any:
    """The reply of a server that holds nothing and refuses nothing."""
    match command:
        case (b"CGUARD.LOCK" | b"CGUARD.BF.REBUILD", *_):
            return next(_tokens)
        case (b"CGUARD.RATELIMIT", _, limit, *_):
            return [1, limit, 0]
        case (b"CGUARD.BF.MADD", _, *items):
            return [1] * len(items)
        case (b"CGUARD.BF.INFO", _):
            return ResponseError(NO_FILTER)
        case (b"CGUARD.INSPECT", _):
            return [b"kind", b"none"]
    return 1


# The dialect


def _names(ours: str, native: bytes) -> frozenset[object]:
    return frozenset([*(f"CGUARD.{name}".encode() for name in ours.split()), *native.split()])


_READS = _names("GET_RO BF.CHECK BF.INFO INSPECT HEALTH HOTKEYS PROTECTED", b"GET INFO SCAN")
_REPEATABLE = _READS | _names("INVALIDATE TAG.INVALIDATE DISCARD BF.MADD BF.FEED EXTEND", b"SET DEL")
_GRANTS = _names("LOCK ACQUIRE BF.REBUILD", b"")
_NO_TOKEN = 2**53 - 1


def key_of(command: Command) -> bytes:
    key = command[2] if command[0] == MGET else command[1] if len(command) > 1 else None
    return key if isinstance(key, bytes) else b""


def is_read(command: Command) -> bool:
    return command[0] in _READS


def is_repeatable(command: Command) -> bool:
    return command[0] in _REPEATABLE


def is_divisible(command: Command) -> bool:
    return command[0] == MGET


def idle_write(key: bytes) -> Command:
    return fail(key, _NO_TOKEN)


def with_wait(command: Command, seconds: float) -> Command:
    return (*command, b"WAIT", seconds)


def undo(command: Command, reply: Any) -> Iterator[Command]:
    if command[0] in (GET, MGET, FETCH):
        keys: Any = command[2:] if command[0] == MGET else command[1:]
        for key, one in zip(keys, replies_to(command, reply), strict=False):
            if isinstance(one, list) and one[2]:
                yield unlock(key, one[2])
    elif command[0] in _GRANTS and reply:
        yield unlock(key_of(command), reply)


def explain(error: Exception, server: str) -> Exception:
    if not str(error).lower().startswith("unknown command 'cguard."):
        return error
    return ModuleMissing(
        f"the server at {server} has no cguard module, or one older than this client: "
        "add `loadmodule /path/to/libcguard.so` to its redis.conf, and restart it"
    )
