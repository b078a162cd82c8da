"""Large values: on Valkey 9 replies share them with their key."""

import pytest

from harness import wait_until

SIZE = 2 * 2**20
VALUE = "x" * SIZE


@pytest.mark.parametrize("waiting", [False, True], ids=["hits", "waiters"])
def test_slow_readers_share_one_copy_where_the_server_allows(start, waiting):
    r = start()
    if "valkey_version" not in r.info("server"):
        pytest.skip("Redis copies whatever a module replies with")
    # Far more than the sockets' buffers take, so that the replies stay in the server.
    value, token = VALUE * 8, r.lease("k")
    readers = [r.waiter("CGUARD.GET k WAIT 60") for _ in range(10 * waiting)]
    r.fill("k", value, token)
    for _ in range(10 - len(readers)):
        readers.append(r.peer())
        readers[-1].send("CGUARD.GET k")
    wait_until(lambda: all(reader.has_reply() for reader in readers))
    assert r.info("memory")["used_memory"] < 4 * len(value)
    r("FLUSHALL ASYNC")
    assert all(reader.answer().value == value for reader in readers)


def test_large_value_survives_every_way_of_moving_and_is_freed(start):
    r = start()
    empty = r.info("memory")["used_memory"]
    r("CGUARD.SET k", VALUE, "EX", 600)
    assert SIZE < r("MEMORY USAGE k") < SIZE * 1.3
    r.pipeline(["COPY k copy", "DEBUG RELOAD", ("RESTORE restored 0", r("DUMP k"))])
    assert [read[1] == VALUE for read in r("CGUARD.MGET 3 k copy restored")] == [True] * 3
    r("FLUSHALL ASYNC")
    wait_until(lambda: r.info("memory")["used_memory"] < empty + SIZE, what="the values to be freed")


def test_refused_large_fill_answers_its_waiters(r):
    r.lease("k")
    first, second = (r.waiter("CGUARD.GET k WAIT 60") for _ in range(2))
    r("DEL k")
    token = first.answer().token
    r.multi(
        "CGUARD.INVALIDATE k", "CGUARD.GET k LEASE 600", ("CGUARD.SET k", VALUE, "EX", 60, "TOKEN", token)
    )
    assert second.answer() == ("hit", VALUE, 0, 0)
