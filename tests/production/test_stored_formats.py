"""What each released format stored opens whole, and a newer one is refused by name."""

import json
import socket

import pytest
from stored.record import contents
from support.topology import restart

from harness import ROOT, ServerError, wait_until

VERSIONS = sorted((ROOT / "tests/stored").glob("v*"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def recorded(folder):
    return json.loads((folder / "keys.json").read_text())


def assert_holds(r, keys):
    assert {key: contents(r, key) for key in r("KEYS *")} == {
        key: facts["contents"] for key, facts in keys.items()
    }
    for key, facts in keys.items():
        if facts["contents"]["type"] == "cguard-en":
            assert r.fill(key, "v", facts["token"] or 1) == facts["fills"], key


def boot_from(r, name, data):
    """An AOF of one file, as servers before 7.0 had, is read by all."""
    r.server.stop()
    is_aof = name.endswith(".aof")
    (r.server.dir / ("appendonly.aof" if is_aof else "dump.rdb")).write_bytes(data)
    restart(r, "--appendonly", "yes" if is_aof else "no", "--rdbchecksum", "no")


def test_the_current_format_is_recorded(r):
    r("CGUARD.SETNULL k")
    assert f"v{ord(r('DUMP k')[9])}" in [folder.name for folder in VERSIONS]


@each_version
@pytest.mark.parametrize("name", ["snapshot", "effects.aof", "rewritten.aof"])
def test_file_loads_with_the_right_contents(start, folder, name):
    r = start()
    boot_from(r, name, (folder / name).read_bytes())
    assert_holds(r, recorded(folder))


@each_version
def test_payloads_restore_with_the_right_contents(start, folder):
    # Not the shared server, which has invalidated the samples' tags since they were recorded.
    r, keys = start(), recorded(folder)
    for key, facts in keys.items():
        r("RESTORE", key, max(0, facts["contents"]["expires"]), bytes.fromhex(facts["dump"]), "ABSTTL")
    assert_holds(r, keys)


@each_version
@pytest.mark.parametrize("by", ["full sync", "stream"])
def test_replica_follows_a_primary_of_each_version(start, folder, by):
    """The primary is played from what that version recorded."""
    r = start()
    r("SAVE")
    snapshot = (folder / "snapshot" if by == "full sync" else r.server.dir / "dump.rdb").read_bytes()
    stream = (folder / "effects.aof").read_bytes() * (by == "stream")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        r("REPLICAOF", *listener.getsockname())
        link, _ = listener.accept()
        with link, link.makefile("rb") as requests:
            while True:
                words = [
                    requests.readline() and requests.readline() for _ in range(int(requests.readline()[1:]))
                ]
                if words[0].startswith(b"PSYNC"):
                    break
                link.sendall(b"+PONG\r\n" if words[0].startswith(b"PING") else b"+OK\r\n")
            link.sendall(b"+FULLRESYNC %b 0\r\n$%d\r\n%b" % (b"a" * 40, len(snapshot), snapshot))
            wait_until(lambda: r.info("replication")["master_link_status"] == "up")
            link.sendall(stream)
            wait_until(lambda: r.info("replication")["slave_repl_offset"] == len(stream))
            r("REPLICAOF NO ONE")
    assert_holds(r, recorded(folder))


def test_snapshot_of_a_newer_format_stops_the_server_and_says_why(start):
    r = start()
    r("CGUARD.SETNULL k")
    type_id = r("DUMP k").encode("latin-1")[:10]
    r("SAVE")
    newer = (r.server.dir / "dump.rdb").read_bytes().replace(type_id[1:], type_id[1:-1] + b"\x63")
    with pytest.raises(ServerError, match="format version 99, from a newer cguard"):
        boot_from(r, "snapshot", newer)


def test_aof_of_a_newer_format_is_not_passed_over_in_silence(start):
    r = start()
    effect = b"*3\r\n$13\r\ncguard._apply\r\n$1\r\nk\r\n$3\r\n\x63\x01\x00\r\n"
    with pytest.raises(ServerError, match="format version 99, from a newer cguard"):
        boot_from(r, "newer.aof", effect)
