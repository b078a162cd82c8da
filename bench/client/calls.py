"""Each call from Python, and what it is compared with."""

from dataclasses import replace

import msgspec

from bench.client.libraries import TTL
from bench.client.tags import TAGS_AND_PERMITS
from bench.client.timing import CLIENT, MEMORY, SERVER, WALL, Calls, Way
from bench.client.values import Customer, CustomerModel, nested_value
from bench.result import at_least, at_most

STRING, ENTRY = ("SET", "EX", TTL), ("CGUARD.SET", "EX", TTL)
FASTER, SLOWER = {CLIENT: at_least()}, {WALL: at_most()}
DECORATOR, GET = Way("decorator", "decorator"), Way("get", "get")
LOCAL = [Way("decorator", "local_decorator", local=True), Way("get", "local_get", local=True)]
BARE = Way("GET + json.loads", "plain_get", STRING, FASTER)
GLIDE = Way("valkey-glide + json.loads", "glide_get", STRING, FASTER)
CASHEWS = Way("cashews", "cashews", targets=FASTER)
MGET = Way("MGET + json.loads", "plain_get_many", STRING, SLOWER)
QUICK_MGET = Way("MGET + msgspec", "plain_get_many_msgspec", STRING, SLOWER)

TYPED = Calls(
    "client-typed",
    "A hit on 10 KB of dataclasses",
    [DECORATOR],
    [
        replace(CASHEWS, targets={CLIENT: at_least(must=2, aim=3)}),
        Way("dogpile.cache", "dogpile", targets=FASTER),
    ],
    value=lambda: msgspec.convert(nested_value(10_000), Customer),
    calls_per_turn=100,
)
BATCH = Calls(
    "client-get-many",
    "get_many of 100 hits",
    [Way("get_many", "get_many")],
    [MGET, QUICK_MGET],
    answer=lambda value, keys: dict.fromkeys(keys, value),
    batch=100,
    calls_per_turn=20,
)

CALLS = [
    Calls(
        "client-hit",
        "A hit, by one caller",
        [DECORATOR, GET],
        [
            replace(BARE, targets={CLIENT: at_least(must=1.5, aim=2), WALL: at_least()}),
            Way("GET + msgspec", "plain_get_msgspec", STRING, FASTER),
            GLIDE,
            Way("dogpile.cache", "dogpile", targets=FASTER),
            CASHEWS,
        ],
    ),
    Calls(
        "client-hit-tasks",
        "A hit, by 100 asyncio tasks at once",
        [DECORATOR, GET],
        [
            replace(GLIDE, targets={CLIENT: at_least(must=3, aim=5), SERVER: at_least()}),
            replace(BARE, targets={CLIENT: at_least(), SERVER: at_least(must=5, aim=10)}),
            CASHEWS,
        ],
        calls_per_turn=3000,
        tasks=100,
    ),
    TYPED,
    replace(
        TYPED,
        name="client-pydantic",
        title="A hit on 10 KB of pydantic models",
        value=lambda: CustomerModel(**nested_value(10_000)),
    ),
    Calls("client-local", "A local hit", LOCAL, [replace(BARE, targets={WALL: at_least(must=20)})]),
    Calls(
        "client-local-10kb",
        "A local hit on 10 KB",
        LOCAL,
        [replace(BARE, targets={WALL: at_least()})],
        value=lambda: nested_value(10_000),
        calls_per_turn=100,
    ),
    BATCH,
    replace(
        BATCH,
        name="client-get-100k",
        title="get_many of 100,000 hits",
        baselines=[
            replace(MGET, targets=dict.fromkeys((WALL, MEMORY), at_most(must=1.1, aim=1))),
            QUICK_MGET,
        ],
        batch=100_000,
        calls_per_turn=1,
        most_rounds=5,
    ),
    Calls(
        "client-miss-fill",
        "A miss, then its fill, from Python",
        [DECORATOR],
        [Way("GET, SET", "plain_fill", targets=SLOWER)],
        calls_per_turn=200,
        misses=True,
    ),
    Calls(
        "client-invalidate",
        "An invalidation, from Python",
        [Way("invalidate", "invalidate", ENTRY)],
        [Way("DEL", "plain_invalidate", STRING, SLOWER)],
        answer=lambda *_: None,
        calls_per_turn=200,
        leaves_no_key=True,
    ),
    Calls(
        "client-lock",
        "A free lock taken and released, from Python",
        [Way("lock", "lock")],
        [Way("redis-py's Lock", "plain_lock", targets=SLOWER)],
        answer=lambda *_: True,
        calls_per_turn=200,
        leaves_no_key=True,
    ),
    Calls(
        "client-rate-limit",
        "An admission, from Python",
        [Way("rate_limit", "rate_limit")],
        [Way("INCR", "plain_rate_limit", targets=SLOWER)],
        answer=lambda *_: True,
    ),
    *TAGS_AND_PERMITS,
]
