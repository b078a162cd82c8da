"""Removing the module, as docs/operations.md describes it."""

import pytest
from support.samples import MODULE_TYPED, build_all
from support.topology import restart, rewrite_aof

from harness import ServerError, module_path


def others(r):
    return r("GET string"), r("LRANGE list 0 -1"), r("PTTL string") > 0


@pytest.mark.parametrize("aof", ["no", "yes"])
def test_module_is_removed_and_other_data_stays(start, cguard, aof):
    r = start("--appendonly", aof)
    for database in (3, 0):
        r("SELECT", database)
        build_all(r)
        r("RPUSH list a b")
    r.pipeline([f"CGUARD.SETNULL {n} EX 600" for n in range(3000)])
    with r.changing_nothing():
        assert f"{2 * len(MODULE_TYPED) + 3000:,} keys found" in cguard(r.server, "purge")[1]
    assert cguard(r.server, "purge", "--yes")[0] == 0
    r("SAVE")
    rewrite_aof(r)
    r.server.drop_module()
    restart(r)
    for database in (3, 0):
        r("SELECT", database)
        assert (others(r), sorted(r("KEYS *"))) == (("v", ["a", "b"], True), ["list", "lock", "string"])


def test_server_that_will_not_start_without_the_module_does_with_it(start):
    r = start()
    r.pipeline(["CGUARD.SETNULL k", "SET string v", "SAVE"])
    r.server.drop_module()
    with pytest.raises(ServerError, match="cguard-en"):
        restart(r)
    restart(r, "--loadmodule", module_path())
    assert r("GET string") == "v"


def test_every_primary_is_purged(cluster, cguard):
    for key in "abc":
        cluster.call(cluster.owner(key), "CGUARD.SETNULL", key)
        cluster.call(cluster.owner(key), "SET", f"{{{key}}}kept", "v")
    assert cguard(cluster, "purge", "--yes")[1].count("1 keys deleted") == 3
    assert [cluster.call(server, "DBSIZE") for server in cluster.primaries] == [1, 1, 1]
