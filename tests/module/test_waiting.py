"""GET ... WAIT: who is woken, when, and with what."""

import pytest
from support.client import BINARY, TOKEN, both_protocols, left_of
from support.topology import break_snapshots

from harness import wait_until

WAIT = "CGUARD.GET k WAIT 60 LEASE 500"
INHERITED = ("miss", None, TOKEN, 500_000)


@both_protocols
@pytest.mark.parametrize(
    ("write", "served"),
    [
        ("CGUARD.SET k v EX 600 JITTER 0 TOKEN {}", ("hit", "v")),
        ("CGUARD.SETNULL k EX 600 JITTER 0 TOKEN {}", ("negative", None)),
        ("CGUARD.SET k v EX 600 JITTER 0", ("hit", "v")),
        ("CGUARD.SETJ k 600 v JITTER 0", ("hit", "v")),
        ("SET k v EX 600", ("hit", "v")),
    ],
)
def test_write_answers_every_waiter(r, write, served):
    token = r.lease("k")
    waiters = [r.waiter(WAIT) for _ in range(3)]
    r(write.format(token))
    assert [waiter.answer() for waiter in waiters] == [(*served, 0, left_of(600))] * 3


@both_protocols
def test_waiter_on_a_binary_key_gets_a_binary_value(r):
    data = BINARY[-1]
    token = r.lease(data)
    waiter = r.waiter("CGUARD.GET", data, "WAIT", 60)
    r.fill(data, data, token)
    assert waiter.answer()[:2] == ("hit", data)


@both_protocols
@pytest.mark.parametrize(
    ("option", "expected"),
    [("NOSTALE", ("busy", None, 0, left_of(600))), ("STALEONERROR", ("stale", "old", 0, 0))],
)
def test_wait_runs_its_full_length_and_then_ends(r, option, expected):
    r.store_stale("k", "old")
    r.lease("k", "LEASE 600")
    began = r.now()
    assert r.get("k", f"WAIT 0.05 {option}") == expected
    assert r.now() - began >= 49


def test_short_wait_behind_a_long_one_ends_on_its_own(r):
    r.lease("k")
    patient = r.waiter(WAIT)
    assert r.get("k", "WAIT 0.01").verdict == "busy"
    assert r.is_blocked(patient)


def test_reader_that_takes_stale_values_does_not_wait(r):
    r.store_stale("k", "old")
    r.lease("k")
    with r.counting() as moved:
        assert r.get("k", "WAIT 60") == ("stale", "old", 0, 0)
    assert "waits" not in moved


@pytest.mark.parametrize(
    "ending",
    [
        "CGUARD.EXTEND k {} 0.02",
        "CGUARD.UNLOCK k {}",
        "CGUARD.INVALIDATE k",
        "DEL k",
        "UNLINK k",
        "PEXPIRE k 5",
        "FLUSHALL",
        "RENAME k elsewhere",
        "MOVE k 1",
        "SWAPDB 0 1",
    ],
)
def test_oldest_waiter_alone_inherits_the_lease(r, ending):
    token = r.lease("k")
    oldest, *others = [r.waiter(WAIT) for _ in range(3)]
    r(ending.format(token))
    inherited = oldest.answer()
    assert inherited == INHERITED
    assert all(r.is_blocked(waiter) for waiter in others)
    assert oldest.fill("k", "v", inherited.token) == 1
    assert [waiter.answer()[:3] for waiter in others] == [("hit", "v", 0)] * 2


def test_lease_passes_down_the_queue_in_order(r):
    token = r.lease("k")
    for waiter in [r.waiter(WAIT) for _ in range(5)]:
        assert r("CGUARD.UNLOCK k", token) == 1
        token, previous = waiter.answer().token, token
        assert token > previous


@pytest.mark.parametrize("ending", ["CGUARD.UNLOCK k {}", "DEL k"])
@pytest.mark.parametrize("newcomer", ["CGUARD.GET k", "CGUARD.MGET 1 k"])
def test_newcomer_does_not_overtake_a_waiter(r, ending, newcomer):
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    _, reply = r.multi(ending.format(token), newcomer)
    assert (reply[0] if "MGET" in newcomer else reply)[:3] == ["busy", None, 0]
    assert waiter.answer() == INHERITED


@both_protocols
def test_fail_answers_every_waiter_with_what_it_accepts(r):
    r.store_stale("k", "old")
    token = r.lease("k")
    strict, lenient = r.waiter(f"{WAIT} NOSTALE"), r.waiter(f"{WAIT} STALEONERROR")
    r("CGUARD.FAIL k", token, "BACKOFF", 600)
    assert strict.answer() == ("failed", None, 0, left_of(600))
    assert lenient.answer() == ("stale", "old", 0, 0)


def test_nobody_waits_out_a_backoff(r):
    r("CGUARD.FAIL k", r.lease("k"), "BACKOFF", 600)
    assert r.get("k", "WAIT 60") == ("failed", None, 0, left_of(600))


