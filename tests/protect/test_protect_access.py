"""A rule gives no user a permission, and takes none away."""

import pytest
import redis
from support.protect import counters, protect, rules, store_due

BY_NAME = "on nopass ~user:* +get +setex +hello"


def log_in(r, name, *permissions):
    if permissions:
        r("ACL SETUSER", name, *" ".join(permissions).split())
    user = r.peer()
    user("AUTH", name, "any")
    return user


@pytest.mark.parametrize(
    ("permissions", "grant"),
    [
        (BY_NAME, "+cguard._get +cguard._setex"),
        ("on nopass %R~u[rs]er:?:* +mget", "+cguard._mget"),
        ("on nopass ~* +@all -cguard._del", "+cguard._del"),
    ],
)
def test_rule_that_would_lock_a_user_out_is_refused_with_the_grant(start, permissions, grant):
    r = start()
    r("ACL SETUSER app", *permissions.split())
    error = r.error("CONFIG SET cguard.protect user:*")
    assert "'app'" in error
    assert grant in error
    assert rules(r) == {}
    r("ACL SETUSER app", *grant.split())
    protect(r, "user:*")


def test_selectors_are_checked_too(start):
    r = start()
    r("ACL SETUSER app on nopass ~other:* +@all", "(~user:* +get)")
    assert "+cguard._get" in r.error("CONFIG SET cguard.protect user:*")
    r("ACL SETUSER app", "(~user:* +cguard._get)")
    protect(r, "user:*")
    assert log_in(r, "app")("GET user:1") is None
    assert counters(r, "user:") == {"misses": 1}


def test_user_whose_keys_are_under_no_rule_needs_no_grant(start):
    r = start()
    app = log_in(r, "app", BY_NAME)
    protect(r, "* ; user:* OFF")
    assert app("GET user:1") is None


def test_categories_are_enough_where_the_server_has_them_for_modules(start):
    r = start()
    app = log_in(r, "app", "on nopass ~* +@string +@keyspace")
    if r.info("server")["redis_version"].startswith("7.0."):
        r("ACL SETUSER app", *r.error("CONFIG SET cguard.protect *").split("grant it ")[1].split())
    protect(r, "*")
    assert app.pipeline(["GET k", "SET k v", "GET j", "DEL j"]) == [None, "OK", None, 0]
    assert counters(r) == {"misses": 2, "fills": 1}


@pytest.mark.parametrize("when", ["later", "at startup"])
def test_user_who_lacks_the_grant_keeps_native_commands_and_is_reported(start, when):
    if when == "later":
        r = start("--cguard.protect", "user:*")
        r("ACL SETUSER app", *BY_NAME.split())
    else:
        r = start("--cguard.protect", "user:*", "--user", "app", *BY_NAME.split())
    app = log_in(r, "app")
    assert app.pipeline(["GET user:1", "SETEX user:1 600 v", "GET user:1"]) == [None, "OK", "v"]
    assert counters(r, "user:") == {}
    for report in (r.server.log(), str(r("CGUARD.HEALTH"))):
        assert "'app'" in report
        assert "+cguard._get +cguard._setex" in report

    # Redis 7.0 cannot tell whose command it is before it runs.
    tells_users_apart = not r.info("server")["redis_version"].startswith("7.0.")
    r("GET user:1")
    assert counters(r, "user:") == ({"hits": 1} if tells_users_apart else {})

    r("ACL SETUSER app +cguard._get +cguard._setex")
    assert app("GET user:2") is None
    assert counters(r, "user:")["misses"] == 1
    assert "'app'" not in str(r("CGUARD.HEALTH"))


@pytest.mark.parametrize("held_by", ["transaction", "pause"])
def test_change_that_was_held_back_counts_as_soon_as_it_runs(start, held_by):
    r = start("--cguard.protect", "*")
    app = log_in(r, "app", "on nopass ~* +@all")
    if held_by == "transaction":
        r.pipeline(["MULTI", "ACL SETUSER app -get"])
        app.let_pass(150)
        r("EXEC")
    else:
        r.pipeline(["CLIENT PAUSE 250 ALL", "ACL SETUSER app -get"])
    assert app.error("GET k").startswith("NOPERM")


