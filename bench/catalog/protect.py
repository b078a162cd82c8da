"""Native commands under a rule, beside the same commands with no rule set."""

from collections.abc import Sequence
from dataclasses import replace

from bench.catalog.steps import DELETE, GET, GET_NOTHING, OK, SET_NX, SETEX, STRINGS, stored
from bench.contest import VALUED, Comparison, Contender, Stock
from bench.result import Target, at_most
from bench.step import Step, batch_step
from bench.workload import other_keys

RULES = "feed:* OBSERVE ; key:* ; key:session:* OFF ; page:* WAIT 0.5 ; user:*"
PROTECTED = at_most(must=1.4, aim=1.2)
BYSTANDER = at_most(must=1.15)


def _under_rules(
    name: str,
    title: str,
    steps: Sequence[Step],
    target: Target,
    stock: Sequence[Stock] = (),
    before: Sequence[Step] = (),
    *,
    has_floor: bool = False,
) -> Comparison:
    native = Contender("no rule", steps, stock, before, target)
    contenders = [replace(native, name="cguard", rules=RULES), native]
    if has_floor:
        contenders.append(replace(native, name="the API's floor", target=at_most(), floor_filter=True))
    if before:
        return Comparison(f"protect-{name}", title, contenders, other_keys, ids_per_turn=10_000)
    return Comparison(f"protect-{name}", title, contenders, varies=VALUED if target is PROTECTED else ())


UNDER_RULES = [
    _under_rules("get", "GET under a rule", [GET], PROTECTED, STRINGS, has_floor=True),
    _under_rules("setex", "SETEX under a rule", [SETEX], PROTECTED, STRINGS),
    _under_rules(
        "other-key",
        "GET of a key that is under no rule",
        [Step("GET other:<id>", "<value>")],
        BYSTANDER,
        [Stock(Step("SET other:<id> <value>", OK))],
        has_floor=True,
    ),
    _under_rules(
        "other-command",
        "HGET, which no rule acts on",
        [Step("HGET key:<id> field", "<value>")],
        BYSTANDER,
        stored(Step("HSET key:<id> field <value>", ":1")),
        has_floor=True,
    ),
    _under_rules("del", "DEL under a rule", [DELETE], BYSTANDER, before=[SETEX], has_floor=True),
    _under_rules("exists", "EXISTS under a rule", [Step("EXISTS key:<id>", ":1")], BYSTANDER, STRINGS),
    _under_rules(
        "mget",
        "MGET of 100 under a rule",
        [batch_step("MGET", "key:<id>", "<value>", 100)],
        at_most(),
        STRINGS,
    ),
    _under_rules(
        "miss-fill", "A miss and its fill, under a rule", [GET_NOTHING, SETEX], at_most(), before=[DELETE]
    ),
    _under_rules("nx", "SET NX under a rule", [SET_NX], at_most(), before=[DELETE]),
]
