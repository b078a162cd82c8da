"""Bad arguments and wrong types: a clear error, and nothing changed."""

import contextlib

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples import CALLS, KEYED, build, longest_call, shortest_call

BAD_NUMBERS = ["-1", "nan", "inf", "-inf", "1e400", "9" * 30, "abc", "", " 1", "1 ", "1\0", "\xff", "0x10"]
BAD_DURATIONS = [*BAD_NUMBERS, "0", "0.0001", "-0.001", "9223372036854775807", "3200000000", "1s", "."]
BAD_COUNTS = [*BAD_NUMBERS, "0", "1.5"]
BAD_TOKENS = [*BAD_COUNTS, str(2**53)]
BAD_RATES = [*BAD_NUMBERS, "0", "1", "1.5", "1e-16"]
BAD_LIMITS = [*BAD_COUNTS, str(2**32)]
BAD_WAITS = [*BAD_NUMBERS, "60.001"]
BAD_PERCENTS = [*BAD_NUMBERS, "100.1"]

# A command with a gap, what its error must name, and values that are wrong for the gap.
BAD_VALUES = [
    ("GET k WAIT _", "wait", BAD_WAITS),
    ("GET k LEASE _", "lease", BAD_DURATIONS),
    ("GET k BUDGET b _ 1", "limit", BAD_LIMITS),
    ("GET k BUDGET b 1 _", "seconds", BAD_DURATIONS),
    ("MGET _ k", "numkeys", [*BAD_COUNTS, "2"]),
    ("MGET 1 k LEASE _", "lease", BAD_DURATIONS),
    ("SETJ k _ v", "seconds", BAD_DURATIONS),
    ("SETJ k 1 v JITTER _", "jitter", BAD_PERCENTS),
    ("SETJ k 1 v SPREAD _", "spread", BAD_DURATIONS),
    ("SET k v EX _", "ex", BAD_DURATIONS),
    ("SET k v PX _", "px", [*BAD_COUNTS, "9223372036854775807"]),
    ("SET k v EX 1 JITTER _", "jitter", BAD_PERCENTS),
    ("SET k v EX 1 STALE _", "stale", BAD_DURATIONS),
    ("SET k v EX 1 TOKEN _", "token", BAD_TOKENS),
    ("SETNULL k EX _", "ex", BAD_DURATIONS),
    ("SETNULL k TOKEN _", "token", BAD_TOKENS),
    ("FAIL k _", "token", BAD_TOKENS),
    ("FAIL k 1 BACKOFF _", "backoff", BAD_DURATIONS),
    ("INVALIDATE k HOLD _", "hold", BAD_DURATIONS),
    ("LOCK new _", "seconds", BAD_DURATIONS),
    ("LOCK new WAIT _", "wait", BAD_WAITS),
    ("UNLOCK k _", "token", BAD_TOKENS),
    ("EXTEND k _", "token", BAD_TOKENS),
    ("EXTEND k 1 _", "seconds", BAD_DURATIONS),
    ("BF.RESERVE new _ 100", "error", BAD_RATES),
    ("BF.RESERVE new 0.01 _", "capacity", BAD_COUNTS),
    ("BF.RESERVE new 0.01 100 EXPANSION _", "expansion", [*BAD_NUMBERS, "1.5", "32769"]),
    ("BF.REBUILD new _ 100", "error", BAD_RATES),
    ("BF.REBUILD new 0.01 _", "capacity", BAD_COUNTS),
    ("BF.COMMIT f _", "token", BAD_TOKENS),
    ("BF.INFO f _", "field", ["", "nonsense", "\xff\0"]),
    ("RATELIMIT new _ 1", "limit", BAD_LIMITS),
    ("RATELIMIT new 1 _", "seconds", BAD_DURATIONS),
    ("RATELIMIT new 1 1 COST _", "cost", BAD_LIMITS),
    ("HOTKEYS COUNT _", "count", [*BAD_COUNTS, "101"]),
]

BAD_OPTIONS = [
    "GET k WAIT",
    "GET k WAIT 1 WAIT 1",
    "GET k LEASE 1 lease 1",
    "GET k NOSTALE NOSTALE",
    "GET k NOSTALE STALEONERROR",
    "GET k AHEAD AHEAD",
    "GET k FILTER f",
    "GET k FILTER f a FILTER f a",
    "GET k BUDGET b 1",
    "GET k BUDGET b 1 1 BUDGET c 1 1",
    "GET_RO k WAIT 1",
    "GET_RO k STALEONERROR",
    "MGET 1 k WAIT 1",
    "MGET 2 k l FILTER f a",
    "MGET 1 k STALEONERROR NOSTALE",
    "SETJ k 1 v JITTER 1 SPREAD 1",
    "SETJ k 1 v STALE 1",
    "SET k v STALE 1",
    "SET k v EX 1 PX 1",
    "SET k v EX 1 EX 1",
    "SET k v EX 1 SPREAD 1 JITTER 1",
    "SET k v EX 1 STALE 1 STALE FOREVER",
    "SET k v EX 1 TOKEN 1 TOKEN 1",
    "SET k v EX 1 TOKEN",
    "SETNULL k STALE 1",
    "SETNULL k PX 1 EX 1",
    "FAIL k 1 BACKOFF",
    "FAIL k 1 BACKOFF 1 BACKOFF 1",
    "INVALIDATE k SOFT SOFT",
    "INVALIDATE k HOLD",
    "LOCK new 1 1",
    "LOCK new WAIT 1 WAIT 1",
    "BF.RESERVE new 0.01 100 EXPANSION",
    "BF.RESERVE new 0.01 100 NONSCALING NONSCALING",
    "BF.RESERVE new 0.01 100 EXPANSION 2 NONSCALING",
    "BF.REBUILD new 0.01",
    "RATELIMIT new 1 1 COST 1 COST 1",
    "HEALTH JSON JSON",
]

