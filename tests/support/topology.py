"""Replicas, restarts and files: the ways a dataset gets from one process to another."""

import pytest
import redis
from redis.crc import key_slot

from harness import wait_until


def follow(replica, primary):
    replica("REPLICAOF 127.0.0.1", primary.server.port)
    wait_until(lambda: replica.info("replication")["master_link_status"] == "up", what="the first sync")
    catch_up(replica, primary)


def catch_up(replica, primary):
    offset = primary.info("replication")["master_repl_offset"]

    def has_it_all():
        # After a diskless sync the stream only starts at the replica's next acknowledgement.
        return replica.info("replication")["slave_repl_offset"] >= offset

    wait_until(has_it_all, what="the replica to catch up")


def restart(r, *config_args):
    r.close()
    r.server.restart(*config_args)


def crash_and_restart(r, *config_args):
    r.server.kill()
    restart(r, *config_args)


def rewrite_aof(r):
    r("BGREWRITEAOF")
    finish_aof_rewrite(r)


def finish_aof_rewrite(r):

    def finished():
        info = r.info("persistence")
        return not info["aof_rewrite_in_progress"] and not info["aof_rewrite_scheduled"]

    wait_until(finished, what="the AOF rewrite")
    assert r.info("persistence")["aof_last_bgrewrite_status"] == "ok"


def break_snapshots(r):
    """Make a background save fail, after which the server refuses writes with MISCONF."""
    (r.server.dir / "dump.rdb").mkdir()
    r("CONFIG SET save", "3600 1000000")
    r("BGSAVE")
    wait_until(lambda: r.info("persistence")["rdb_last_bgsave_status"] == "err", what="the save to fail")


def mend_snapshots(r):
    (r.server.dir / "dump.rdb").rmdir()
    r("SAVE")


def move_atomically(cluster, source, target, meanwhile=lambda: None):
    """Move the slot of the key `k`, or skip the test."""
    slot = key_slot(b"k")
    try:
        source("CLUSTER MIGRATESLOTS SLOTSRANGE", slot, slot, "NODE", cluster.node_id(target.server))
    except redis.ResponseError:
        try:
            target("CLUSTER MIGRATION IMPORT", slot, slot)
        except redis.ResponseError as error:
            assert "subcommand" in str(error)
            pytest.skip("this server has no atomic slot migration")

    def has_moved():
        meanwhile()
        return all(cluster.owner("k", node.server) is target.server for node in (source, target))

    wait_until(has_moved, what="the slot")
