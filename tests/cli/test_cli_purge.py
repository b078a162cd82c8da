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
        output = cguard(r.server, "purge")[1]
    assert f"database 0: {len(MODULE_TYPED) + 3000:,} keys found" in output
    assert f"database 3: {len(MODULE_TYPED)} keys found" in output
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


def keys_by_database(r, *databases):
    return [sorted(r.pipeline([f"SELECT {database}", "KEYS *"])[1]) for database in databases]


@pytest.fixture
def services(r):
    for database in (9, 8, 0):
        r.pipeline([f"SELECT {database}", "CGUARD.SETNULL a:1", "CGUARD.SETNULL b:1", "SET a:plain v"])
    return r


ALL, PLAIN, NOT_A = ["a:1", "a:plain", "b:1"], ["a:plain"], ["a:plain", "b:1"]


@pytest.mark.parametrize(
    ("suffix", "args", "left"),
    [
        ("/9", [], [ALL, ALL, PLAIN]),
        ("?db=9", [], [ALL, ALL, PLAIN]),
        ("/0", [], [PLAIN, ALL, ALL]),
        ("/9", ["--match", "a:*"], [ALL, ALL, NOT_A]),
        ("", ["--match", "a:*"], [NOT_A, NOT_A, NOT_A]),
        ("/9", ["--match", "a:*", "--match", "b:*"], [ALL, ALL, PLAIN]),
        ("", ["--match", ""], [ALL, ALL, ALL]),
    ],
)
def test_only_what_was_named_is_purged(services, cguard, suffix, args, left):
    status, output, _ = cguard(services.server.url + suffix, "purge", "--yes", *args)
    assert (status, "the module can go" in output) == (0, False)
    assert keys_by_database(services, 0, 8, 9) == left


@pytest.mark.parametrize("suffix", ["/db9", "/99"])
def test_mistyped_database_purges_nothing(services, cguard, suffix):
    assert cguard(services.server.url + suffix, "purge", "--yes")[0] == 1
    assert keys_by_database(services, 0, 8, 9) == [ALL] * 3
