"""What operators and machines do to a server that has leases, locks and waiters."""

import contextlib
import random
import resource
import socket

import pytest
import redis
from support.client import TOKEN, left_of
from support.clock import Clock
from support.mix import Mix
from support.samples import CALLS, build_all, describe_all
from support.topology import crash_and_restart

from harness import wait_until

POLICIES = [f"{keys}-{order}" for keys in ("allkeys", "volatile") for order in ("lru", "lfu", "random")]


@pytest.mark.parametrize(
    "upset",
    ["FLUSHALL", "FLUSHALL ASYNC", "FLUSHDB", "SWAPDB 0 1", "RENAME k other", "MOVE k 1", "PEXPIRE k 1"],
)
@pytest.mark.parametrize("command", ["CGUARD.GET k LEASE 600 WAIT 50", "CGUARD.LOCK k 600 WAIT 50"])
def test_key_taken_from_under_its_waiters_goes_to_the_oldest(r, command, upset):
    def token_in(reply):
        return reply[2] if isinstance(reply, list) else reply

    old = token_in(r(command))
    first, second = r.waiter(command), r.waiter(command)
    r(upset)
    new = token_in(first.receive())
    assert new > old
    assert r.is_blocked(second)
    assert r("CGUARD.UNLOCK k", old) == 0
    assert r("CGUARD.UNLOCK k", new) == 1
    assert token_in(second.receive()) > new


@pytest.mark.parametrize("arrival", ["RENAME other k", "COPY other k REPLACE", "SWAPDB 0 1"])
def test_value_that_arrives_by_another_road_answers_waiters(r, arrival):
    r.pipeline(["CGUARD.SET other v EX 600", "COPY other k DB 1"])
    token = r.lease("k")
    waiter = r.waiter("CGUARD.GET k WAIT 50")
    r(arrival)
    assert waiter.answer()[:3] == ("hit", "v", 0)
    assert r.fill("k", "late", token) == 0


def test_kill_9_keeps_what_was_acknowledged(start):
    r = start("--appendonly", "yes", "--appendfsync", "always")
    r.pipeline(["CGUARD.GET k LEASE 600", "CGUARD.LOCK lock 600"])
    reader, locker = r.waiter("CGUARD.GET k WAIT 50 LEASE 600"), r.waiter("CGUARD.LOCK lock 600 WAIT 50")
    r("DEL k lock")
    lease, lock = reader.answer().token, locker.receive()
    r.waiter("CGUARD.LOCK lock WAIT 50")
    crash_and_restart(r)
    assert (r("CGUARD.LOCK lock"), r("GET lock"), r.get("k").verdict) == (0, str(lock), "busy")
    assert r.fill("k", "v", lease) == 1


@pytest.mark.parametrize("pause", ["WRITE", "ALL"])
def test_pause_with_a_replica_and_waiters_of_every_kind(start, pause):
    r, replica = start("--appendonly", "yes"), start()
    replica("REPLICAOF 127.0.0.1", r.server.port)
    r.pipeline(["CGUARD.GET k LEASE 600", "CGUARD.LOCK lock 600"])
    patient = [r.waiter("CGUARD.GET k WAIT 50 BUDGET b 5 600"), r.waiter("CGUARD.LOCK lock WAIT 50")]
    hasty = r.waiter("CGUARD.LOCK lock WAIT 0.7")
    r.multi("PEXPIRE k 50", "PEXPIRE lock 50", f"CLIENT PAUSE 1000 {pause}")
    assert (patient[0].answer().token, patient[1].receive(), hasty.receive()) == (TOKEN, TOKEN, 0)


