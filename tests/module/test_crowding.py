"""Made-up ids beside real rows, on a server with a maxmemory."""

import pytest
from support.client import TOKEN

ROWS, BATCH = 4000, 200
FINISH = {
    "absence": "CGUARD.SETNULL {} TOKEN {}",
    "failure": "CGUARD.FAIL {} {}",
    "given-up": "CGUARD.UNLOCK {} {}",
    "abandoned": None,
}


def read(r, keys, finish):
    """How many of the keys had to be loaded."""
    tokens = {
        key: read[2] for key, read in zip(keys, r("CGUARD.MGET", len(keys), *keys), strict=True) if read[2]
    }
    if finish:
        r.pipeline([finish.format(*grant) for grant in tokens.items()])
    return len(tokens)


def read_rows(r, first):
    return read(
        r, [f"row:{n}" for n in range(first, first + BATCH)], f"CGUARD.SET {{}} {'v' * 500} EX 600 TOKEN {{}}"
    )


def crowded(start, policy, finish):
    """The rows take about two thirds of the room. Made-up ids, ten for each, would take twice all of it."""
    r = start("--maxmemory-policy", policy)
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 5 * 2**20)
    for first in range(0, ROWS, BATCH):
        read_rows(r, first)
    for first in range(0, ROWS * 10, BATCH):
        read(r, [f"made-up:{n}" for n in range(first, first + BATCH)], finish)
    return r


@pytest.mark.parametrize(
    ("policy", "ending"),
    [
        *(("allkeys-lru", ending) for ending in FINISH),
        *((policy, "absence") for policy in ("volatile-lfu", "allkeys-random", "noeviction")),
    ],
)
def test_made_up_ids_push_out_no_real_rows(start, policy, ending):
    r = crowded(start, policy, FINISH[ending])
    assert sum(read_rows(r, first) for first in range(0, ROWS, BATCH)) <= ROWS * 0.05
    assert r.stats()["crowded_out"] > ROWS * 5


def test_crowded_server_still_keeps_what_matters(start):
    r = crowded(start, "allkeys-lru", FINISH["absence"])
    assert sum(read(r, ["repeats"], FINISH["absence"]) for _ in range(20)) == 2
    assert r.get("repeats").verdict == "negative"

    token = r.lease("awaited")
    waiter = r.waiter("CGUARD.GET awaited WAIT 60")
    r("CGUARD.SETNULL awaited TOKEN", token)
    assert waiter.answer().verdict == "negative"

    r.pipeline(["CGUARD.INVALIDATE held HOLD 600", "CGUARD.SETNULL held"])
    assert r.get("held").verdict == "negative"

    r("CGUARD.SET deleted old EX 600")
    assert r("CGUARD.SETNULL deleted") == 1
    assert r.get("deleted")[:3] == ("miss", None, TOKEN)


def test_count_of_entries_without_a_value_follows_them(r):
    with r.counting() as moved:
        r.pipeline(
            ["CGUARD.SETNULL a", "CGUARD.GET b", "COPY a c", "CGUARD.SETNULL d", "CGUARD.SET d v EX 60"]
        )
    assert moved["valueless_entries"] == 3
    r("FLUSHALL SYNC")
    assert r.stats()["valueless_entries"] == 0


def test_empty_values_and_dead_entries_are_no_absences(r):
    with r.counting() as moved:
        r("CGUARD.SET empty", "", "EX", 60)
        r.pipeline(["CGUARD.SET dead v EX 60 TAGS 1 t", "CGUARD.TAG.INVALIDATE 1 t", "CGUARD.GET_RO dead"])
        r("DEBUG RELOAD")
    assert "valueless_entries" not in moved


def test_full_server_with_no_share_for_absences_still_takes_first_fills(start):
    r = start("--maxmemory-policy", "allkeys-lru", "--cguard.absence-share", 0)
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 2**20)
    r.pipeline([("SETEX", n, 600, "v" * 500) for n in range(3000)])
    assert [r.fill(f"k{n}", "v", r.lease(f"k{n}")) for n in range(20)].count(1) >= 18
