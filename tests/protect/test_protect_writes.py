"""Jitter, late fills, guarded entries under a rule, and the cap on open loads."""

import socket

import pytest
from support.client import Between, both_protocols
from support.protect import LEASE, counters, protect, store_due

from harness import wait_until
from harness.server import HOST

DAY = 86_400
WRITES = [f"SETEX {{}} {DAY} v", f"PSETEX {{}} {DAY}000 v", f"SET {{}} v EX {DAY}", f"set {{}} v px {DAY}000"]


def ttls(r, *commands, count=200):
    steps = [*commands, "TTL {}"]
    replies = r.pipeline([step.format(f"k{n}") for n in range(count) for step in steps])
    return replies[len(commands) :: len(steps)]


def pttl_after(r, command, key="k"):
    return r.multi(command, ("PTTL", key))[1]


@pytest.mark.parametrize("before", [[], ["GET {}"]], ids=["write", "fill"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(("option", "percent"), [("", 10), ("JITTER 50", 50), ("JITTER 0", 0)])
def test_ttl_is_shortened_by_up_to_the_jitter(r, before, write, option, percent):
    protect(r, f"* {option}")
    shortest, *_, longest = sorted(ttls(r, *before, write))
    reach = DAY * percent // 100
    assert shortest == Between(DAY - reach - 10, DAY - reach * 3 // 4)
    assert longest == Between(DAY - reach // 4 - 10, DAY)


def test_nx_is_jittered_only_when_it_fills(r):
    protect(r, "* JITTER 50")
    assert min(ttls(r, f"SET {{}} v NX EX {DAY}")) > DAY - 10
    r("FLUSHALL")
    assert min(ttls(r, "GET {}", f"SET {{}} v NX EX {DAY}")) < DAY * 0.7


def test_chosen_instant_and_endless_key_are_left_alone(r):
    protect(r, "* JITTER 50")
    assert r.pipeline(["GET k", "SET k v EXAT 4102444800", "EXPIRETIME k"])[-1] == 4102444800
    assert r.pipeline(["GET j", "DEL j", "SET j v", "TTL j"])[-1] == -1


def test_write_that_a_pause_held_is_jittered_once(r):
    protect(r, "* JITTER 50")
    writers = [r.peer() for _ in range(30)]
    r("CLIENT PAUSE 60000 WRITE")
    for n, writer in enumerate(writers):
        writer.send(f"SETEX k{n} {DAY} v")
    wait_until(lambda: r.info("clients")["blocked_clients"] == len(writers))
    r("CLIENT UNPAUSE")
    assert [writer.receive() for writer in writers] == ["OK"] * len(writers)
    assert min(ttls(r, count=len(writers))) == Between(DAY // 2 - 10, DAY * 0.9)


@pytest.mark.parametrize("delete", ["DEL k", "UNLINK other k", "CGUARD.INVALIDATE k"])
@pytest.mark.parametrize("fill", [*WRITES, "SET {} v NX EX 900", "SET {} v EXAT 4102444800"])
def test_fill_that_a_delete_overtook_expires_within_a_second(r, delete, fill):
    r("CONFIG SET cguard.protect * cguard.lease", LEASE)
    r.pipeline(["GET k", delete])
    assert pttl_after(r, fill.format("k")) == Between(1, 1000)
    assert counters(r)["late_fills"] == 1


def test_every_fill_is_capped_until_the_lease_ends(slow, clock):
    store_due(slow, "k")
    assert slow.pipeline(["GET k", "DEL k"]) == [None, 1]
    assert pttl_after(slow, f"SETEX k {DAY} new") == Between(1, 1000)
    clock.step(slow, LEASE - 60)
    assert pttl_after(slow, f"SETEX k {DAY} old") == Between(1, 1000)
    clock.step(slow, 61)
    assert pttl_after(slow, f"SETEX k {DAY} new") > DAY * 800


def capped(r, fill):
    return pttl_after(r, fill) <= 1000


def expire(r):
    """Ends `k` as its TTL would, unseen by the rule."""
    r("PEXPIREAT k 1")


@pytest.mark.parametrize("fill", [f"SETEX k {DAY} v", f"SET k v NX EX {DAY}"])
def test_loads_that_begin_after_every_nil_was_answered_keep_their_ttl(slow, fill):
    slow.pipeline(["GET k", "GET k", "DEL k", "GET k"])
    assert [capped(slow, fill) for _ in range(3)] == [True] * 3
    expire(slow)
    slow.pipeline(["GET k"] * 2)
    assert [capped(slow, fill) for _ in range(2)] == [False] * 2


@pytest.mark.parametrize("fill", [f"SETEX k {DAY} v", f"SET k v NX EX {DAY}"])
def test_fills_stay_capped_while_an_overtaken_load_is_out(slow, fill):
    slow.pipeline(["GET k", "DEL k"])
    for _ in range(3):
        assert slow("GET k") is None
        assert capped(slow, fill)
        expire(slow)


def test_old_fill_is_capped_after_a_writer_has_passed_for_its_loader(slow):
    slow.pipeline(["GET k", "DEL k", f"SETEX k {DAY} written"])
    expire(slow)
    slow.pipeline(["GET k", f"SETEX k {DAY} new"])
    assert capped(slow, f"SETEX k {DAY} old")
    expire(slow)
    slow("GET k")
    assert capped(slow, f"SET k old NX EX {DAY}")


@pytest.mark.parametrize("newer", [["GET k", f"SET k new NX EX {DAY}"], [f"SETEX k {DAY} new"]])
def test_old_nx_fill_is_capped_when_the_value_that_would_have_refused_it_is_gone(slow, newer):
    slow.pipeline(["GET k", "DEL k", *newer])
    expire(slow)
    assert capped(slow, f"SET k old NX EX {DAY}")


def test_nx_is_a_lock_again_once_every_nil_is_answered(slow):
    slow.pipeline(["GET k", "DEL k", f"SET k v NX EX {DAY}", "DEL k"])
    assert pttl_after(slow, f"SET k v NX EX {DAY}") > DAY * 999


def test_second_delete_caps_fills_again(slow):
    slow.pipeline(["GET k", "DEL k", f"SETEX k {DAY} v"])
    expire(slow)
    slow.pipeline(["GET k", "DEL k"])
    assert capped(slow, f"SETEX k {DAY} old")


@pytest.mark.parametrize(
    "history",
    [
        ["DEL k", "GET k"],
        ["GET k", "SET k v", "DEL k"],
        ["GET k", "INCR k", "DEL k"],
        ["GET k", "SELECT 1", "DEL k", "SELECT 0"],
    ],
)
def test_delete_that_overtakes_no_load_caps_nothing(r, history):
    protect(r, "*")
    r.pipeline(history)
    assert pttl_after(r, f"SETEX k {DAY} v") > DAY * 800


@both_protocols
def test_plain_reads_see_a_guarded_entry_while_it_is_fresh(r):
    protect(r, "app:")
    for key in ("app:fresh", "elsewhere"):
        r("CGUARD.SET", key, "v", "EX", 600)
    assert r("GET app:fresh") == "v"
    assert r("EXISTS app:fresh elsewhere") == 2
    assert r("MGET app:fresh elsewhere") == ["v", None]
    assert r.pipeline(["SETNX app:fresh x", "SET app:fresh x NX"]) == [0, None]
    assert r.error("GET elsewhere").startswith("WRONGTYPE")
    r("CGUARD.BF.ADD app:filter x")
    assert r.error("GET app:filter").startswith("WRONGTYPE")
    assert r("SETNX app:filter x") == 0


@pytest.mark.parametrize(
    ("fill", "reply"), [("SETNX k new", 1), ("SET k new NX", "OK"), ("SET k new NX GET", None)]
)
@pytest.mark.parametrize(
    "recipe",
    [["CGUARD.GET k"], ["CGUARD.SETNULL k"], ["CGUARD.SET k v EX 600 STALE 600", "CGUARD.INVALIDATE k SOFT"]],
    ids=["placeholder", "absence", "stale"],
)
def test_entry_with_no_fresh_value_is_no_key(r, recipe, fill, reply):
    protect(r, "*")
    r.pipeline(recipe)
    assert r("EXISTS k") == 0
    assert r.pipeline(["GET k", "MGET k", fill, "TYPE k"]) == [None, [None], reply, "string"]
    assert r.get("k")[:2] == ("hit", "new")


def test_entry_whose_tag_is_invalidated_is_no_key(r):
    protect(r, "*")
    r("CGUARD.SET k v EX 600 STALE 600 TAGS 1 t")
    assert r.pipeline(["GET k", "CGUARD.TAG.INVALIDATE 1 t SOFT", "GET k", "SETNX k new"]) == [
        "v",
        "OK",
        None,
        1,
    ]


def test_large_entry_is_read_whole(r):
    protect(r, "*")
    r("CGUARD.SET k", value := "v" * 200_000, "EX", 600)
    assert r.pipeline(["GET k", "MGET k k", "DEL k"]) == [value, [value] * 2, 1]


def test_flood_of_misses_takes_no_memory_and_spares_a_refresh(slow):
    store_due(slow, "before")
    assert slow("GET before") is None
    used, count = slow.info("memory")["used_memory"], 100_000
    with socket.create_connection((HOST, slow.server.port), 60) as link, link.makefile("rb") as replies:
        for first in range(0, count, 1000):
            link.sendall(b"".join(b"GET id:%d\r\n" % n for n in range(first, first + 1000)))
            assert replies.read(5000) == b"$-1\r\n" * 1000
    assert slow.info("memory")["used_memory"] < used + 500_000
    assert counters(slow)["untracked_loads"] == Between(count - 32_768, count - 32_000)
    store_due(slow, "after")
    assert slow.pipeline(["GET before", "GET after", "GET after"]) == ["old", None, "old"]
