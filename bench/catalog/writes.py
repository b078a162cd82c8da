"""Fills, other writes, and locks."""

from bench import lua
from bench.catalog import steps
from bench.catalog.steps import (
    DELETE,
    ENTRIES,
    LUA_MISS,
    MISS,
    OK,
    SET_NX,
    SETEX,
    STRINGS,
    stored,
)
from bench.contest import UNKEYED, VALUED, Comparison, Contender
from bench.result import at_least, at_most
from bench.step import Step
from bench.workload import other_keys

LOCK = Step("CGUARD.LOCK key:<id> 10", ":<token>")
UNLOCK = Step("CGUARD.UNLOCK key:<id> <token>", ":1")
LUA_UNLOCK = Step(f"{lua.UNLOCK} 1 key:<id> 1798785000000001", ":1")
SETEX_MARKER = Step("SETEX key:<id> 3600 N", OK)
OWN_VALUED = ("value_size", "keys", *UNKEYED)


def _on_own_keys(name: str, title: str, *contenders: Contender, varies: tuple[str, ...] = ()) -> Comparison:
    """For calls that use a key up: `before` has to put each key back."""
    return Comparison(name, title, contenders, other_keys, varies, ids_per_turn=10_000, shares_stock=True)


def _setj(*before: Step) -> list[Contender]:
    return [
        Contender("cguard", [Step("CGUARD.SETJ key:<id> 3600 <value>", OK)], STRINGS, before),
        Contender("SETEX", [SETEX], STRINGS, before, at_most(must=1.3, aim=1.1)),
        Contender("Lua", [Step(f"{lua.SETJ} 1 key:<id> 3600 <value>", OK)], STRINGS, before, at_least()),
    ]


# SETJ reuses the key's buffer for a value of the same length, so the first row is its best case.
SETJ = [
    Comparison("setj", "SETJ over a value of the same length", _setj(), varies=VALUED, shares_stock=True),
    _on_own_keys("setj-new", "SETJ of a missing key", *_setj(DELETE), varies=OWN_VALUED),
    _on_own_keys(
        "setj-resize",
        "SETJ over a value of another length",
        *_setj(Step("SETEX key:<id> 3600 <value>-longer", OK)),
        varies=OWN_VALUED,
    ),
]

MISS_THEN_FILL = _on_own_keys(
    "miss-fill",
    "A miss, then its fill",
    Contender("cguard", [MISS, Step(f"{steps.SET_ENTRY.command} TOKEN <token>", ":1")], ENTRIES, [DELETE]),
    Contender("GET, SETEX", [steps.GET_NOTHING, SETEX], STRINGS, [DELETE]),
    Contender(
        "Lua",
        [LUA_MISS, Step(f"{lua.FILL} 1 key:<id> <token> <value> 3600", ":1")],
        STRINGS,
        [DELETE],
        at_least(must=2.5, aim=3),
    ),
    varies=OWN_VALUED,
)

LOCK_THEN_UNLOCK = _on_own_keys(
    "lock",
    "LOCK, then UNLOCK",
    Contender("cguard", [LOCK, UNLOCK], STRINGS, [DELETE]),
    Contender("SET NX PX, DEL", [SET_NX, Step(DELETE.command, ":1")], STRINGS, [DELETE]),
    Contender("SET NX PX, Lua unlock", [SET_NX, LUA_UNLOCK], STRINGS, [DELETE], at_least(must=1.4, aim=2)),
    varies=("keys", *UNKEYED),
)

ACQUIRE_THEN_UNLOCK = _on_own_keys(
    "permit",
    "ACQUIRE, then UNLOCK, beside another holder",
    Contender(
        "cguard",
        [Step("CGUARD.ACQUIRE key:<id> 10", ":<token>"), UNLOCK],
        before=[DELETE, Step("CGUARD.ACQUIRE key:<id> 10 3600", ":<token>")],
    ),
    Contender(
        "sorted set",
        [
            Step(
                "MULTI; ZREMRANGEBYSCORE key:<id> 0 1; ZADD key:<id> 1798<serial> mine; ZCARD key:<id>;"
                "EXPIRE key:<id> 10; EXEC",
                "+OK +QUEUED +QUEUED +QUEUED +QUEUED *4 :0 :1 :2 :1",
            ),
            Step("ZREM key:<id> mine", ":1"),
        ],
        before=[DELETE, Step("ZADD key:<id> 1798000000000 other", ":1")],
        target=at_least(),
    ),
)

OTHER_WRITES = [
    Comparison(
        "set",
        "SET of a guarded entry, without a token",
        [Contender("cguard", [steps.SET_ENTRY], ENTRIES), Contender("SETEX", [SETEX], STRINGS)],
    ),
    Comparison(
        "setnull",
        "SETNULL, without a token",
        [
            Contender("cguard", [Step("CGUARD.SETNULL key:<id> EX 3600", ":1")], ENTRIES),
            Contender("SETEX", [SETEX_MARKER], STRINGS),
        ],
    ),
    _on_own_keys(
        "fail",
        "FAIL of a lease",
        Contender("cguard", [Step("CGUARD.FAIL key:<id> <token> BACKOFF 60", ":1")], before=[DELETE, MISS]),
        Contender("SETEX", [SETEX_MARKER], before=[DELETE, SET_NX]),
        Contender(
            "Lua",
            [Step(f"{lua.FAIL} 1 key:<id> <token> 60000", ":1")],
            before=[DELETE, LUA_MISS],
            target=at_least(),
        ),
    ),
    _on_own_keys(
        "invalidate",
        "INVALIDATE",
        Contender("cguard", [Step("CGUARD.INVALIDATE key:<id>", ":1")], before=[steps.SET_ENTRY]),
        Contender("DEL", [Step(DELETE.command, ":1")], before=[SETEX]),
    ),
    _on_own_keys(
        "invalidate-soft",
        "INVALIDATE SOFT",
        Contender("cguard", [steps.SOFT_INVALIDATE], before=[steps.SET_ENTRY_WITH_WINDOW]),
        Contender("PEXPIRE", [steps.PEXPIRE], before=[SETEX]),
    ),
    _on_own_keys(
        "invalidate-hold",
        "INVALIDATE HOLD",
        Contender(
            "cguard", [Step("CGUARD.INVALIDATE key:<id> HOLD 60", ":1")], before=[DELETE, steps.SET_ENTRY]
        ),
        Contender("SETEX", [SETEX_MARKER], before=[DELETE, SETEX]),
    ),
    Comparison(
        "lock-held",
        "LOCK of a lock that is held",
        [
            Contender(
                "cguard", [Step(LOCK.command, ":0")], stored(Step("CGUARD.LOCK key:<id> 3600", ":<n>"))
            ),
            Contender("SET NX PX", [Step(SET_NX.command, "$-1")], stored(SETEX_MARKER)),
        ],
    ),
    _on_own_keys(
        "extend",
        "EXTEND of a lock",
        Contender("cguard", [Step("CGUARD.EXTEND key:<id> <token> 3600", ":1")], before=[DELETE, LOCK]),
        Contender("PEXPIRE", [steps.PEXPIRE], before=[DELETE, SET_NX]),
        Contender(
            "Lua",
            [Step(f"{lua.EXTEND} 1 key:<id> 1798785000000001 3600000", ":1")],
            before=[DELETE, SET_NX],
            target=at_least(),
        ),
    ),
]