@both_protocols
@pytest.mark.parametrize(
    ("fill", "served"),
    [("CGUARD.SET k v EX 600 TOKEN", ("hit", "v")), ("CGUARD.SETNULL k TOKEN", ("negative", None))],
)
def test_refused_fill_answers_only_those_who_came_before_its_lease(r, fill, served):
    r.lease("k")
    loader, next_loader, early = [r.waiter(WAIT) for _ in range(3)]
    r("DEL k")
    token = loader.answer().token
    late = r.waiter(WAIT)
    r("DEL k")
    next_token = next_loader.answer().token

    assert r(fill, token) == 0
    assert early.answer() == (*served, 0, 0)
    assert r.is_blocked(late)
    assert r.peek("k").verdict == "busy"
    r.fill("k", "newer", next_token)
    assert late.answer()[:2] == ("hit", "newer")


def test_fill_with_a_token_from_the_future_answers_nobody(r):
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    assert r.fill("k", "made up", 2**53 - 1) == 0
    r.let_pass(20)
    r.fill("k", "v", token)
    assert waiter.answer().value == "v"


def test_nothing_waits_in_a_transaction_or_a_script(r):
    r.lease("k")
    script = "return redis.call('CGUARD.GET', KEYS[1], 'WAIT', 60)[1]"
    with r.counting() as moved:
        assert r.multi(WAIT)[0][0] == r("EVAL", script, 1, "k") == "busy"
    assert moved == {"busy": 2}


def test_waiters_belong_to_their_database(r):
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    r.pipeline(["SELECT 1", "CGUARD.SET k other EX 600", "SELECT 0"])
    r.let_pass(20)
    r.fill("k", "v", token)
    assert waiter.answer().value == "v"


def test_lease_is_inherited_in_the_waiters_database(r):
    r("SELECT 3")
    token = r.lease("k")
    waiter = r.peer()
    waiter("SELECT 3")
    waiter.send(WAIT)
    wait_until(lambda: r.stats()["waiters"] == 1)
    r("CGUARD.UNLOCK k", token)
    assert r.fill("k", "v", waiter.answer().token) == 1
    assert list(r.info("keyspace")) == ["db3"]


@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
def test_waiter_that_left_inherits_nothing(r, killed):
    token = r.lease("k")
    gone, staying = r.waiter(WAIT), r.waiter(WAIT)
    r("CLIENT KILL ID", gone.id) if killed else gone.close()
    wait_until(lambda: r.stats()["waiters"] == 1)
    r("CGUARD.UNLOCK k", token)
    assert staying.answer() == INHERITED


def test_client_unblock_does_not_end_a_wait(r):
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    assert r("CLIENT UNBLOCK", waiter.id) == 0
    r.fill("k", "v", token)
    assert waiter.answer().value == "v"


def test_commands_sent_behind_a_wait_run_after_it(r):
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    waiter.send("ECHO next")
    r.fill("k", "v", token)
    assert [waiter.answer().value, waiter.receive()] == ["v", "next"]


def test_waiter_learns_that_the_key_changed_type(r):
    r.lease("k")
    waiter = r.waiter(WAIT)
    r.multi("DEL k", "LPUSH k item")
    assert waiter.error().startswith("WRONGTYPE")


def test_delete_is_noticed_among_many_waited_keys(r):
    keys = range(200)
    r("CGUARD.MGET", len(keys), *keys, "LEASE", 600)
    waiters = [r.peer() for _ in keys]
    for key, waiter in enumerate(waiters):
        waiter.send("CGUARD.GET", key, "WAIT", 60)
    wait_until(lambda: r.stats()["waited_keys"] == len(keys))
    r("DEL", *keys)
    assert {waiter.answer().verdict for waiter in waiters} == {"miss"}


def test_grant_is_postponed_during_a_write_pause(start):
    r = start("--appendonly", "yes")
    token = r.lease("k")
    waiter = r.waiter(WAIT)
    r.multi(("CGUARD.EXTEND k", token, 0.01), "CLIENT PAUSE 60000 WRITE")
    r.let_pass(50)
    assert r.is_blocked(waiter)
    r("CLIENT UNPAUSE")
    assert waiter.answer() == INHERITED


@pytest.mark.parametrize(
    ("setting", "code"),
    [("min-replicas-to-write 1", "NOREPLICAS"), ("stop-writes-on-bgsave-error yes", "MISCONF")],
)
def test_waiter_is_told_when_the_server_refuses_writes(start, setting, code):
    r = start("--stop-writes-on-bgsave-error", "no")
    break_snapshots(r)
    r.lease("k")
    waiter = r.waiter(WAIT)
    r.multi("DEL k", f"CONFIG SET {setting}")
    assert waiter.error().startswith(code)
    assert r("EXISTS k") == 0


def test_waiter_is_told_when_there_is_no_room_for_its_placeholder(r):
    r.lease("k")
    waiter = r.waiter(WAIT)
    r.pipeline(["CONFIG SET maxmemory 1", "DEL k"])
    assert waiter.error().startswith("OOM")
    assert r("EXISTS k") == 0


def test_waiter_is_released_when_the_server_is_demoted(start):
    r, primary = start(), start()
    r.lease("k")
    waiter = r.waiter(WAIT)
    r("REPLICAOF 127.0.0.1", primary.server.port)
    assert waiter.error().startswith("UNBLOCKED")
    wait_until(lambda: r.stats()["waiters"] == 0)
