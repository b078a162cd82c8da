"""docs/tutorial.md, replayed: its commands run as written, but for the ports."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from harness import ROOT, wait_until

PAGE = (ROOT / "docs/tutorial.md").read_text()
OUTCOME = re.compile(r"\d+ requests, (\d+) queries")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_code_on_the_page_is_the_services():
    source = (ROOT / "examples/tutorial/app.py").read_text()
    assert [block in source for block in blocks("python")] == [True, True]


def test_stampede_happens_and_is_stopped_twice(start):
    server = start(ROOT / "redis.conf.example", module=False).server
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    places = {"6380": str(server.port), "8000": str(port), ".venv/bin": str(Path(sys.executable).parent)}
    serve, *steps = (
        re.sub(r"6380|8000|\.venv/bin", lambda it: places[it[0]], block) for block in blocks("sh")
    )

    with subprocess.Popen(serve.split(), cwd=ROOT, env={**os.environ, "REDIS_URL": server.url}) as service:
        try:
            wait_until(lambda: is_listening(port), timeout=60, what="the service")
            printed = [subprocess.check_output(["sh", "-ec", step], cwd=ROOT, text=True) for step in steps]
        finally:
            service.kill()

    print(printed)
    plain, protected, guarded = map(int, OUTCOME.findall("".join(printed)))
    assert 1 <= max(protected, guarded) <= 6 < plain
    assert re.match("news holds a (fresh|stale) value", printed[-1])