CORE_TYPES = {
    "list": "LPUSH k a",
    "hash": "HSET k a b",
    "set": "SADD k a",
    "zset": "ZADD k 1 a",
    "stream": "XADD k * a b",
    "array": "ARSET k 0 a",
}


@pytest.fixture
def stocked(r):
    build(r, "value", "k")
    build(r, "filter-gating", "f")
    with r.changing_nothing():
        yield r


@pytest.mark.parametrize(("command", "name", "values"), BAD_VALUES, ids=[case[0] for case in BAD_VALUES])
def test_bad_value_is_an_error_that_names_the_argument(stocked, command, name, values):
    for value in values:
        error = stocked.error(*[value if word == "_" else word for word in f"CGUARD.{command}".split()])
        assert error.startswith("ERR ") and name in error.lower(), value


@pytest.mark.parametrize("command", BAD_OPTIONS)
def test_repeated_conflicting_or_incomplete_option_is_an_error(stocked, command):
    assert stocked.error(f"CGUARD.{command}").startswith("ERR ")


@pytest.mark.parametrize("name", KEYED)
def test_too_few_arguments_are_an_error(stocked, name):
    call = shortest_call(name).split()
    for length in range(1, len(call)):
        assert stocked.error(*call[:length]).startswith("ERR ")


@pytest.mark.parametrize("name", [name for name in CALLS if CALLS[name][1] != "other"])
def test_unknown_option_is_an_error(stocked, name):
    for option in ("BOGUS", "", "a\r\n+OK\0\xff", "x" * 100_000):
        error = stocked.error(longest_call(name), option)
        assert error.startswith("ERR ") and len(error) < 500
        assert stocked("PING") == "PONG"


@pytest.mark.parametrize("kind", CORE_TYPES)
def test_every_command_refuses_a_key_of_a_core_type(r, kind):
    if r("COMMAND INFO", CORE_TYPES[kind].split()[0]) == [None]:
        pytest.skip(f"this server has no {kind}s")
    r(CORE_TYPES[kind])
    names = [name for name in KEYED if name != "CGUARD.INSPECT"]
    with r.changing_nothing():
        codes = {name: r.error(shortest_call(name)).split()[0] for name in names}
    assert codes == dict.fromkeys(names, "WRONGTYPE")


@pytest.mark.parametrize(
    ("sample", "accepted"),
    [
        ("value", "GET GET_RO FETCH MGET SETJ SET SETNULL FAIL INVALIDATE DISCARD UNLOCK EXTEND"),
        ("string", "GET GET_RO FETCH MGET SETJ SET SETNULL FAIL INVALIDATE DISCARD UNLOCK EXTEND LOCK"),
        ("filter-gating", "BF UNLOCK EXTEND"),
        ("limiter", "RATELIMIT"),
        ("permits", "ACQUIRE UNLOCK EXTEND"),
    ],
)
def test_commands_refuse_each_others_types(r, sample, accepted):
    build(r, sample, "k")
    names = [name for name in KEYED if name.split(".")[1] not in (*accepted.split(), "INSPECT")]
    with r.changing_nothing():
        codes = {name: r.error(shortest_call(name)).split()[0] for name in names}
    assert codes == dict.fromkeys(names, "WRONGTYPE")


@pytest.mark.parametrize(
    "options", ["FILTER list a", "BUDGET list 1 1", "FILTER list a BUDGET b 1 1", "FILTER f a BUDGET f 1 1"]
)
def test_filter_or_limiter_of_another_type_is_an_error(r, options):
    r("LPUSH list a")
    r.store_filter("f", "a")
    with r.changing_nothing():
        assert r.error(f"CGUARD.GET k {options}").startswith("WRONGTYPE")


def test_key_cannot_be_its_own_limiter(r):
    with r.changing_nothing():
        assert r.error("CGUARD.GET k BUDGET k 5 60").startswith(("ERR", "WRONGTYPE"))


VOCABULARY = sorted({word for name in CALLS for word in longest_call(name).split()[1:]} | {"FOREVER", "0"})


@settings(max_examples=300)
@given(
    name=st.sampled_from(KEYED),
    start=st.sampled_from([shortest_call, str]),
    arguments=st.lists(st.sampled_from(VOCABULARY + BAD_DURATIONS) | st.binary(max_size=4), max_size=6),
)
def test_any_arguments_get_a_reply_or_a_coded_error(r, name, start, arguments):
    with contextlib.suppress(redis.ResponseError):  # The server itself checks arity, before queueing.
        r("MULTI")
        r(start(name), *arguments)
    try:
        (reply,) = r("EXEC")
    except redis.exceptions.ExecAbortError:
        return
    if isinstance(reply, redis.ResponseError):
        assert reply.status_code in ("ERR", "WRONGTYPE", "OOM")
    assert r.stats()["panics"] == 0
