"""`cguard top`, and what all commands share."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

from harness import wait_until

HOSTILE_KEY = "evil\x1b[2J\n"


@pytest.mark.parametrize(
    "command", ["", "top", "exporter", "inspect", "purge", "filter", "filter rebuild", "filter keep"]
)
def test_help(cguard, command):
    status, output, _ = cguard("redis://127.0.0.1:1", *command.split(), "--help")
    assert (status, "--url" in output) == (0, True)


def test_trouble_is_one_line_without_the_password(start, cguard):
    bare, locked, gone = start(module=False), start("--requirepass", "right"), start()
    gone.server.kill()
    for url, cause in [
        (bare.server.url, "loadmodule"),
        (locked.server.url.replace("//", "//:hunter2@"), "password"),
        (locked.server.url.replace("//", "//:hunter2/x@"), "%2F"),
        (locked.server.url, "password is missing"),
        (gone.server.url, "refused"),
        ("localhost:6380", "redis://"),
        ("", "the URL must be"),
        (f"{bare.server.url}?family=0", "'family'"),
        (f" {bare.server.url}\r", "loadmodule"),
    ]:
        status, _, errors = cguard(url, "top")
        assert (status, errors.count("\n"), cause in errors, "hunter2" in errors) == (1, 1, True, False), (
            errors
        )


def test_live_view_follows_traffic_and_restores_the_terminal(start, launch):
    r = start()
    r("CGUARD.SET", HOSTILE_KEY, "v", "EX", 600)
    r.lease("slow")
    r.waiter("CGUARD.GET slow WAIT 60")
    r("CGUARD.BF.CHECK gone x")
    screen, terminal = pty.openpty()
    process = launch(r.server, "top", "--interval", "0.2", stdout=terminal, env=os.environ | {"LINES": "40"})
    seen = b""

    def shows(pattern):
        nonlocal seen
        r.pipeline([("CGUARD.GET", HOSTILE_KEY)] * 100)
        while select.select([screen], [], [], 0)[0]:
            seen += os.read(screen, 65536)
        return re.search(pattern, seen)

    for pattern in (
        rb"hit ratio 100\.0%",
        rb"waiters 1",
        rb"hit +[1-9][\d,]*/s",
        rb"warn +filters: .*'gone'",
    ):
        wait_until(lambda pattern=pattern: shows(pattern), what=pattern)
    wait_until(lambda: shows(rb"/s  evil\\x1b\[2J\\n"))
    process.send_signal(signal.SIGINT)
    wait_until(lambda: shows(rb"\x1b\[\?25h\x1b\[\?1049l"))
    assert (process.wait(30), b"\x1b[2J" in seen) == (0, False)


def test_every_primary_is_covered_even_when_one_is_down(cluster, launch):
    for key in "abc":
        for _ in range(50):
            cluster.call(cluster.owner(key), "CGUARD.GET_RO", key)
    cluster.owner("a").kill()
    process = launch(cluster.owner("b"), "top", "--interval", "0.01", stdout=subprocess.PIPE, text=True)
    output = process.communicate(timeout=60)[0]
    assert "3 primaries" in output
    assert re.search(r"critical +127\.0\.0\.1:\d+ .* is down", output)
    assert sorted(re.findall(r"/s  (\w)$", output, re.MULTILINE)) == ["b", "c"]


def test_a_rule_that_some_primaries_lack_is_pointed_out(cluster, cguard):
    for server, rules in zip(cluster.primaries, ["a:* ; b:*", "a:*", "a:*"], strict=True):
        cluster.call(server, "CONFIG", "SET", "cguard.protect", rules)
    output = cguard(cluster, "top", "--interval", "0.01")[1]
    assert re.findall("only .*", output) == ["only 1 of 3 primaries have the rule b:* (protect)"]


def test_each_rule_shows_its_rates(start, launch):
    r = start("--cguard.protect", "user:* ; feed:* OBSERVE ; user:session* OFF")
    process = launch(r.server, "top", "--once", "--interval", "0.3s", stdout=subprocess.PIPE, text=True)
    wait_until(lambda: r("GET feed:1") is None and process.poll() is not None)
    output = process.stdout.read()
    rows = {row[1]: re.findall(r"[\d,.]+", row[0]) for row in re.findall(r"(.*/s)  (\S+ \(\w+\))", output)}
    assert "duplicate loads" in output
    assert {rule: [rate != "0.0" for rate in rates] for rule, rates in rows.items()} == {
        "feed:* (observe)": [False, True, True, False],
        "user:* (protect)": [False] * 4,
    }
