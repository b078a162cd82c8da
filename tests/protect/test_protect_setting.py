"""cguard.protect and CGUARD.PROTECTED."""

import pytest
from support.client import both_protocols
from support.protect import counters, protect, rules
from support.topology import restart

from harness import ServerError, wait_until

EXAMPLE = "user:* ; page:* WAIT 0.5 ; :1:* JITTER 20 ; :1:django.contrib.sessions* OFF ; feed:* OBSERVE"


def commands_run_by(r, *commands):
    r("CONFIG RESETSTAT")
    r.pipeline(commands)
    return {name.removeprefix("cmdstat_") for name in r.info("commandstats")} - {"config|resetstat"}


@both_protocols
def test_each_rule_is_listed_with_its_options(r):
    assert r.config("cguard.protect") == {"cguard.protect": ""}
    assert rules(r) == {}
    protect(r, EXAMPLE)
    assert r.config("cguard.protect") == {"cguard.protect": EXAMPLE}
    assert {prefix: (it["mode"], it["jitter"], it["wait_ms"]) for prefix, it in rules(r).items()} == {
        "user:": ("protect", "10", 0),
        "page:": ("protect", "10", 500),
        ":1:": ("protect", "20", 0),
        ":1:django.contrib.sessions": ("off", "0", 0),
        "feed:": ("observe", "10", 0),
    }


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ("user:*:name", ["'user:*:name'", "'*' is not allowed"]),
        ("user:?", ["'user:?'", "'?' is not allowed"]),
        ("user:[12]*", ["'[' is not allowed"]),
        ("user:* page:*", ["'user:*'", "'page:*' is not", "';'"]),
        ("user:* WAIT", ["'user:*'", "WAIT needs a value"]),
        ("user:* WAIT soon", ["'user:*'", "'soon'"]),
        ("user:* WAIT 61", ["'61'"]),
        ("user:* JITTER 101", ["JITTER", "'101'"]),
        ("user:* JITTER 1 jitter 2", ["JITTER is given twice"]),
        ("user:* OFF WAIT 1", ["OFF goes with no other option"]),
        ("user: ; user:*", ["'user:*'", "twice"]),
        ("off", ["'off'", "an empty value means no rules"]),
        ("user:* \xff\r\n", [r"'\xff'"]),
    ],
)
def test_bad_value_is_refused_whole(r, bad, named):
    protect(r, "old:*")
    error = r.error("CONFIG SET cguard.protect", f"fine:* ; {bad}")
    assert [text for text in named if text not in error] == [], error
    assert (list(rules(r)), r.config("cguard.protect")) == (["old:"], {"cguard.protect": "old:*"})


def test_rules_are_rolled_back_with_the_rest_of_a_config_set(r):
    r.error("CONFIG SET cguard.protect * cguard.lease never")
    assert rules(r) == {}
    assert commands_run_by(r, "GET k") == {"get"}


def test_rules_are_read_from_redis_conf_and_written_back(start, tmp_path):
    config = tmp_path / "redis.conf"
    config.write_text('cguard.protect "user:* wait 0.5; page:"\r\n')
    r = start(config)
    assert r("GET user:1") is None
    assert counters(r, "user:") == {"misses": 1}
    protect(r, EXAMPLE + ' ; caf\xe9"s:*')
    before = rules(r).keys()
    r("CONFIG REWRITE")
    config.write_text("".join(line for line in config.open() if not line.startswith("loadmodule")))
    restart(r)
    assert rules(r).keys() == before


def test_bad_rule_in_redis_conf_stops_the_server_and_is_named(start):
    with pytest.raises(ServerError, match="'WIAT' is not"):
        start("--cguard.protect", "user:* WIAT 1")


def test_longest_prefix_wins(r):
    protect(r, "* ; a* OBSERVE ; ab OFF ; abc*")
    r("MGET", "", "b", "A", "a", "ac", "ab", "abd", "abc", "abcd")
    assert {prefix: it["misses"] for prefix, it in rules(r).items()} == {"": 3, "a": 2, "ab": 0, "abc": 2}


def test_health_shows_each_rules_counts(r):
    protect(r, "a: OBSERVE ; b: ; c: OFF")
    r("MGET b:1 b:1 b:2 a:1")
    (line,) = (line for line in r("CGUARD.HEALTH") if "protection" in line)
    assert line.startswith("ok")
    assert line.endswith(
        "'b:*': 3 misses, 1 duplicate loads, 0 early refreshes; "
        "'a:*': 1 misses, 0 duplicate loads, 0 early refreshes"
    )


def test_hot_keys_include_protected_reads(start):
    r = start("--cguard.protect", "*")
    assert wait_until(lambda: r.pipeline(["GET hot"] * 200) and r("CGUARD.HOTKEYS"))[0][0] == "hot"


def test_counters_last_while_their_prefix_stays(r):
    protect(r, "a: OBSERVE ; b:")
    r("MGET a:1 b:1")
    protect(r, "a:")
    protect(r, "a: ; b:")
    assert (counters(r, "a:"), counters(r, "b:")) == ({"misses": 1}, {})


@pytest.mark.parametrize("setting", ["", "* OFF", "other:*"])
def test_keys_under_no_rule_get_only_native_commands(r, setting):
    protect(r, "*")
    protect(r, setting)
    commands = [
        "GET k",
        "MGET k j",
        "SETEX k 1 v",
        "SETNX k v",
        "SET k v NX",
        "MSET k v",
        "DEL k",
        "EXISTS k",
    ]
    assert commands_run_by(r, *commands) == {command.split()[0].lower() for command in commands}


def test_write_that_ends_no_load_stays_native(r):
    protect(r, "*")
    assert commands_run_by(r, "SETEX k 100 v", "SET k v EX 100", "DEL k") == {"setex", "set", "del"}


def test_command_that_was_renamed_away_does_not_come_back(start):
    r = start("--cguard.protect", "*", "--rename-command", "GET", "", "--rename-command", "DEL", "erase")
    assert r.pipeline(["MGET k", "SET j v"]) == [[None], "OK"]
    for command in ["GET j", "DEL k", "CGUARD._GET j", "CGUARD._DEL j"]:
        assert "unknown command" in r.error(command)
    assert r("ERASE j") == 1
