"""Tags, beside entries without them and the usual recipe of one set for each tag."""

import math
import time
from contextlib import closing

from bench.catalog.steps import DELETE, ENTRIES, HIT, OK, SET_ENTRY, SETEX, stored, valueless
from bench.contest import VALUED, Comparison, Contender, once
from bench.load import Driver
from bench.result import Check, Probe, Result, at_least, at_most
from bench.stage import Stage, open_stage
from bench.step import Step
from bench.workload import Workload, other_keys
from harness import wait_until

ENTRIES_IN_A_TAG = 1_000_000
# Two that all entries share, and one of its own.
TAGS = ("site", "tenant:7", "row:<id>")
SET_TAGGED = Step(f"{SET_ENTRY.command} TAGS 3 {' '.join(TAGS)}", ":1")
SET_BY_RECIPE = Step(
    SETEX.command + "".join(f"; SADD {tag} key:<id>; EXPIRE {tag} 3600" for tag in TAGS),
    OK + " :<bit> :1" * 3,
)
READ = Step("CGUARD.GET key:<id>", HIT)
RECIPE_INVALIDATE = """
local keys = redis.call('SMEMBERS', KEYS[1])
for first = 1, #keys, 5000 do redis.call('UNLINK', unpack(keys, first, math.min(first + 4999, #keys))) end
return redis.call('UNLINK', KEYS[1])"""


def _longest_ms(stage: Stage) -> float:
    """Of the commands since the last call."""
    entries = stage.call("SLOWLOG", "GET", -1)
    stage.call("SLOWLOG", "RESET")
    return float(max((entry[2] for entry in entries if entry[3][0] != b"SLOWLOG"), default=0)) / 1000


def _longest_round_trip_ms(stage: Stage, timeout: float) -> float:
    """Until the entries have gone. They have no TTL, so the server removes them between commands."""
    longest, deadline = 0.0, time.monotonic() + timeout
    while (began := time.monotonic()) < deadline:
        keys = stage.call("DBSIZE")
        longest = max(longest, time.monotonic() - began)
        if not keys:
            return 1000 * longest
    raise TimeoutError(f"the sweep took more than {timeout:g} s")


def _invalidation(workload: Workload) -> Result:
    count = ENTRIES_IN_A_TAG * (10 if workload.full else 1)
    with open_stage(workload) as stage, closing(Driver(stage.server, workload)) as driver:
        driver.fill(Step("CGUARD.SET key:<id> v EX 3600 STALE FOREVER TAGS 1 all", ":1"), count)
        stage.call("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 1000)
        _longest_ms(stage)
        stage.call("CGUARD.TAG.INVALIDATE", 1, "all")
        ours, began = _longest_ms(stage), time.monotonic()
        stage.call("CONFIG", "SET", "slowlog-log-slower-than", 200)
        driver.fill(Step("CGUARD.GET_RO key:<id>", valueless("miss").replace("<n>", "0")), count // 10)
        later = _longest_ms(stage)
        during_sweep = _longest_round_trip_ms(stage, timeout=count / 2000)
        swept = time.monotonic() - began

        driver.fill(Step("SETEX key:<id> 3600 v; SADD all key:<id>", f"{OK} :1"), ENTRIES_IN_A_TAG)
        _longest_ms(stage)
        stage.call("EVAL", RECIPE_INVALIDATE, 1, "all")
        recipe = _longest_ms(stage)
    return Result(
        {f"cguard, {count:,}": {"ms": ours}, "set for each tag": {"ms": recipe}},
        [
            Check("the invalidation", ours, " ms", at_most(must=1)),
            Check("the longest later command", later, " ms", at_most(must=10)),
            Check("the longest round trip during the sweep", during_sweep, " ms", at_most(must=10)),
        ],
        [f"the dead entries were gone after {swept:.0f} s"],
    )


def _settled_memory(stage: Stage) -> int:
    """The server shrinks its own tables only some ticks after the last key has gone."""
    last = math.inf
    while (used := stage.info("memory", "used_memory")) < last:
        last = used
        time.sleep(1)
    return used


def _memory(workload: Workload) -> Result:
    count = 10_000_000 if workload.full else 1_000_000
    come_and_go = Step(
        "CGUARD.SET key:<id> v EX 0.2 TAGS 1 row:<id>; CGUARD.TAG.INVALIDATE 1 row:<id>", f":1 {OK}"
    )
    with open_stage(workload) as stage:
        stage.call("CONFIG", "SET", "latency-tracking", "no")
        before, cap = stage.info("memory", "used_memory"), 8 * 2**20
        with closing(Driver(stage.server, workload)) as driver:
            driver.fill(come_and_go, count)
        wait_until(
            lambda: (
                stage.info("cguard", "cguard_tag_bytes") == stage.info("cguard", "cguard_tag_recent_bytes")
            ),
            timeout=120,
            what="the entries and their tags to go",
        )
        left = _settled_memory(stage) - before
    return Result(checks=[Check(f"left of {count:,} tags", left / 1e6, " MB", at_most(must=cap / 1e6))])


TAGGED = [
    Comparison(
        "tag-hit",
        "A hit on an entry with 3 tags, after another tag was invalidated",
        [
            Contender(
                "cguard", [READ], [*stored(SET_TAGGED), once(Step("CGUARD.TAG.INVALIDATE 1 other", OK))]
            ),
            Contender("no tags", [READ], ENTRIES, target=at_most(must=1.15)),
        ],
        varies=VALUED,
    ),
    Comparison(
        "tag-fill",
        "A fill with 3 tags",
        [
            Contender("cguard", [SET_TAGGED], before=[DELETE]),
            Contender("no tags", [SET_ENTRY], before=[DELETE]),
            Contender(
                "set for each tag",
                [SET_BY_RECIPE],
                before=[DELETE, Step("DEL row:<id>", ":<bit>")],
                target=at_least(must=2),
            ),
        ],
        other_keys,
        ids_per_turn=10_000,
    ),
]
INVALIDATION = Probe("tag-invalidate", "Invalidating a tag of a million entries", _invalidation)
TAG_MEMORY = Probe("memory-tags", "Memory after entries with unique tags have come and gone", _memory)
