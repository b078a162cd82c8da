"""HEALTH: each finding provoked, and no false alarm."""

import json

import pytest
from support.client import both_protocols
from support.samples import build
from support.topology import break_snapshots, follow, mend_snapshots, restart

CHECKS = [
    "hit_ratio",
    "origin_loads",
    "memory",
    "slow_commands",
    "eviction_policy",
    "connections",
    "persistence",
    "filters",
    "protection",
]
RANK = ["ok", "warn", "critical"]


@pytest.fixture
def r(start):
    """A server of its own, as findings last a minute. On a busy machine any command can be slow."""
    return start("--slowlog-log-slower-than", -1)


def report(r):
    health = json.loads(r("CGUARD.HEALTH JSON").encode("latin-1"))
    assert health.keys() == {"status", "window_seconds", "checks"}
    assert health["status"] == max((check["status"] for check in health["checks"]), key=RANK.index)
    for check in health["checks"]:
        assert check.keys() == {"name", "status", "value", "summary", "advice"}
        assert check["summary"] and (check["advice"] is None) == (check["status"] == "ok")
    return {check["name"]: check for check in health["checks"]}


def findings(r):
    return {name: check["status"] for name, check in report(r).items() if check["status"] != "ok"}


def test_idle_server_is_healthy(r):
    assert list(report(r)) == CHECKS
    assert findings(r) == {}
    assert report(r)["hit_ratio"]["value"] is None


def test_busy_server_is_healthy(r):
    r("CONFIG SET maxmemory 1gb")
    r.store_filter("f", "real")
    r("CGUARD.LOCK lock")
    r.fill("k", "v", r.lease("k", "FILTER f real BUDGET b 100 1"))
    r.pipeline(["CGUARD.GET k", "CGUARD.GET cold FILTER f made-up"] * 200)
    assert findings(r) == {}


@both_protocols
def test_text_has_a_line_for_each_check_and_the_advice(r):
    r("CGUARD.BF.CHECK missing item")
    reply = r("CGUARD.HEALTH")
    text = "\n".join(reply) if isinstance(reply, list) else reply
    assert [name for name in CHECKS if name not in text] == []
    assert report(r)["filters"]["advice"] in text


@pytest.mark.parametrize(
    ("hits", "misses", "expected"), [(0, 99, {}), (91, 9, {}), (90, 10, {"hit_ratio": "warn"})]
)
def test_hit_ratio(r, hits, misses, expected):
    build(r, "value")
    r.pipeline(["CGUARD.GET value"] * hits + ["CGUARD.GET_RO cold"] * misses)
    assert findings(r) == expected
    if hits:
        assert report(r)["hit_ratio"]["value"] == pytest.approx(hits / 100)


def test_too_many_origin_loads(r):
    r("CONFIG SET cguard.health-max-loads 1")
    r("CGUARD.MGET 99", *range(99))
    assert findings(r) == {"origin_loads": "warn"}
    assert report(r)["origin_loads"]["value"] > 1


def test_shed_reads(r):
    r.pipeline(["CGUARD.GET a BUDGET budget 1 600", "CGUARD.GET b BUDGET budget 1 600"])
    assert findings(r) == {"origin_loads": "warn"}


@pytest.mark.parametrize(("share", "status"), [(0.6, "ok"), (0.75, "warn"), (0.9, "critical")])
@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_memory_that_cannot_be_evicted(r, share, status, policy):
    r.pipeline([f"CONFIG SET maxmemory-policy {policy}", "SETRANGE ballast 20000000 x"])
    r("CONFIG SET maxmemory", int(r.info("memory")["used_memory"] / share))
    check = report(r)["memory"]
    assert (check["status"], check["value"]) == (status, pytest.approx(share, abs=0.03))


def fill_up(r, policy):
    r("CONFIG SET maxmemory-policy", policy, "maxmemory", r.info("memory")["used_memory"] + (3 << 20))
    for batch in range(40):
        r.pipeline([("CGUARD.SET", f"{batch}:{n}", "v" * 5000, "EX", 600) for n in range(25)])
    r("CGUARD.SET hot v EX 600")
    assert r.info("stats")["evicted_keys"] > 0


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lfu"])
def test_full_cache_that_hits_is_healthy(r, policy):
    fill_up(r, policy)
    r.pipeline(["CGUARD.GET hot"] * 200)
    assert (findings(r), report(r)["memory"]["value"] > 0.9) == ({}, True)


@pytest.mark.parametrize("read", ["CGUARD.GET_RO", "GET"])
def test_evictions_that_cost_hits(r, read):
    fill_up(r, "volatile-lru")
    r.pipeline([f"{read} gone"] * 200)
    assert findings(r)["memory"] == "warn"


def test_misses_without_evictions_are_not_for_lack_of_memory(r):
    r("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru")
    r.pipeline(["CGUARD.GET_RO gone"] * 200)
    assert findings(r) == {"hit_ratio": "warn"}


