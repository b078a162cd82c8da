"""A further key gets the answer that the server gives to a command whose keys it knows.

The server's rule is that one selector must allow the whole command. So the expected answer is the
server's own, asked of each selector by itself and for one key at a time.
"""

import random

import pytest
import redis

PATTERNS = ["~*:*", "~app:*", "~secret:*", "%R~*", "%R~secret:*", "%W~secret:*", "%R~app:*", "%W~app:*"]
COMMANDS = ["+@all", "+@all", "+type", "+cguard.get", "+cguard.mget", "+@all -cguard.get", "+cguard.get_ro"]
SCRIPT = "return redis.call(unpack(ARGV))"


def selector(rng, databases):
    return " ".join(
        [*rng.sample(PATTERNS, rng.randint(1, 2)), rng.choice(COMMANDS), *rng.sample(databases, 1)]
    )


def is_allowed(user, *command):
    try:
        user(*command)
    except redis.ResponseError as error:
        assert isinstance(error, redis.exceptions.NoPermissionError) or any(
            words in str(error) for words in ("permissions", "can't access", "can't run")
        ), error
        return False
    return True


@pytest.fixture
def log_in(r):
    def log_in(name, *selectors):
        # The last selector lends no command on any key but a script.
        r(f"ACL SETUSER {name} reset on nopass {selectors[0]}", *(f"({s})" for s in selectors[1:]), "(+eval)")
        (user := r.peer())("AUTH", name, "any")
        return user

    yield log_in
    r("ACL DELUSER whole part")


@pytest.mark.parametrize("seed", range(4))
def test_generated_rules(r, log_in, seed):
    rng, answers = random.Random(seed), []
    has_db_rules = is_supported(r, "db=0")
    for _ in range(40):
        selectors = [selector(rng, ["", "", "db=0", "db=1"] if has_db_rules else [""]) for _ in range(3)]
        key, gate, limiter = (rng.choice(["app:", "secret:"]) + name for name in "kfb")
        gate, limiter = rng.choice([(gate, None), (None, limiter), (gate, limiter)])
        read = rng.choice(["CGUARD.GET", "CGUARD.FETCH", "CGUARD.MGET 1"])

        expected = False
        for rules in selectors:
            part = log_in("part", rules)
            r.pipeline(["ACL SETUSER part clearselectors", "FLUSHALL"])
            if all(is_allowed(part, read, name) for name in filter(None, [key, limiter])):
                r("ACL SETUSER part +get")
                r("FLUSHALL")
                expected |= gate is None or is_allowed(part, "GET", gate)

        user = log_in("whole", *selectors)
        command = (
            f"{read} {key}" + f" FILTER {gate} x" * bool(gate) + f" BUDGET {limiter} 5 1" * bool(limiter)
        )
        for words in (command.split(), ["EVAL", SCRIPT, 0, *command.split()]):
            r("FLUSHALL")
            assert is_allowed(user, *words) == expected, (selectors, words)
            assert expected or r("DBSIZE") == 0
        answers.append(expected)
    assert set(answers) == {True, False}


def is_supported(r, rule):
    try:
        return r("ACL SETUSER part", rule)
    except redis.ResponseError:
        return False


@pytest.mark.parametrize("read", ["GET app:1", "MGET 1 app:1"])
def test_selector_for_another_command_lends_no_filter(r, log_in, read):
    r.store_filter("secret:f", "x")
    user = log_in("whole", "~app:* +@all", "%R~secret:* +type")
    assert user.error(f"CGUARD.{read} FILTER secret:f x").startswith("NOPERM")


@pytest.mark.parametrize("word", ["_CGUARD_READS", "_CGUARD_WRITES"])
def test_words_of_the_check_hide_no_key(r, log_in, word):
    user = log_in("whole", f"~app:* ~{word} +@all")
    for command in (
        f"GET {word} FILTER secret x",
        f"GET app:1 FILTER secret {word}",
        f"GET app:1 FILTER {word} {word} BUDGET secret 5 1",
        f"MGET 2 secret {word}",
        f"MGET 3 app:1 {word} secret",
    ):
        with r.changing_nothing():
            assert user.error(f"CGUARD.{command}").startswith("NOPERM"), command
