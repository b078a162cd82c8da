"""Every verdict of CGUARD.GET, and MGET."""

from collections.abc import Sequence

from bench import lua
from bench.catalog import steps
from bench.catalog.filters import absent_items
from bench.catalog.steps import DELETE, ENTRIES, HIT, OK, STRINGS, lua_entry, stored, valueless
from bench.contest import UNKEYED, VALUED, Comparison, Contender, Stock, once
from bench.result import Target, at_least, at_most
from bench.stage import REDISBLOOM, server_is_8_or_later
from bench.step import Step, batch_step
from bench.workload import other_keys

HIT_OVER_GET = at_most(must=1.7, aim=1.5) if server_is_8_or_later() else at_most(must=1.3, aim=1.15)
LUA_OVER_HIT = at_least(must=3, aim=4)
NO_TARGET = at_least()

READ = "CGUARD.GET key:<id>"
LUA_READ = f"{lua.GET} 1 key:<id>"
STALE = "*4 $5 stale <value> :0 :0"
STALE_WITH_TOKEN = "*4 $5 stale <value> :<token> :0"
# A false positive is a miss, and busy when it is asked again.
FILTERED = "*4 $8|$4 filtered|miss|busy $-1 :0|:<n> :0|:<n>"

NATIVE_NOTHING = Contender("GET, no key", [steps.GET_NOTHING])
SMALL_GATE = [
    once(Step("CGUARD.BF.RESERVE filter 0.001 1000", OK)),
    once(Step("CGUARD.BF.COMMIT filter", OK)),
]


def _read(
    name: str,
    title: str,
    reply: str,
    stock: Sequence[Stock],
    lua_stock: Sequence[Stock],
    *,
    command: str = READ,
    lua_command: str = LUA_READ,
    over_get: Target = at_most(),  # noqa: B008 (frozen)
    lua_over: Target = NO_TARGET,
) -> Comparison:
    """A read that changes nothing, beside GET and Lua."""
    has_value = "<value>" in reply
    return Comparison(
        name,
        title,
        [
            Contender("cguard", [Step(command, reply)], stock),
            Contender("GET", [steps.GET], STRINGS, target=over_get) if has_value else NATIVE_NOTHING,
            Contender("Lua", [Step(lua_command, reply)], lua_stock, target=lua_over),
        ],
        varies=VALUED if lua_over.must else (),
        shares_stock=True,
    )


def _lua_stale_entry(lease_ends_at_ttl: int) -> Step:
    return lua_entry(f"S{7_200_000:010d}{lease_ends_at_ttl:010d}{0:016d}<value>")


def _lua_filtered(script: str) -> list[Step]:
    return [Step(f"{script} 2 key:<id> filter user:<id>", FILTERED, rare=b"$4\r\n")]


GUARDED_HIT = _read("hit", "A hit", HIT, ENTRIES, STRINGS, over_get=HIT_OVER_GET, lua_over=LUA_OVER_HIT)

LUA_FLOOR = Contender("Lua, GET alone", [Step(f"{lua.FLOOR} 1 key:<id>", HIT)], STRINGS, target=NO_TARGET)

HITS = [
    GUARDED_HIT,
    Comparison("hit-floor", "A hit, beside the cheapest script", [GUARDED_HIT.contenders[0], LUA_FLOOR]),
    Comparison(
        "hit-client",
        "A hit as the clients send it",
        [
            Contender(
                "cguard",
                [Step("CGUARD.FETCH key:<id>", "<value>")],
                stored(Step(f"{steps.SET_ENTRY.command} TAGS 1 function", ":1")),
            ),
            Contender("GET", [steps.GET], STRINGS, target=at_most(must=1.45, aim=1.25)),
            Contender("Lua", [Step(LUA_READ, HIT)], STRINGS, target=at_least(must=3, aim=5)),
        ],
        varies=VALUED,
    ),
    _read(
        "hit-options",
        "A hit with FILTER, WAIT and BUDGET given",
        HIT,
        [*ENTRIES, *SMALL_GATE],
        STRINGS,
        command=f"{READ} WAIT 1 FILTER filter <id> BUDGET budget 200 1",
        lua_command=f"{lua.GET_OVER_CGUARD_FILTER} 3 key:<id> filter budget <id> 200 1",
        over_get=at_most(aim=HIT_OVER_GET.aim),
        lua_over=LUA_OVER_HIT,
    ),
    _read(
        "hit-plain",
        "A hit on a plain string",
        HIT,
        STRINGS,
        STRINGS,
        over_get=HIT_OVER_GET,
        lua_over=LUA_OVER_HIT,
    ),
]

