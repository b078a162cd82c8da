"""Replicas get effects, and hold the same bytes."""

import pytest
from support.client import TOKEN, left_of
from support.samples import build, build_all, describe_all
from support.topology import catch_up, finish_aof_rewrite, follow, restart

QUIET = ("--repl-ping-replica-period", 3600)


@pytest.fixture
def pair(start):
    primary = start(*QUIET, "--repl-diskless-sync", "no")
    # Other settings than the primary's show that a replica decides nothing for itself.
    replica = start("--cguard.jitter", 90, "--cguard.lease-grace", 1, "--cguard.filter-capacity", 7)
    follow(replica, primary)
    return primary, replica


def replicated_bytes(primary, *commands):
    before = primary.info("replication")["master_repl_offset"]
    primary.pipeline(commands)
    return primary.info("replication")["master_repl_offset"] - before


def test_stream_reproduces_every_key(pair):
    primary, replica = pair
    build_all(primary)
    primary.get("budgeted", "LEASE 600 BUDGET budget 5 600")
    primary("CGUARD.MGET 2 first second LEASE 600")
    primary.multi("CGUARD.SETJ in-multi 600 v", "CGUARD.GET leased-in-multi LEASE 600")
    primary("EVAL", "return redis.call('CGUARD.SET', KEYS[1], 'v', 'EX', 600)", 1, "in-script")
    primary("CGUARD.UNLOCK unlocked", primary("CGUARD.LOCK unlocked"))
    primary("CGUARD.INVALIDATE value")
    catch_up(replica, primary)
    assert describe_all(replica) == describe_all(primary)


@pytest.mark.parametrize("load", ["disabled", "on-empty-db", "swapdb"])
def test_full_sync_reproduces_every_key(start, load):
    primary, replica = start(), start("--repl-diskless-load", load)
    build_all(primary)
    follow(replica, primary)
    assert describe_all(replica) == describe_all(primary)


def test_replica_passes_effects_to_its_own_aof(start):
    primary, replica = start("--repl-diskless-sync", "no"), start()
    follow(replica, primary)
    replica("CONFIG SET appendonly yes")
    finish_aof_rewrite(replica)
    build_all(primary)
    catch_up(replica, primary)
    restart(replica, "--appendonly", "yes")
    assert describe_all(replica) == describe_all(primary)


def test_grants_to_waiters_are_replicated(pair):
    primary, replica = pair
    primary.pipeline(["CGUARD.GET k LEASE 600", "CGUARD.LOCK lock 600"])
    reader = primary.waiter("CGUARD.GET k WAIT 60 LEASE 600 BUDGET budget 5 600")
    locker = primary.waiter("CGUARD.LOCK lock 600 WAIT 60")
    primary("DEL k lock")
    assert [reader.answer().token, locker.receive()] == [TOKEN, TOKEN]
    catch_up(replica, primary)
    assert describe_all(replica) == describe_all(primary)
    assert replica("EXISTS k lock budget") == 3


def test_replies_without_a_token_replicate_nothing(pair):
    primary, _ = pair
    build_all(primary)
    samples = ["value", "string", "absence", "placeholder", "refreshing", "failed"]
    quiet = [
        *[f"CGUARD.GET {key} AHEAD BUDGET budget 5 600" for key in samples],
        f"CGUARD.MGET {len(samples)} {' '.join(samples)}",
        "CGUARD.GET cold FILTER exact absent",
        "CGUARD.GET cold BUDGET limiter 1 3600",
        "CGUARD.GET_RO cold",
        "CGUARD.SET value late EX 60 TOKEN 1",
        "CGUARD.LOCK lock",
        "CGUARD.RATELIMIT limiter 1 3600",
        "CGUARD.BF.ADD exact present",
    ]
    primary.store_filter("exact")
    primary("CGUARD.BF.ADD exact present")
    assert {command: replicated_bytes(primary, command) for command in quiet} == dict.fromkeys(quiet, 0)


def test_lease_changes_do_not_resend_the_value(pair):
    primary, replica = pair
    primary("CGUARD.SET k", "v" * 1_000_000, "EX", 600, "STALE", 600)
    before = primary.info("replication")["master_repl_offset"]
    primary("CGUARD.INVALIDATE k SOFT")
    primary("CGUARD.UNLOCK k", primary.lease("k"))
    token = primary.lease("k")
    primary.pipeline([("CGUARD.EXTEND k", token), ("CGUARD.FAIL k", token)])
    assert 0 < primary.info("replication")["master_repl_offset"] - before < 3000
    catch_up(replica, primary)
    assert replica("DEBUG DIGEST") == primary("DEBUG DIGEST")


def test_replica_serves_get_ro_but_not_get(pair):
    primary, replica = pair
    primary("CGUARD.SET k v EX 600 JITTER 0")
    catch_up(replica, primary)
    assert replica.peek("k") == ("hit", "v", 0, left_of(600))
    assert replica.error("CGUARD.GET k").startswith("READONLY")


def test_lease_and_lock_outlast_a_promotion(pair):
    primary, replica = pair
    lease, lock = build(primary, "placeholder"), build(primary, "lock")
    catch_up(replica, primary)
    replica("REPLICAOF NO ONE")
    assert replica.get("placeholder").verdict == "busy"
    assert replica.fill("placeholder", "v", lease) == replica("CGUARD.UNLOCK lock", lock) == 1
    assert replica("CGUARD.LOCK lock") > lock


@pytest.mark.parametrize("name", ["CGUARD._APPLY", "CGUARD._APPLY_TAGS", "CGUARD._PROBE"])
def test_internal_commands_refuse_ordinary_clients(r, name):
    script = "return redis.call(unpack(ARGV))"
    with r.changing_nothing():
        for count in range(1, 5):
            arguments = ["k", *["1"] * (count - 1)]
            assert r.error(name, *arguments).startswith("ERR")
            assert r.error("EVAL", script, 0, name, *arguments).startswith("ERR")


@pytest.mark.parametrize("outlines", [1, 2])
def test_replica_that_lost_a_filter_never_rules_its_ids_out(pair, outlines):
    primary, replica = pair
    primary.store_filter("f", "id")
    catch_up(replica, primary)
    replica("CONFIG SET replica-read-only no cguard.trust-loaded-filters yes")
    replica("DEL f")
    primary.pipeline(["CGUARD.BF.COMMIT f"] * outlines)
    catch_up(replica, primary)
    replica("REPLICAOF NO ONE")
    assert replica("CGUARD.BF.CHECK f id") == [1]


@pytest.mark.parametrize("command", ["UNLINK", "DEL"])
def test_invalidation_is_replicated_where_a_way_to_delete_is_disabled(start, command):
    disabled = ("--rename-command", command, "hidden")
    primary, replica = start(*disabled, "--repl-diskless-sync", "no"), start(*disabled)
    primary("CGUARD.SET k v EX 600")
    follow(replica, primary)
    primary("CGUARD.INVALIDATE k")
    catch_up(replica, primary)
    assert replica("EXISTS k") == 0
