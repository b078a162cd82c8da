"""The rate limiter, and the commands that watch the server."""

from bench.catalog.steps import DELETE, ENTRIES, HIT
from bench.contest import UNKEYED, Comparison, Contender
from bench.result import at_least
from bench.stage import REDIS_CELL
from bench.step import Step
from bench.workload import in_rotation

LIMITERS = 1000
ADMITTED = "*3 :1 :0|:<n> :0"
COUNT = Step("INCR key:<id>", ":<n>")


def _limiters(limit: int, *, admitted: bool) -> tuple[Step, Step, Step]:
    """cguard, the sorted-set recipe and redis-cell, at `limit` an hour."""
    return (
        Step(f"CGUARD.RATELIMIT key:<id> {limit} 3600", ADMITTED if admitted else "*3 :0 :0 :<n>"),
        # The serial stands for the caller's clock. Nothing is old enough to remove, which favours the recipe.
        Step(
            "MULTI; ZREMRANGEBYSCORE key:<id> 0 1798000000000; ZADD key:<id> 1798<serial> 1798<serial>;"
            "ZCARD key:<id>; EXPIRE key:<id> 3600; EXEC",
            "+OK +QUEUED +QUEUED +QUEUED +QUEUED *4 :0 :1 :<n> :1",
        ),
        Step(
            f"CL.THROTTLE key:<id> {limit - 1} {limit} 3600",
            f"*5 :0 :{limit} :0|:<n> :-1 :<n>" if admitted else f"*5 :1 :{limit} :0 :<n> :<n>",
        ),
    )


def _ratelimit(name: str, title: str, limit: int, *, admitted: bool) -> Comparison:
    """Each turn starts afresh, with one admission on each limiter, or with all that it allows."""
    ours, recipe, cell = _limiters(limit, admitted=admitted)
    ours_before, recipe_before, cell_before = (
        [DELETE, *[step] * (1 if admitted else limit)] for step in _limiters(limit, admitted=True)
    )
    contenders = [
        Contender("cguard", [ours], before=ours_before),
        Contender("INCR", [COUNT]),
        Contender("sorted set", [recipe], before=recipe_before, target=at_least(must=4)),
        Contender(
            "redis-cell", [cell], before=cell_before, target=at_least(must=1.6, aim=2), peer=REDIS_CELL
        ),
    ]
    return Comparison(name, title, contenders, in_rotation(LIMITERS), UNKEYED)


RATELIMITS = [
    _ratelimit("ratelimit-admit", "RATELIMIT admitting, 100 an hour", 100, admitted=True),
    _ratelimit("ratelimit-refuse", "RATELIMIT refusing, 5 an hour", 5, admitted=False),
]

PING = Contender("PING", [Step("PING", "+PONG")])
READS = [Step("CGUARD.GET key:<id>", HIT)] * 10

WATCHING = [
    Comparison(
        "hotkeys",
        "HOTKEYS, the top 10",
        [
            Contender("cguard", [Step("CGUARD.HOTKEYS", "*10" + " *2 $13 <any> <any>" * 10)], ENTRIES, READS),
            PING,
        ],
        varies=(),
        ids_per_turn=1000,
    ),
    Comparison(
        "health",
        "HEALTH as JSON",
        [
            Contender("cguard", [Step("CGUARD.HEALTH JSON", "$<n> {<any>")]),
            PING,
        ],
        varies=(),
        ids_per_turn=200,
    ),
]