@pytest.mark.parametrize("policy", [*POLICIES, "volatile-ttl", "noeviction"])
def test_full_server_never_answers_wrongly(start, policy):
    r = start("--maxmemory-policy", policy)
    r.store_filter("f", *range(3000), options="0.01 3000")
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 500_000)
    rng, refused = random.Random(1), 0
    for _ in range(4000):
        item = rng.randrange(3000)
        try:
            read = r.get(item, f"FILTER f {item} BUDGET b 1000000 60")
            assert read[:2] in (("hit", f"{item:0500}"), ("miss", None), ("busy", None))
            if read.token:
                r.fill(item, f"{item:0500}", read.token)
        except redis.OutOfMemoryError:
            refused += 1
    assert (refused > 0) == (policy == "noeviction")
    assert (r.info("stats")["evicted_keys"] > 0) == (policy != "noeviction")
    assert r.info("memory")["used_memory"] < r.info("memory")["maxmemory"] + 100_000


def test_waiter_inherits_a_lease_that_was_evicted(start):
    r = start("--maxmemory-policy", "volatile-ttl")
    old = r.lease("k", "LEASE 50")
    waiter = r.waiter("CGUARD.GET k WAIT 50 LEASE 7200")
    r("CONFIG SET maxmemory", r.info("memory")["used_memory"] + 500_000)
    for filler in range(2000):
        r("SET", filler, "x" * 1000, "EX", 3600)
    assert waiter.answer().token > old


def test_waiters_that_vanish_in_every_way_leave_nothing(r):
    rng = random.Random(2)
    for _ in range(40):
        token = r("CGUARD.LOCK lock 600")
        waiters = [r.waiter("CGUARD.LOCK lock 600 WAIT 50") for _ in range(4)]
        rng.shuffle(waiters)
        waiters[0].close()
        # In the same turn of the server's loop as the grant, on either side of it.
        steps = [f"CGUARD.UNLOCK lock {token}", *(f"CLIENT KILL ID {waiter.id}" for waiter in waiters[1:])]
        rng.shuffle(steps)
        rng.choice([r.pipeline, lambda steps: r.multi(*steps)])(steps)
        wait_until(lambda: r.stats()["waiters"] == r.info("clients")["blocked_clients"] == 0)
        r("DEL lock")
    assert r.stats()["waited_keys"] == 0


def test_waiters_do_not_see_inside_a_transaction_or_function(start):
    r = start()
    r(
        "FUNCTION LOAD",
        "#!lua name=test\n"
        "redis.register_function('flicker', function(keys)"
        "  redis.call('CGUARD.SET', keys[1], 'unseen', 'EX', 60)"
        "  redis.call('CGUARD.INVALIDATE', keys[1])"
        "  return redis.call('CGUARD.GET', keys[1], 'WAIT', 50)[1] end)\n"
        "redis.register_function{function_name='peek', flags={'no-writes'},"
        "  callback=function(keys, args) return redis.call(args[1], keys[1])[1] end}",
    )
    r.lease("k")
    first, second = r.waiter("CGUARD.GET k WAIT 50 LEASE 600"), r.waiter("CGUARD.GET k WAIT 50 LEASE 600")
    assert r("FCALL flicker 1 k") == "busy"
    assert first.answer()[:3] == ("miss", None, TOKEN)
    r.multi("CGUARD.SET k unseen EX 60", "CGUARD.INVALIDATE k")
    assert second.answer()[:3] == ("miss", None, TOKEN)
    assert r("FCALL_RO peek 1 k CGUARD.GET_RO") == "busy"
    assert "read-only" in r.error("FCALL_RO peek 1 k CGUARD.GET")


@pytest.mark.parametrize("seconds", [-86400, 86400])
def test_clock_step_strands_no_waiter_and_lowers_no_token(start, tmp_path, seconds):
    clock = Clock(tmp_path)
    r = start(env=clock.env)
    lock = r("CGUARD.LOCK lock 1000000")
    r.lease("k", "LEASE 1000000")
    timed, queued = r.waiter("CGUARD.GET k WAIT 1"), r.waiter("CGUARD.LOCK lock WAIT 50")
    clock.step(r, seconds)
    assert timed.answer().verdict == "busy"
    assert r.is_blocked(queued)
    r("DEL lock")
    assert queued.receive() > lock


