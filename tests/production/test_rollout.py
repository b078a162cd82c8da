"""Getting in and out, as docs/operations.md describes it."""

import os
import subprocess

import pytest
from support.samples import build_all, describe_all
from support.topology import catch_up, follow, restart

from harness import module_path, wait_until


def test_old_and_new_code_share_keys_through_setj(r):
    r("SETEX old 600 from-old-code")
    assert r.get("old")[:2] == ("hit", "from-old-code")
    r("CGUARD.SETJ new 600 from-new-code")
    assert r("GET new") == "from-new-code"


def test_old_writers_are_safe_beside_guarded_reads_but_old_readers_are_told(r):
    token = r.lease("k")
    assert r.error("GET k").startswith("WRONGTYPE")
    r("SETEX k 600 newer")
    assert r.fill("k", "older", token) == 0
    assert r("GET k") == "newer"


def test_module_goes_onto_the_replica_first(start):
    old_primary, new_primary = start(module=False), start()
    old_primary("SET kept v")
    follow(new_primary, old_primary)
    old_primary("FAILOVER")
    wait_until(lambda: old_primary.info("replication")["master_failover_state"] == "no-failover")
    assert new_primary.info("replication")["role"] == "master"
    replica = start()
    old_primary.server.kill()
    follow(replica, new_primary)
    build_all(new_primary)
    catch_up(replica, new_primary)
    assert describe_all(replica) == describe_all(new_primary)
    assert replica("GET kept") == "v"


def test_restarted_replica_resumes_without_a_full_sync(start):
    primary, replica = start(), start()
    follow(replica, primary)
    build_all(primary)
    catch_up(replica, primary)
    replica("SAVE")
    primary("CGUARD.BF.MADD filter-gating x y z")
    restart(replica, "--replicaof", "127.0.0.1", primary.server.port)
    wait_until(lambda: primary.info("stats")["sync_partial_ok"] == 1, what="a partial sync")
    catch_up(replica, primary)
    assert describe_all(replica) == describe_all(primary)


@pytest.mark.skipif(
    not os.environ.get("OLD_REDIS_SERVER"), reason="`make test-servers` provides an old server"
)
def test_server_before_7_is_refused_by_name(tmp_path):
    command = [
        os.environ["OLD_REDIS_SERVER"],
        "--port",
        "0",
        "--unixsocket",
        "socket",
        "--loadmodule",
        module_path(),
    ]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert ended.returncode == 1
    assert "cguard: needs Redis 7.0.12 or later" in ended.stdout


@pytest.mark.parametrize(
    "write",
    ["CGUARD.SET k new EX 1000", "CGUARD.SETNULL k", "CGUARD.INVALIDATE k HOLD 1000", "CGUARD.INVALIDATE k"],
)
def test_replica_without_the_module_keeps_no_string_that_was_replaced(start, write):
    primary, bare, replica = start("--appendonly", "yes"), start(module=False), start()
    follow(bare, primary)
    follow(replica, primary)
    primary.pipeline(["SETEX k 1000 old", write])
    catch_up(bare, primary)
    catch_up(replica, primary)
    assert bare("EXISTS k") == 0
    assert describe_all(replica) == (expected := describe_all(primary))
    primary("DEBUG LOADAOF")
    assert describe_all(primary) == expected
