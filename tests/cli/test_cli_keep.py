"""`cguard filter keep`."""

import signal
import subprocess
from pathlib import Path

import pytest
from support.topology import restart

from harness import wait_until


@pytest.fixture
def keep(launch):
    def keep(r, command, *args):
        arguments = ["filter", "keep", "f", "--error-rate", "1e-9", "--command", command, *args]
        return launch(r.server, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return keep


@pytest.fixture
def table(tmp_path):
    (table := tmp_path / "table").write_text("1\n2\n")
    return table


def wait_for_gate(r, *expected):
    wait_until(lambda: r("CGUARD.BF.CHECK f 1 2 3") == list(expected), what="the rebuild")


def test_filter_gates_again_after_a_restart(start, keep, table):
    r = start()
    keeper = keep(r, f"cat {table}")
    wait_for_gate(r, 1, 1, 0)
    assert [keeper.stdout.readline() for _ in range(2)][1] == "f: rebuilt\n"
    r("SAVE")
    table.write_text("1\n3\n")
    restart(r)
    wait_for_gate(r, 1, 0, 1)


def test_deleted_ids_leave_on_schedule(r, keep, table):
    keep(r, f"cat {table}", "--every", "0.2s")
    wait_for_gate(r, 1, 1, 0)
    table.write_text("1\n")
    wait_for_gate(r, 1, 0, 0)


@pytest.mark.parametrize("tail", ["", "| cat"])
def test_failing_command_is_reported_and_tried_again(r, keep, tmp_path, tail):
    keeper = keep(r, f"(echo 1; test -e {tmp_path}/up || exit 3) {tail}")
    assert "status 3" in keeper.stderr.readline()
    assert r("CGUARD.BF.CHECK f 2") == [1]
    (tmp_path / "up").touch()
    wait_for_gate(r, 1, 0, 0)


def test_command_that_hangs_is_ended(r, keep):
    assert "--timeout" in keep(r, "echo 1; sleep 60 | cat", "--timeout", "0.1").stderr.readline()
    assert r("CGUARD.BF.CHECK f 2") == [1]


def test_stopping_ends_the_command_and_frees_the_rebuild(r, keep):
    r.store_filter("f", 1)
    keeper = keep(r, "echo 2; sleep 60 & echo $! >&2; wait")
    query = Path(f"/proc/{int(keeper.stderr.readline())}/cwd")
    keeper.send_signal(signal.SIGTERM)
    assert keeper.wait(30) == 0
    assert [r.filter_info("f", "REBUILD"), r("CGUARD.BF.CHECK f 1 3")] == ["none", [1, 0]]
    wait_until(lambda: not query.exists())


@pytest.mark.parametrize(
    ("args", "cause"),
    [(["--every", "soon"], "15m"), (["--every", "0"], "15m"), (["--capacity", "0"], "capacity")],
)
def test_bad_option_is_refused_at_once(r, cguard, args, cause):
    status, _, errors = cguard(r.server, "filter", "keep", "f", "--command", "echo 1", *args)
    assert (status > 0, cause in errors) == (True, True), errors
