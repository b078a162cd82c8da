"""The same generated commands go to a server with every key protected, and to one without the module.

Every byte that comes back must be the same. The one difference allowed is a shorter TTL, which is checked
and then evened out after each step.
"""

import contextlib
import random
import re
import socket

import pytest
from support.protect import counters

from harness.server import HOST

STEPS = 400
KEYS = ["a", "b", "c", "d", "e"]
FAR = 4_102_444_800
# Far from any refresh. Each of the bad ones is refused, or deletes the key.
SECONDS = ["9000"] * 12 + ["0", "-1", "+9000", "09000", "9000.5", "x", '""', "9223372036854775807"]
WORDS = {
    "K": KEYS,
    "V": ["v", "7", "-12", "1.5", '""', "nx", r'"\x00\xff\r\n"', "long" * 30],
    "N": ["0", "1", "3", "-1"],
    "D": ["0", "1"],
    "S": SECONDS,
    "M": [seconds.replace("9000", "9000000") for seconds in SECONDS],
    "T": [str(FAR - 1)] * 2 + ["1"],
    "U": [f"{FAR}001"] * 2 + ["1"],
}
COMMON = ["GET K"] * 5 + ["MGET K K K", "DEL K", "UNLINK K K", "SETEX K S V", "PSETEX K M V", "SETNX K V"]
OTHERS = """
    MSET K V K V; MSETNX K V K V; GETSET K V; GETDEL K; GETEX K EX S; GETEX K PERSIST; APPEND K V; STRLEN K;
    INCR K; DECR K; INCRBY K N; DECRBY K N; INCRBYFLOAT K V; SETRANGE K N V; GETRANGE K N N; SUBSTR K N N;
    LCS K K; SETBIT K N D; BITCOUNT K; PFADD K V; EXISTS K K; TYPE K; TOUCH K; DUMP K; RENAME K K;
    RENAMENX K K; COPY K K REPLACE; COPY K K DB D; MOVE K D; EXPIRE K S; PEXPIRE K M; EXPIRE K S NX;
    EXPIREAT K T; PEXPIREAT K U; PERSIST K; RPUSH K V; HSET K V V; DBSIZE; SORT K STORE K
"""
OUTERMOST = """
    SELECT D; SWAPDB 0 1; FLUSHDB; WATCH K; WATCH K K; UNWATCH; EXPIRETIME K; PEXPIRETIME K; EXPIRE K S GT
"""
SET_OPTIONS = ["EX S"] * 3 + ["PX M", "EXAT T", "PXAT U", "NX", "NX", "XX", "GET", "KEEPTTL", "IFEQ V", "EX"]
SCRIPT = '"return redis.pcall(unpack(ARGV))" 0'
EVEN_OUT = f"""
local ttls = {{}}
for db = 0, 1 do
    redis.call('SELECT', db)
    for _, key in ipairs(KEYS) do
        local at = redis.call('PEXPIRETIME', key)
        if at > 0 and at ~= {FAR}000 then
            ttls[#ttls + 1] = redis.call('PTTL', key)
            redis.call('EXPIREAT', key, {FAR})
        end
    end
end
return 'ttls ' .. table.concat(ttls, ' ') .. '.'
"""


def command(chance):
    form = chance.choice(chance.choice([COMMON, COMMON, OTHERS.split(";"), ["SET K V"]]))
    if form == "SET K V":
        form = " ".join([form, *chance.choices(SET_OPTIONS, k=chance.randrange(4))])
    words = [chance.choice(WORDS.get(word, [word, word.lower()])) for word in form.split()]
    wrong_arity = [words[:-1] or words, [*words, "a"]]
    return " ".join(chance.choice(wrong_arity) if chance.random() < 0.04 else words)


def step(chance):
    kind = chance.random()
    if kind < 0.1:
        return ["MULTI", *(command(chance) for _ in range(3)), "DISCARD" if kind < 0.01 else "EXEC"]
    if kind < 0.2:
        return [f"{chance.choice(['EVAL', 'EVAL', 'EVAL_RO'])} {SCRIPT} {command(chance)}"]
    if kind < 0.3:
        form = chance.choice(OUTERMOST.split(";"))
        return [" ".join(chance.choice(WORDS.get(word, [word])) for word in form.split())]
    return [command(chance)]


class Link:
    """A connection whose replies and pushes are not parsed."""

    def __init__(self, r):
        self._socket = socket.create_connection((HOST, r.server.port), 60)

    def __call__(self, *lines):
        self._socket.sendall("\r\n".join([*lines, "PING the-end", ""]).encode())
        received = b""
        while not received.endswith(b"the-end\r\n"):
            received += (more := self._socket.recv(1 << 16))
            assert more, received
        return received

    def close(self):
        self._socket.close()


@pytest.mark.parametrize(
    ("seed", "rule", "greeting"),
    [
        (1, "*", ["HELLO 2"]),
        (2, "* JITTER 0", ["HELLO 3"]),
        (3, "*", ["HELLO 3", "CLIENT TRACKING ON OPTOUT"]),
        (4, "*", ["HELLO 3", "CLIENT TRACKING ON OPTOUT NOLOOP"]),
        (5, "* OBSERVE", ["HELLO 3", "CLIENT TRACKING ON OPTOUT"]),
    ],
)
def test_only_ttls_differ(start, seed, rule, greeting):
    common = ("--notify-keyspace-events", "KEAmn", "--appendonly", "yes", "--appendfsync", "no")
    protected, plain = start(*common, "--cguard.protect", rule), start(*common, module=False)
    even_out = f"EVALSHA {plain('SCRIPT LOAD', EVEN_OUT)} {len(KEYS)} {' '.join(KEYS)}"
    protected("SCRIPT LOAD", EVEN_OUT)
    with contextlib.ExitStack() as stack:
        callers, listeners = (
            [stack.enter_context(contextlib.closing(Link(r))) for r in (protected, plain)] for _ in range(2)
        )
        for caller, listener in zip(callers, listeners, strict=True):
            caller(*greeting)
            listener("PSUBSCRIBE __key*")
        chance, late_fills = random.Random(seed), 0
        for _ in range(STEPS):
            lines = step(chance)
            replies = [caller(*lines, "CLIENT CACHING no", even_out) for caller in callers]
            ours, theirs = (re.split(rb"\$\d+\r\nttls (.*)\.", reply) for reply in replies)
            assert ours[::2] == theirs[::2], lines
            assert listeners[0]() == listeners[1](), lines
            for chosen, asked in zip(*(map(int, it[1].split()) for it in (ours, theirs)), strict=True):
                least = asked * (0.9 if rule == "*" else 1) - 1000
                if not least <= chosen <= asked + 1000:
                    assert chosen <= 1000, lines
                    assert counters(protected)["late_fills"] > late_fills, lines
                    late_fills += 1

    for name in ("keyspace_hits", "keyspace_misses"):
        assert protected.info("stats")[name] == plain.info("stats")[name]
    assert counters(protected)["fills"] > 10
    assert (late_fills > 0) == ("OBSERVE" not in rule)
    assert protected("DEBUG DIGEST") == plain("DEBUG DIGEST")
    protected("DEBUG LOADAOF")
    assert protected("DEBUG DIGEST") == plain("DEBUG DIGEST")
