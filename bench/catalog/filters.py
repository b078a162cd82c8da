"""The filter commands, on filters that really hold their items."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bench.catalog.steps import DELETE, FILTER_BATCH, GATE, OK, filled_filter
from bench.contest import UNKEYED, Comparison, Contender
from bench.result import Target, at_least
from bench.stage import REDISBLOOM
from bench.step import Step, batch_step
from bench.workload import Ids, Picker, Workload, other_keys, span, uniform

FIRST_ABSENT = 500_000_000
FILL_BEFORE_ADDS = 0.8
BATCH_TARGET = at_least(must=2.5, aim=3.5)
NO_SLOWER = at_least(must=1)


def present_items(workload: Workload, turn: int, count: int) -> Ids:
    return uniform(workload, turn, count, workload.filter_items)


def absent_items(workload: Workload, turn: int, count: int) -> Ids:
    return FIRST_ABSENT + uniform(workload, turn, count, 400_000_000)


def new_items(workload: Workload, turn: int, count: int) -> Ids:
    """Never added before, and few enough that the filter does not grow."""
    filled = int(FILL_BEFORE_ADDS * workload.filter_items)
    room = (workload.filter_items - filled) // (workload.rounds + 1)
    count = min(count, room - room % FILTER_BATCH)
    return span(filled + turn * count, count)


def _beside_redisbloom(
    name: str,
    title: str,
    step: Callable[[str], Step],
    ids: Picker,
    target: Target,
    native: Sequence[Contender] = (),
    fill: float = 1,
) -> Comparison:
    share = FILL_BEFORE_ADDS if ids is new_items else fill
    contenders = [
        Contender("cguard", [step("CGUARD.BF")], filled_filter("CGUARD.BF", share)),
        Contender("RedisBloom", [step("BF")], filled_filter("BF", share), target=target, peer=REDISBLOOM),
        *native,
    ]
    single = Comparison(name, title, contenders, ids, UNKEYED, shares_stock=ids is not new_items)
    if step("").items == 1:
        return single
    seeded = () if ids is new_items else ("seed",)
    return replace(single, varies=("filter_items", "durable", *seeded), ids_per_turn=160_000)


def _batch(command: str, reply: str, rare: bytes | None = None, word: str = "") -> Callable[[str], Step]:
    return lambda prefix: batch_step(
        f"{prefix}.{command} filter {word}", "user:<id>", reply, FILTER_BATCH, rare
    )


def _single(command: str, reply: str, rare: bytes | None = None) -> Callable[[str], Step]:
    return lambda prefix: Step(f"{prefix}.{command} filter user:<id>", reply, rare=rare)


def _small(comparison: Comparison) -> Comparison:
    """For commands that touch no bits: a filter that is reserved but not filled."""
    contenders = [replace(c, stock=c.stock[:1]) for c in comparison.contenders]
    return replace(comparison, contenders=contenders, varies=(), shares_stock=False)


EXISTS = Contender("EXISTS", [Step("EXISTS user:<id>", ":0")])

FILTER_CALLS = (
    [
        _beside_redisbloom(name, title, step, ids, BATCH_TARGET)
        for name, title, step, ids in [
            ("bf-madd-new", "MADD of 1,000 new items", _batch("MADD", ":<bit>", b":0\r"), new_items),
            (
                "bf-insert",
                "INSERT of 1,000 new items",
                _batch("INSERT", ":<bit>", b":0\r", "ITEMS"),
                new_items,
            ),
            ("bf-madd-present", "MADD of 1,000 items that are there", _batch("MADD", ":0"), present_items),
            (
                "bf-mexists-present",
                "MEXISTS of 1,000 items that are there",
                _batch("MEXISTS", ":1"),
                present_items,
            ),
            (
                "bf-mexists-absent",
                "MEXISTS of 1,000 absent items",
                _batch("MEXISTS", ":<bit>", b":1\r"),
                absent_items,
            ),
        ]
    ]
    + [
        # RedisBloom stops at an item's first clear bit, so a nearly empty filter is its best case.
        _beside_redisbloom(
            "bf-mexists-tenth",
            "MEXISTS of 1,000 absent items, on a filter that is a tenth full",
            _batch("MEXISTS", ":<bit>", b":1\r"),
            absent_items,
            at_least(must=2.5, aim=3),
            [Contender("the API's floor", [_batch("ZEROS", ":0")("FLOOR")])],
            fill=0.1,
        )
    ]
    + [
        _beside_redisbloom(name, title, step, ids, NO_SLOWER, [EXISTS])
        for name, title, step, ids in [
            ("bf-add", "ADD of a new item", _single("ADD", ":<bit>", b":0\r"), new_items),
            ("bf-exists-present", "EXISTS of an item that is there", _single("EXISTS", ":1"), present_items),
            (
                "bf-exists-absent",
                "EXISTS of an absent item",
                _single("EXISTS", ":<bit>", b":1\r"),
                absent_items,
            ),
        ]
    ]
)

RESERVE = Step("CGUARD.BF.RESERVE key:<id> 0.001 1000", OK)
BITMAP = Contender("SETBIT of 2 KB", [Step("SETBIT key:<id> 16000 0", ":0")], before=[DELETE])

OTHER_FILTER_CALLS = [
    Comparison(
        "bf-check",
        "CHECK of 1,000 absent items",
        [
            Contender("cguard", [_batch("CHECK", ":<bit>", b":1\r")("CGUARD.BF")], GATE),
            Contender("CGUARD.BF.MEXISTS", [_batch("MEXISTS", ":<bit>", b":1\r")("CGUARD.BF")], GATE),
        ],
        absent_items,
        ids_per_turn=160_000,
        shares_stock=True,
    ),
    *(
        _small(_beside_redisbloom(name, title, step, absent_items, at_least(), [EXISTS]))
        for name, title, step in [
            ("bf-card", "CARD", lambda prefix: Step(f"{prefix}.CARD filter", ":0")),
            (
                "bf-info",
                "INFO of one field",
                lambda prefix: Step(f"{prefix}.INFO filter CAPACITY", "*1 :<n>"),
            ),
        ]
    ),
    Comparison(
        "bf-reserve",
        "RESERVE for 1,000 items",
        [
            Contender("cguard", [RESERVE], before=[DELETE]),
            BITMAP,
            Contender(
                "RedisBloom",
                [Step(RESERVE.command.removeprefix("CGUARD."), OK)],
                before=[DELETE],
                target=at_least(),
                peer=REDISBLOOM,
            ),
        ],
        other_keys,
        ids_per_turn=2000,
    ),
    Comparison(
        "bf-rebuild",
        "REBUILD for 1,000 items, then COMMIT",
        [
            Contender(
                "cguard",
                [
                    Step("CGUARD.BF.REBUILD key:<id>", ":<token>"),
                    Step("CGUARD.BF.COMMIT key:<id> <token>", OK),
                ],
                before=[DELETE, RESERVE],
            ),
            Contender(
                "SETBIT of 2 KB, RENAME",
                [Step("SETBIT next:<id> 16000 0", ":0"), Step("RENAME next:<id> key:<id>", OK)],
                before=[DELETE, *BITMAP.steps],
            ),
        ],
        other_keys,
        ids_per_turn=2000,
    ),
]