def test_clock_step_back_neither_frees_nor_jams_a_limiter(start, tmp_path):
    clock = Clock(tmp_path)
    r = start(env=clock.env)
    assert r("CGUARD.RATELIMIT k 1 600")[0] == 1
    clock.step(r, -86400)
    assert r("CGUARD.RATELIMIT k 1 600") == [0, 0, left_of(600)]
    clock.step(r, 601)
    assert r("CGUARD.RATELIMIT k 1 600")[0] == 1


def test_active_defrag_moves_values_intact(start):
    r = start("--active-defrag-ignore-bytes", 1, "--active-defrag-threshold-lower", 1, "--hz", 100)
    r("CONFIG SET active-defrag-cycle-min 50 active-defrag-cycle-max 75")
    build_all(r)
    for size in (50, 400):
        r.pipeline([f"CGUARD.SET {size}:{n} {n:0{size}} EX 3600" for n in range(20_000)])
        r("DEL", *(f"{size}:{n}" for n in range(20_000) if n % 10))
    before = r("DEBUG DIGEST")
    try:
        r("CONFIG SET activedefrag yes")
    except redis.ResponseError:
        pytest.skip("this build has no active defrag")
    wait_until(lambda: r.info("stats")["active_defrag_key_hits"] > 1000, timeout=60, what="keys to be moved")
    assert r("DEBUG DIGEST") == before
    assert len(describe_all(r)) > 4000
    Mix(r, seed=1).run(1000)


@pytest.mark.parametrize("keys", [1, 5000])
def test_5000_waiters_are_each_answered_once(start, keys):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if most < 5200:
        pytest.skip("too few open files are allowed")
    r = start()
    tokens = [reply[2] for reply in r.pipeline([f"CGUARD.GET {key} LEASE 600" for key in range(keys)])]
    with contextlib.ExitStack() as stack:
        waiters = []
        for n in range(5000):
            waiters.append(stack.enter_context(socket.create_connection(("127.0.0.1", r.server.port), 50)))
            waiters[-1].sendall(b"CGUARD.GET %d WAIT 60\r\nPING\r\n" % (n % keys))
            if n % 100 == 0:  # Or the server's backlog of connections would overflow.
                r("PING")
        wait_until(lambda: r.stats()["waiters"] == 5000, timeout=50)
        assert r.get("other")[:3] == ("miss", None, TOKEN)
        # Half are filled, and half are overwritten, which only polling can notice.
        r.pipeline(
            [
                f"SET {k} v{k}" if k % 2 else f"CGUARD.SET {k} v{k} EX 600 TOKEN {t}"
                for k, t in enumerate(tokens)
            ]
        )
        for n, waiter in enumerate(waiters):
            with waiter.makefile("rb") as replies:
                lines = [replies.readline().strip() for _ in range(8)]
            assert (lines[2], lines[4], lines[7]) == (b"hit", b"v%d" % (n % keys), b"+PONG")
    assert r.stats()["waiters"] == r.stats()["waited_keys"] == 0


def test_garbled_arguments_get_a_reply_and_break_nothing(r):
    rng, mix = random.Random(3), Mix(r, seed=3)
    words = [word for call in CALLS.values() for word in " ".join(call).split()]
    words += ["", "0", "-1", "nan", "1e308", "1e-308", str(2**53), str(2**63 - 1), str(2**64), "\0\r\n\xff"]
    errors = 0
    for _ in range(6000):
        name, *args = mix.command().replace("WAIT", "LEASE").split()
        for _ in range(rng.randrange(1, 3)):
            at = rng.randrange(len(args) + 1)
            args[at : at + rng.randrange(2)] = rng.choices(words, k=rng.randrange(2))
        if name.startswith("CGUARD.") and "WAIT" not in args:
            try:
                r(name, *args)
            except redis.ResponseError as error:
                assert error.status_code in ("ERR", "WRONGTYPE", "OOM")
                errors += 1
    assert errors > 1000
