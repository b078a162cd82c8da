"""The ACL rules that docs/operations.md gives, on every server."""

import re

import redis
from support.samples import CALLS, build_all, longest_call

from harness import ROOT


def documented_user(r, name):
    (rule,) = re.findall(rf"^ACL SETUSER {name} .*", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    r(rule)
    user = r.peer()
    user("AUTH", name, "password")
    return user


def is_allowed(user, command):
    try:
        user(command)
    except redis.ResponseError as error:
        return not isinstance(error, redis.exceptions.NoPermissionError)
    return True


def test_documented_reader_changes_nothing(start):
    r = start()
    keys = build_all(r)
    reader = documented_user(r, "reader")
    with r.changing_nothing():
        allowed = {
            name
            for name in CALLS
            for key in [*keys, "missing"]
            if is_allowed(reader, longest_call(name).replace(" k", f" {key}", 1))
        }
    assert allowed == {
        "CGUARD.GET_RO",
        "CGUARD.INSPECT",
        *(f"CGUARD.BF.{n}" for n in ("EXISTS", "MEXISTS", "CHECK", "CARD", "INFO")),
    }


def test_documented_application_user_stays_inside_its_keys(start):
    app = documented_user(start(), "app")
    for name in CALLS:
        outside = longest_call(name)
        inside = re.sub(r" ([kfb])\b", r" app:\1", outside)
        assert is_allowed(app, inside) == (inside != outside), name
        for key in set(re.findall(r"app:\w", inside)):
            assert not is_allowed(app, inside.replace(key, "secret")), (name, key)