def test_writes_refused_for_lack_of_memory(r):
    r("CONFIG SET maxmemory 1 maxmemory-policy allkeys-lru")
    assert r.error("SET k v").startswith("OOM")
    assert findings(r) == {"memory": "critical"}


def test_slow_commands(r):
    r.pipeline(["CONFIG SET slowlog-log-slower-than 0", "DEBUG SLEEP 0.02"])
    assert findings(r) == {"slow_commands": "warn"}


@pytest.mark.parametrize(
    ("maxmemory", "policy", "sample", "warns"),
    [
        ("1gb", "volatile-lru", "lock", True),
        ("1gb", "allkeys-lru", "lock", True),
        ("1gb", "allkeys-lfu", "filter-gating", True),
        ("1gb", "volatile-lru", "filter-gating", False),
        ("1gb", "allkeys-lru", "value", False),
        ("1gb", "noeviction", "lock", False),
        ("0", "allkeys-lru", "lock", False),
    ],
)
def test_eviction_policy(r, maxmemory, policy, sample, warns):
    r("CONFIG SET maxmemory", maxmemory, "maxmemory-policy", policy)
    build(r, sample)
    assert findings(r) == ({"eviction_policy": "warn"} if warns else {})


@pytest.mark.parametrize(("clients", "status"), [(15, "ok"), (17, "warn"), (20, "critical")])
def test_connections(r, clients, status):
    r("CONFIG SET maxclients 20")
    for _ in range(clients - 1):
        r.peer()("PING")
    check = report(r)["connections"]
    r("CONFIG SET maxclients 100")
    assert (check["status"], check["value"]) == (status, pytest.approx(clients / 20))


def test_failed_snapshot_until_one_succeeds(r):
    break_snapshots(r)
    assert findings(r) == {"persistence": "critical"}
    mend_snapshots(r)
    assert findings(r) == {}


@pytest.mark.parametrize("ask", ["CGUARD.BF.CHECK", "CGUARD.GET k FILTER"])
def test_filter_that_is_asked_but_not_gating_is_named(r, ask):
    key = 'users"\xff\0\n'
    r("CGUARD.BF.RESERVE", key, 0.01, 100)
    assert findings(r) == {}
    r(ask, key, "item")
    assert findings(r) == {"filters": "warn"}
    assert "users" in report(r)["filters"]["summary"]


def assert_finding_until_rebuilt(r, state, key="users"):
    assert findings(r) == {"filters": "warn"}
    assert f"1 not gating: '{key}' ({state})" == report(r)["filters"]["summary"]
    r("CGUARD.BF.COMMIT", key, r("CGUARD.BF.REBUILD", key, 0.01, 100, "CURRENT"))
    assert findings(r) == {}


@pytest.mark.parametrize(
    ("commands", "state"),
    [
        (["DEBUG RELOAD"], "unconfirmed"),
        (["SWAPDB 0 1", "SWAPDB 0 1"], "unconfirmed"),
        (["RENAME users other", "RENAME other users"], "unconfirmed"),
        (["RENAME users other", "COPY other users", "DEL other"], "unconfirmed"),
        (["CGUARD.BF.MADD users a b c"], "overflowed"),
        (["DEL users", "CGUARD.BF.ADD users a"], "partial"),
    ],
)
def test_filter_that_stops_gating_is_named_before_it_is_asked(r, commands, state):
    r.store_filter("users", options="0.000001 2 NONSCALING")
    r.pipeline(commands)
    assert_finding_until_rebuilt(r, state)


@pytest.mark.parametrize("aof", ["yes", "no"])
def test_filter_is_named_after_a_restart(r, aof):
    restart(r, "--appendonly", aof)
    r.store_filter("users", *range(50), options="0.01 5")
    r("SAVE")
    restart(r)
    assert_finding_until_rebuilt(r, "unconfirmed")


def test_filter_is_named_after_a_promotion_but_not_on_a_replica(r, start):
    follow(r, primary := start())
    primary.store_filter("users", *range(50), options="0.01 5")
    primary("WAIT 1 0")
    assert findings(r) == {}
    r("REPLICAOF NO ONE")
    assert_finding_until_rebuilt(r, "unconfirmed")


def test_filters_that_gate_or_are_gone_are_not_findings(r):
    r.pipeline(["SELECT 5", "SWAPDB 5 6", *(f"CGUARD.BF.ADD {n} a" for n in range(9))])
    assert report(r)["filters"]["summary"].startswith("9 not gating")
    r("FLUSHDB SYNC")
    r.store_filter("users")
    r("SELECT 0")
    assert findings(r) == {}


def test_health_reads_no_keys(r):
    build(r, "filter-gating")
    r("CONFIG RESETSTAT")
    report(r)
    assert not {"cmdstat_scan", "cmdstat_keys"} & r.info("commandstats").keys()
    assert r.info("stats")["keyspace_hits"] == 0