MGET = Comparison(
    "mget",
    "MGET of 100 hits",
    [
        Contender("cguard", [batch_step("CGUARD.MGET 100", "key:<id>", HIT, 100)], ENTRIES),
        Contender("MGET", [batch_step("MGET", "key:<id>", "<value>", 100)], STRINGS, target=at_most(2, 1.5)),
        Contender("Lua", [batch_step(f"{lua.MGET} 100", "key:<id>", HIT, 100)], STRINGS, target=at_least(3)),
    ],
    varies=VALUED,
    ids_per_turn=40_000,
    shares_stock=True,
)

FILTERED_READ = Comparison(
    "filtered",
    "A read that the filter turns away",
    [
        Contender("cguard", [Step(f"{READ} FILTER filter user:<id>", FILTERED, rare=b"$4\r\n")], steps.GATE),
        NATIVE_NOTHING,
        Contender(
            "Lua over RedisBloom",
            _lua_filtered(lua.GET_OVER_REDISBLOOM),
            steps.filled_filter("BF"),
            target=at_least(must=3),
            peer=REDISBLOOM,
        ),
        Contender(
            "Lua over cguard's filter",
            _lua_filtered(lua.GET_OVER_CGUARD_FILTER),
            steps.GATE,
            target=at_least(must=3),
        ),
    ],
    absent_items,
    varies=(*UNKEYED, "seed"),
    shares_stock=True,
)

OTHER_VERDICTS = [
    _read("hit-ro", "A hit through GET_RO", HIT, ENTRIES, STRINGS, command="CGUARD.GET_RO key:<id>"),
    _read(
        "hit-ahead",
        "A hit with AHEAD given, long before expiry",
        HIT,
        ENTRIES,
        STRINGS,
        command=f"{READ} AHEAD",
    ),
    _read(
        "stale",
        "A stale value while another caller loads",
        STALE,
        [
            Stock(steps.SET_ENTRY_WITH_WINDOW),
            Stock(steps.SOFT_INVALIDATE),
            Stock(Step(f"{READ} LEASE 3600", STALE_WITH_TOKEN)),
        ],
        stored(_lua_stale_entry(0)),
    ),
    _read(
        "negative",
        "A cached absence",
        valueless("negative"),
        stored(Step("CGUARD.SETNULL key:<id> EX 3600", ":1")),
        stored(lua_entry("N")),
    ),
    _read(
        "busy",
        "A read while another caller loads",
        valueless("busy"),
        stored(Step(f"{READ} LEASE 3600", steps.MISS.reply)),
        stored(lua_entry("L1798785000000001")),
    ),
    Comparison(
        "failed",
        "A read during the backoff after a failed load",
        [
            Contender(
                "cguard",
                [Step(READ, valueless("failed"))],
                before=[DELETE, steps.MISS, Step("CGUARD.FAIL key:<id> <token> BACKOFF 3600", ":1")],
            ),
            NATIVE_NOTHING,
            Contender(
                "Lua", [Step(LUA_READ, valueless("failed"))], before=[lua_entry("F")], target=NO_TARGET
            ),
        ],
    ),
    _read(
        "shed",
        "A miss when the budget is spent",
        valueless("shed"),
        [once(Step("CGUARD.RATELIMIT budget 1 3600", "*3 :1 :0 :0"))],
        [once(Step("SETEX budget 3600 1", OK))],
        command=f"{READ} BUDGET budget 1 3600",
        lua_command=f"{lua.GET_WITH_BUDGET} 2 key:<id> budget 1 3600",
    ),
    Comparison(
        "miss",
        "A cold miss, which takes the lease",
        [
            Contender("cguard", [steps.MISS], before=[DELETE]),
            Contender("SET NX PX", [steps.SET_NX], before=[DELETE]),
            Contender("Lua", [steps.LUA_MISS], before=[DELETE], target=NO_TARGET),
        ],
        other_keys,
        ids_per_turn=10_000,
    ),
    Comparison(
        "stale-lease",
        "A stale value, with the lease",
        [
            Contender(
                "cguard",
                [Step(READ, STALE_WITH_TOKEN)],
                before=[steps.SET_ENTRY_WITH_WINDOW, steps.SOFT_INVALIDATE],
            ),
            Contender("GETEX", [Step("GETEX key:<id> EX 3600", "<value>")], before=[steps.SETEX]),
            Contender(
                "Lua",
                [Step(LUA_READ, STALE_WITH_TOKEN)],
                before=[_lua_stale_entry(7_200_000)],
                target=NO_TARGET,
            ),
        ],
        other_keys,
        ids_per_turn=10_000,
    ),
]
