"""What any client must do with each verdict."""

import pytest
from faults import calls
from remote import DRIVERS, Thrown, asked, result
from support.client import left_of

from harness import wait_until

ROW = {"id": 1, "name": "Zoë 数 🙂", "scores": [1, 2.5, None, True]}
DOWN = RuntimeError("the database is down")


def inspect(r, key):
    return r("CGUARD.INSPECT", key)


@pytest.mark.parametrize("row", [ROW, 0, False, "", [], "null"])
def test_a_row_is_loaded_once(guard, row):
    assert [guard.get("k é", row), guard.get("k é", "later")] == [row, row]
    assert len(guard.loads) == 1


def test_a_fill_has_its_ttl_and_stale_window(r, guard):
    guard.get("k", ROW, ttl=100, stale=50, jitter=0)
    entry = inspect(r, "k")
    assert (entry["fresh_ms"], entry["stale_ms"]) == (left_of(100), 50_000)


@pytest.mark.parametrize(
    ("options", "seconds"),
    [({"ttl": 900}, 300), ({"ttl": 120}, 120), ({"ttl": 120, "absence_ttl": 500}, 500)],
)
def test_an_absence_lasts_as_the_server_says_and_no_longer_than_a_value(r, guard, options, seconds):
    r("CONFIG SET cguard.absence-ttl 300")
    assert [guard.get("k", None, jitter=0, **options), guard.get("k", ROW)] == [None, None]
    assert inspect(r, "k")["fresh_ms"] == left_of(seconds)


def test_one_caller_refreshes_a_stale_value_and_the_others_take_it(guard):
    guard.get("k", "old", stale=600)
    guard.invalidate("k", soft=True)
    (refresher,) = guard.start(["k"], stale=600)
    load = guard.load(1)
    assert guard.get("k", "other") == "old"
    (strict,) = guard.start(["k"], "other", never_stale=True)
    load.end("new")
    assert [result(refresher), result(strict), guard.get("k", "other")] == ["new"] * 3


def test_a_failed_refresh_serves_the_stale_value(guard):
    guard.get("k", "old", stale=600)
    guard.invalidate("k", soft=True)
    assert [guard.get("k", DOWN, stale=600) for _ in range(5)] == ["old"] * 5
    assert len(guard.loads) >= 4


def test_a_hot_key_is_refreshed_before_it_expires(r, guard):
    token = r("CGUARD.GET k")[2]
    wait_until(lambda: inspect(r, "k")["lease_ms"] < 9600)  # A long load is refreshed long before.
    r('CGUARD.SET k "old" EX 2.4 JITTER 0 STALE 600 TOKEN', token)
    wait_until(lambda: inspect(r, "k")["fresh_ms"] < 1150)
    # A starved machine may miss the window, and then the value is stale.
    assert guard.get("k", "new", ahead=False) == "old" or inspect(r, "k")["fresh_ms"] > 2400
    assert guard.get("k", "new") == "new"


def test_the_filter_turns_away_only_unknown_ids(r, guard):
    r("CGUARD.BF.COMMIT users", r("CGUARD.BF.REBUILD users 0.0001 1000"))
    assert guard.get("user:7", ROW, filter="users", item=7) is None
    assert not guard.loads
    guard.created("user:7", filter="users", item=7)
    assert guard.get("user:7", ROW, filter="users", item="7") == ROW


def test_an_invalidation_reaches_its_keys_and_tags_only(guard):
    tags = {"a": ["red"], "b": ["red", "big"], "c": ["big"], "d": [], "e": []}
    for key in tags:
        guard.get(key, None if key == "a" else "old", tags=tags[key])
    guard.invalidate_tags("red", "unused")
    guard.invalidate("d", "unused")
    assert [guard.get(key, "new") for key in tags] == ["new", "new", "old", "new", "old"]


def test_a_hold_bounds_what_is_stored_during_it(r, guard):
    guard.invalidate("k", hold=50)
    guard.invalidate_tags("t", hold=70)
    guard.get("k", ROW)
    guard.get("tagged", ROW, tags=["t"])
    assert [inspect(r, key)["fresh_ms"] for key in ("k", "tagged")] == [left_of(50), left_of(70)]


def test_a_value_that_is_not_json_is_replaced(r, guard):
    r("CGUARD.SET k {broken EX 600")
    assert [guard.get("k", ROW), guard.get("k", "later")] == [ROW, ROW]


def test_a_hit_is_one_command(r, guard):
    guard.get("k", ROW)
    r("CONFIG RESETSTAT")
    guard.get("k", ROW)
    assert (asked(r), calls(r, "cguard.get_ro")) == (1, 0)


def test_a_loader_that_reads_its_own_key_is_told_so(guard):
    (outer,) = guard.start(["k"])
    guard.load().order({"get": guard.read("k", "inner")})
    with pytest.raises(Thrown, match="recursion"):
        result(outer)


def test_a_mistake_is_not_taken_for_an_outage(r, start, connect, guard):
    r("LPUSH list 1")
    with pytest.raises(Thrown, match="WRONGTYPE"):
        guard.get("list", ROW)
    with pytest.raises(Thrown, match=r"ModuleMissing.*loadmodule"):
        connect(start(module=False).server).get("k", ROW)


@pytest.mark.parametrize("client", DRIVERS)
def test_the_login_and_the_database_are_kept(start, connect):
    r = start()
    r("ACL SETUSER app on >secret ~* +@all")
    r("ACL SETUSER default off")
    url = r.server.url.replace("//", "//app:secret@")
    assert connect(r.server, url=f"{url}/3").get("k", ROW) == ROW
    r("SELECT 3")
    assert r("EXISTS k") == 1
    with pytest.raises(Thrown, match=r"(?i)password|NOAUTH"):
        connect(r.server, url=url.replace("secret", "wrong")).get("k", ROW)
