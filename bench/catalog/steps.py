"""Steps and stocks that several tables use."""

from bench import lua
from bench.contest import Stock, once
from bench.step import Step, batch_step

OK = "+OK"
HIT = "*4 $3 hit <value> :0 :<n>"
FILTER_BATCH = 1000


def valueless(verdict: str, token: str = "0") -> str:
    return f"*4 ${len(verdict)} {verdict} $-1 :{token} :<n>"


DELETE = Step("DEL key:<id>", ":<bit>")
GET = Step("GET key:<id>", "<value>")
GET_NOTHING = Step("GET key:<id>", "$-1")
SETEX = Step("SETEX key:<id> 3600 <value>", OK)
SET_NX = Step("SET key:<id> 1798785000000001 NX PX 10000", OK)
PEXPIRE = Step("PEXPIRE key:<id> 3600000", ":1")

SET_ENTRY = Step("CGUARD.SET key:<id> <value> EX 3600", ":1")
SET_ENTRY_WITH_WINDOW = Step("CGUARD.SET key:<id> <value> EX 3600 STALE 7200", ":1")
SOFT_INVALIDATE = Step("CGUARD.INVALIDATE key:<id> SOFT", ":1")
MISS = Step("CGUARD.GET key:<id>", valueless("miss", "<token>"))
LUA_MISS = Step(f"{lua.GET} 1 key:<id>", MISS.reply)


def stored(step: Step) -> list[Stock]:
    """`step` for each of the workload's keys. Looking each up again ends the rehash that this began."""
    return [Stock(step), Stock(Step("EXISTS key:<id>", ":1"))]


def lua_entry(entry: str) -> Step:
    return Step(f"SETEX key:<id> 3600 {entry}", OK)


STRINGS = stored(SETEX)
ENTRIES = stored(SET_ENTRY)


def madd(prefix: str, item: str = "user:<id>") -> Step:
    return batch_step(f"{prefix}.MADD filter", item, ":<bit>", FILTER_BATCH)


def filled_filter(prefix: str, share: float = 1) -> list[Stock]:
    """A filter for the workload's number of items at 0.1%, holding the first `share` of them."""
    return [
        once(Step(f"{prefix}.RESERVE filter 0.001 <capacity>", OK)),
        Stock(madd(prefix), lambda workload: int(share * workload.filter_items)),
    ]


GATE = [*filled_filter("CGUARD.BF"), once(Step("CGUARD.BF.COMMIT filter", OK))]
