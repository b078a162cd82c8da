"""After a random mix of every command, each copy of the data is the same."""

import pytest
from support.mix import SETTINGS, Mix, fingerprint, settle
from support.topology import catch_up, follow, restart, rewrite_aof

from harness import wait_until

STEPS = 1500


def assert_same(primary, *replicas):
    settle(primary)
    for replica in replicas:
        catch_up(replica, primary)
        assert fingerprint(replica) == fingerprint(primary)
        assert "CRITICAL" not in replica.server.log()
    assert primary("DBSIZE") > 10


@pytest.mark.parametrize(
    ("diskless", "load"), [("no", "disabled"), ("yes", "on-empty-db"), ("yes", "swapdb")]
)
def test_chain_agrees_after_full_sync_stream_and_partial_sync(start, diskless, load):
    args = ("--repl-diskless-sync", diskless, "--repl-diskless-load", load, "--repl-backlog-size", "10mb")
    primary, replica, leaf = start(*args, *SETTINGS), start(*args), start(*args)
    mix = Mix(primary, seed=load)
    mix.run(STEPS)
    follow(replica, primary)
    follow(leaf, replica)
    assert_same(primary, replica, leaf)

    mix.run(STEPS)
    assert_same(primary, replica, leaf)

    # A replica that cannot authenticate stays away for as long as the test needs.
    replica("CONFIG SET masterauth wrong masteruser nobody")
    primary("CLIENT KILL TYPE replica")
    mix.run(STEPS)
    replica("CONFIG SET masterauth", "", "masteruser", "")
    wait_until(lambda: primary.info("stats")["sync_partial_ok"] == 1, what="a partial sync")
    assert_same(primary, replica, leaf)
    assert primary.info("stats")["sync_full"] == 1


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_aof_replays_to_the_same_data(start, preamble):
    r = start("--appendonly", "yes", "--aof-use-rdb-preamble", preamble, *SETTINGS)
    mix = Mix(r, seed=preamble)
    for rewrite in (False, True):
        mix.run(STEPS)
        if rewrite:
            rewrite_aof(r)
            mix.run(STEPS)
        settle(r)
        before = fingerprint(r)
        restart(r)
        assert fingerprint(r) == before
    assert "CRITICAL" not in r.server.log()