@pytest.mark.parametrize(
    "command",
    [
        "GET k",
        "MGET k",
        "SET k v",
        "SET k v NX",
        "SETNX k v",
        "SETEX k 9 v",
        "PSETEX k 9 v",
        "MSET k v",
        "DEL k",
        "UNLINK k",
        "EXISTS k",
    ],
)
def test_refused_caller_changes_nothing(slow, command):
    name, *args = command.split()
    store_due(slow, "k")
    assert slow("GET k") is None
    before = counters(slow)
    barred = log_in(slow, "barred", f"on nopass ~* +@all -{name}")
    stranger = log_in(slow, "stranger", "on nopass ~other:* +@all")
    with slow.changing_nothing():
        for user in (barred, stranger):
            assert user.error(command).startswith("NOPERM")
            assert user.error(f"CGUARD._{command}").startswith("NOPERM")
            user.error("EVAL", "return redis.call(unpack(ARGV))", 0, name, *args)
        assert any(entry["username"] == "barred" for entry in slow("ACL LOG"))
        anonymous = slow.peer()
        anonymous("PING")
        slow("CONFIG SET requirepass secret")
        anonymous("RESET")
        with pytest.raises(redis.AuthenticationError):
            anonymous(command)
    assert counters(slow) == before
    assert slow.pipeline(["GET k", "SET k new NX EX 900"]) == ["old", "OK"]
    assert slow("TTL k") > 800


def test_user_who_may_only_write_cannot_read_through_a_fill(slow):
    store_due(slow, "k")
    assert slow("GET k") is None
    writer = log_in(slow, "writer", "on nopass %W~* +@all")
    assert writer.error("SET k new NX GET").startswith("NOPERM")
    assert writer("SET k new NX") == "OK"


def test_user_who_may_only_write_keeps_exists(slow):
    writer = log_in(slow, "writer", "on nopass %W~* +@all")
    protect(slow, "* JITTER 5")
    assert writer("EXISTS taught") == 1


def test_setnx_fills_for_a_user_who_may_not_set(slow):
    store_due(slow, "k")
    app = log_in(slow, "app", "on nopass ~* +@all -set")
    assert app.pipeline(["GET k", "SETNX k new", "GET k"]) == [None, 1, "new"]


def test_others_are_protected_beside_a_user_who_may_not_read(slow):
    store_due(slow, "k")
    slow("CGUARD.SET entry v EX 900")
    log_in(slow, "barred", "on nopass ~* +@all -get")
    assert slow.pipeline(["GET k", "GET k"]) == [None, "old"]
    assert slow("EVAL", "return redis.call('GET', KEYS[1])", 1, "entry") == "v"


@pytest.mark.parametrize("selector", ["(~? +get)", "(~[*]* +get)", "(db=1 ~* +get)"])
def test_narrow_selector_does_not_open_other_keys(start, selector):
    r = start("--cguard.protect", "*")
    if "db=" in selector and not r.info("server").get("valkey_version", "").startswith("9.1"):
        pytest.skip("this server has no database permissions")
    r("ACL SETUSER app on nopass ~* +@all -get", selector)
    assert log_in(r, "app").error("GET key").startswith("NOPERM")


def test_revoked_read_is_refused_at_once(start):
    r = start("--cguard.protect", "*")
    app = log_in(r, "app", "on nopass ~* +@all")
    with pytest.raises(redis.exceptions.NoPermissionError):
        app.pipeline(["ACL SETUSER app -get", "GET k"])


def test_users_that_cannot_be_listed_are_reported(start):
    r = start("--rename-command", "ACL", "", "--user", "barred", "on", "nopass", "~*", "+@all", "-get")
    protect(r, "*")
    assert log_in(r, "barred").error("GET k").startswith("NOPERM")
    assert r("GET k") is None
    assert all("ACL is renamed" in report for report in (r.server.log(), str(r("CGUARD.HEALTH"))))
