"""Cache libraries that know nothing of cguard, with and without a rule.

Each program in unchanged/ has 64 callers of one key, whose TTL is 1,000 s. At the line "read" they all read
it. A caller that has to load says "loading", and stays in its loader until the line "finish". Each caller
then says the value that it got. The server's clock is stepped meanwhile, so no test depends on speed.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from support.clock import Clock
from support.protect import LEASE, LOAD_TIME, counters

from harness import wait_until

CALLERS = 64
PROGRAMS = Path(__file__).with_name("unchanged")
INTERPRETERS = {".py": sys.executable, ".js": "node", ".php": "php"}


class Application:
    def __init__(self, process):
        self._process = process

    def tell(self, line):
        print(line, file=self._process.stdin, flush=True)

    def hear(self, count):
        return [self._process.stdout.readline().strip() for _ in range(count)]

    def read(self, while_loading=lambda: None):
        """The number of loads. Every other caller must get its value while they are under way."""
        self.tell("read")
        lines = self.hear(CALLERS)
        assert set(lines) <= {"row", "loading"}
        while_loading()
        self.tell("finish")
        loads = lines.count("loading")
        assert self.hear(loads) == ["row"] * loads
        return loads


@pytest.fixture
def launch():
    with contextlib.ExitStack() as stack:

        def launch(r, program):
            name, *args = program.split()
            command = [INTERPRETERS[Path(name).suffix], name, str(r.server.port), *args]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=PROGRAMS, text=True, **pipes))
            stack.callback(process.kill)
            return Application(process)

        yield launch


@pytest.mark.parametrize(
    "program",
    [
        "django_cache.py get_then_set",
        "django_cache.py get_or_set",
        "django_cache.py cache_page",
        "cache_manager.js own",
        "cache_manager.js shared",
        "symfony_cache.php",
    ],
)
def test_hot_key_is_loaded_once_or_twice_where_every_caller_loaded_it(start, launch, tmp_path, program):
    clock = Clock(tmp_path)
    r = start("--cguard.lease", LEASE, env=clock.env)
    application = launch(r, program)

    def loads_over_two_expiries():
        r("FLUSHALL")
        cold, *later = (application.read(lambda: clock.step(r, LOAD_TIME)) for _ in range(23))
        assert cold == CALLERS
        return [loads for loads in later if loads]

    assert loads_over_two_expiries() == [CALLERS] * 2
    r("CONFIG SET cguard.protect *")
    rounds = loads_over_two_expiries()
    assert len(rounds) in (2, 3)
    assert max(rounds) <= (2 if "cache_page" in program else 1)


@pytest.mark.parametrize(
    "program", ["django_cache.py get_then_set", "django_cache.py get_or_set", "cache_manager.js own"]
)
def test_cold_key_is_loaded_once_with_wait(start, launch, program):
    r = start("--cguard.lease", LEASE, "--cguard.protect", "* WAIT 60")
    application = launch(r, program)
    application.tell("read")
    wait_until(lambda: r.stats()["waiters"] == CALLERS - 1)
    assert application.hear(1) == ["loading"]
    application.tell("finish")
    assert application.hear(CALLERS) == ["row"] * CALLERS


@pytest.mark.parametrize(
    ("program", "connections"), [("django_cache.py small_pool", 4), ("cache_manager.js shared", 1)]
)
def test_rule_stops_waiting_once_waiters_have_starved_the_loader(start, launch, program, connections):
    r = start("--cguard.protect", "* WAIT 1")
    application = launch(r, program)
    application.tell("read")
    wait_until(lambda: r.stats()["waits"] >= connections or "wait_timeouts" in counters(r))
    application.tell("finish")
    for _ in range(CALLERS):
        while (line := application.hear(1)) != ["row"]:
            assert line == ["loading"]
    harm = counters(r)
    assert harm["wait_timeouts"] == 1
    assert "stopped waiting" in str(r("CGUARD.HEALTH"))

    r("FLUSHALL")
    assert application.read() == CALLERS
    assert counters(r)["waits"] == harm["waits"]
