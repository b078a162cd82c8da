"""Each command that can wait, in each state that a connection can be in."""

import pytest
import redis
from support.client import TOKEN

from harness import wait_until

# The command that takes the key, and the one that then waits for it.
WAITS = {
    "get": ("CGUARD.GET k LEASE 600", "CGUARD.GET k WAIT {}"),
    "lock": ("CGUARD.LOCK k 600", "CGUARD.LOCK k 600 WAIT {}"),
    "acquire": ("CGUARD.ACQUIRE k 1 600", "CGUARD.ACQUIRE k 1 600 WAIT {}"),
}
STATES = {
    "subscribed": ["SUBSCRIBE news"],
    "subscribed-to-pattern": ["PSUBSCRIBE news*"],
    "subscribed-to-shard": ["SSUBSCRIBE news"],
    "tracking": ["CLIENT TRACKING ON"],
    "broadcast-tracking": ["CLIENT TRACKING ON BCAST"],
    "no-evict": ["CLIENT NO-EVICT ON"],
    "watching": ["WATCH k"],
}
each_wait = pytest.mark.parametrize(("take", "wait"), WAITS.values(), ids=WAITS)


def token_of(reply):
    return reply[2] if isinstance(reply, list) else reply


def replies_up_to_ping(client):
    """All that the client is sent before the answer to a PING, pushes aside."""
    client.send("PING end")
    return list(iter(client.receive, "end"))


def enter(r, commands):
    client = r.peer()
    for command in commands:
        client.send(command)
    replies_up_to_ping(client)
    return client


@each_wait
@pytest.mark.parametrize("state", STATES)
def test_wait_that_runs_out_gets_one_reply(r, take, wait, state):
    r(take)
    client = enter(r, STATES[state])
    client.send(wait.format(0.02))
    assert [token_of(reply) for reply in replies_up_to_ping(client)] == [0]


@each_wait
@pytest.mark.parametrize("state", STATES)
def test_waiter_is_served_or_told_at_once_that_the_key_is_taken(r, take, wait, state):
    token = token_of(r(take))
    client = enter(r, STATES[state])
    client.send(wait.format(60))
    wait_until(lambda: r.stats()["waiters"] or client.has_reply())
    waited = r.stats()["waiters"]
    r("CGUARD.UNLOCK k", token)
    assert [token_of(reply) for reply in replies_up_to_ping(client)] == [TOKEN if waited else 0]
    assert waited or ("subscribed" in state and "valkey_version" in r.info("server"))


@each_wait
@pytest.mark.parametrize("mode", ["OFF", "SKIP"])
def test_client_with_replies_off_gets_none(r, take, wait, mode):
    r(take)
    client = r.peer()
    for command in (f"CLIENT REPLY {mode}", wait.format(0.02), "CLIENT REPLY ON"):
        client.send(command)
    assert replies_up_to_ping(client) == ["OK"]


@each_wait
def test_monitor_is_refused_or_answered_once(r, take, wait):
    r(take)
    client = enter(r, ["MONITOR"])
    client.send(wait.format(0.02))
    client.send("PING end")
    replies = []
    while "end" not in replies:
        try:
            replies.append(client.receive())
        except redis.ResponseError:
            replies.append(0)
    assert [token_of(reply) for reply in replies if not isinstance(reply, str)] == [0]


@each_wait
def test_nothing_waits_in_a_transaction_or_a_script(r, take, wait):
    r(take)
    words = wait.format(60).split()
    r(
        "FUNCTION LOAD REPLACE",
        "#!lua name=f\nredis.register_function('f', function(_, a) return redis.call(unpack(a)) end)",
    )
    replies = [
        *r.multi(words),
        r("EVAL", "return redis.call(unpack(ARGV))", 0, *words),
        r("FCALL f 0", *words),
    ]
    assert [token_of(reply) for reply in replies] == [0, 0, 0]
