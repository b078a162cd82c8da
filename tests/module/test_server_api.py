"""Servers that lack something, and bugs that are contained. support/shim.c plays both."""

import contextlib
import re
import subprocess

import pytest
import redis
from support.client import Client
from support.topology import catch_up, follow

from harness import ROOT, Server, ServerError, module_path

REQUIRED = re.findall(r"RedisModule_\w+", (ROOT / "src/server/api/functions.rs").read_text())
# Without these a module cannot tell which server it is in, or say what is wrong.
ESSENTIAL = {"RedisModule_GetApi", "RedisModule_GetServerVersion", "RedisModule_Log"}


@pytest.fixture(scope="module")
def shimmed(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/shim.c"], check=True)

    def shimmed(**env):
        return Server("--loadmodule", library, module=False, env={"SHIM_MODULE": str(module_path()), **env})

    return shimmed


def test_server_that_lacks_a_function_is_refused_by_its_name(shimmed):
    for function in sorted({*REQUIRED[::8], "RedisModule_SetAbsExpire", "RedisModule_TryAlloc"} - ESSENTIAL):
        with pytest.raises(ServerError, match=f"cguard: needs {function}, "), shimmed(SHIM_HIDE=function):
            pass


@pytest.mark.parametrize("version", ["070004", "07000b"])
def test_server_before_7_0_12_is_refused(shimmed, version):
    with pytest.raises(ServerError, match=r"needs Redis 7\.0\.12 or later"), shimmed(SHIM_VERSION=version):
        pass


def reply_or_error(r):
    try:
        return r.receive()
    except redis.ResponseError as error:
        return error


@pytest.mark.parametrize(
    "function",
    [
        *("SetAbsExpire", "ModuleTypeSetValue", "ModuleTypeReplaceValue", "StringTruncate", "GetLFU"),
        *("SignalModifiedKey", "NotifyKeyspaceEvent", "ReplyWithLongLong", "ReplyWithStringBuffer"),
    ],
)
def test_contained_panic_leaves_one_reply_and_no_half_write(shimmed, start, function):
    commands = [
        *("CGUARD.LOCK job 600", "CGUARD.GET cold", "CGUARD.MGET 3 entry a b", "CGUARD.SETJ text 600 new"),
        *("CGUARD.SET entry new EX 600", "CGUARD.SETNULL absent", "CGUARD.RATELIMIT limiter 5 600"),
    ]
    replica = start()
    with (
        pytest.raises(ServerError, match="contained a bug"),
        shimmed() as server,
        contextlib.closing(Client(server)) as r,
    ):
        follow(replica, r)
        r.pipeline(["SETEX text 600 old", "CGUARD.SET entry old EX 600"])
        r("SHIM.BREAK", f"RedisModule_{function}")
        echoes = []
        for command in commands:
            r.send(command)
            r.send("ECHO", command)
            reply_or_error(r)
            echoes.append(reply_or_error(r))
        r("SHIM.MEND")
        catch_up(replica, r)
        endless = [key for key in r("KEYS *") if r("TTL", key) < 0]
        digests = r("DEBUG DIGEST"), replica("DEBUG DIGEST")
    assert echoes == commands
    assert endless == []
    assert digests[0] == digests[1]
