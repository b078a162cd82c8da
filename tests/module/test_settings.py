"""The module's settings, and the defaults that they decide."""

import pytest
from support.client import Between, left_of

from harness import ServerError

DEFAULTS = {
    "lease": "10",
    "lease-grace": "60",
    "lock-ttl": "10",
    "backoff": "1",
    "retries": "2",
    "absence-ttl": "60",
    "absence-share": "3",
    "jitter": "10",
    "tag-memory": str(8 * 2**20),
    "rebuild-lease": "60",
    "filter-max-bytes": str(250 * 2**20),
    "filter-error-rate": "0.01",
    "filter-capacity": "100",
    "filter-expansion": "2",
    "trust-loaded-filters": "no",
    "health-max-loads": "1000",
}
OUT_OF_RANGE = {
    "lease": "0",
    "lock-ttl": "0.0001",
    "absence-ttl": "1e30",
    "jitter": "101",
    "filter-error-rate": "1",
    "filter-capacity": "0",
    "filter-expansion": "32769",
}


def test_defaults(r):
    defaults = DEFAULTS | {"protect": ""}
    assert r.config("cguard.*") == {f"cguard.{name}": value for name, value in defaults.items()}


@pytest.mark.parametrize("name", DEFAULTS)
def test_bad_value_is_refused(r, name):
    for value in ("-1", "nan", "abc", "", "\xff", OUT_OF_RANGE.get(name, "inf")):
        assert r.error(f"CONFIG SET cguard.{name}", value).startswith("ERR"), value
    assert r.config(f"cguard.{name}") == {f"cguard.{name}": DEFAULTS[name]}


def test_lease_and_its_grace(r):
    r("CONFIG SET cguard.lease 100.5 cguard.lease-grace 400")
    assert [r.get("k").ms, r("PTTL k")] == [100_500, left_of(500.5)]


def test_lock_ttl(r):
    r("CONFIG SET cguard.lock-ttl 500")
    r("CGUARD.LOCK k")
    assert r("PTTL k") == left_of(500)


def test_backoff(r):
    r("CONFIG SET cguard.backoff 500")
    r("CONFIG SET cguard.retries 0")
    r("CGUARD.FAIL k", r.lease("k"))
    assert r.get("k") == ("failed", None, 0, left_of(500))


def test_absence_ttl_and_jitter(r):
    r("CONFIG SET cguard.absence-ttl 5000 cguard.jitter 0")
    r.pipeline([f"CGUARD.SETNULL {key}" for key in range(20)])
    assert [r("PTTL", key) for key in range(20)] == [left_of(5000)] * 20


def test_rebuild_lease(r):
    r("CONFIG SET cguard.rebuild-lease 0.001")
    r("CGUARD.BF.REBUILD f")
    r.let_pass(2)
    assert r.filter_info("f", "REBUILD") == "expired"


def test_shape_of_a_filter_that_an_add_creates(r):
    r("CONFIG SET cguard.filter-error-rate 0.0001 cguard.filter-capacity 5000 cguard.filter-expansion 4")
    r("CGUARD.BF.ADD f item")
    assert float(r.filter_info("f", "ERROR")) == 0.0001
    assert [r.filter_info("f", "CAPACITY"), r.filter_info("f", "EXPANSION")] == [Between(5000, 5500), 4]


def test_settings_come_from_the_file_and_survive_its_rewrite(start, tmp_path):
    config = tmp_path / "redis.conf"
    config.write_text("cguard.lease 2.5\n")
    r = start(config)
    assert r.get("k").ms == 2500
    r("CONFIG SET cguard.lease 7.25 cguard.filter-max-bytes 1mb")
    r("CONFIG REWRITE")
    assert start(config, module=False).get("k").ms == 7250


def test_bad_setting_stops_the_server_from_starting(start):
    with pytest.raises(ServerError, match=r"did not start(?s:.*)lease"):
        start("--cguard.lease", "soon")
