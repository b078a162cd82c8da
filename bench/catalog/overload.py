"""The rate limiter, and the commands that watch the server."""

from dataclasses import replace

from bench.catalog.steps import DELETE, ENTRIES, HIT
from bench.contest import UNKEYED, Comparison, Contender, Stock
from bench.result import at_least
from bench.stage import REDIS_CELL
from bench.step import Step
from bench.workload import in_rotation

LIMITERS = 1000
MANY = 1000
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


def _ratelimit(name: str, title: str, limit: int, *, held: int) -> Comparison:
    """Each limiter holds `held` admissions when a turn starts."""

    def limiter(name: str, step: Step, admit: Step) -> Contender:
        if held < MANY:
            return Contender(name, [step], before=[DELETE, *[admit] * held])
        # Too many to repeat for each turn, so the turns' own add up: 20 a round.
        return Contender(name, [step], [Stock(admit, lambda _: LIMITERS)] * held)

    steps, admits = _limiters(limit, admitted=held < limit), _limiters(limit, admitted=True)
    ours, recipe, cell = map(limiter, ("cguard", "sorted set", "redis-cell"), steps, admits)
    contenders = [
        ours,
        Contender("INCR", [COUNT]),
        replace(recipe, target=at_least(must=4)),
        replace(cell, target=at_least(must=1.6, aim=2), peer=REDIS_CELL),
    ]
    return Comparison(name, title, contenders, in_rotation(LIMITERS), UNKEYED)


RATELIMITS = [
    _ratelimit("ratelimit-admit", "RATELIMIT admitting, 100 an hour", 100, held=1),
    _ratelimit("ratelimit-busy", "RATELIMIT admitting after 1,000, of 10,000 an hour", 10_000, held=MANY),
    _ratelimit("ratelimit-refuse", "RATELIMIT refusing, 5 an hour", 5, held=5),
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
        ids_per_turn=1000,
    ),
    Comparison(
        "health",
        "HEALTH as JSON",
        [
            Contender("cguard", [Step("CGUARD.HEALTH JSON", "$<n> {<any>")]),
            PING,
        ],
        ids_per_turn=200,
    ),
]
