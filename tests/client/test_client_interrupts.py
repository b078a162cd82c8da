"""Exceptions that a signal's handler raises in the middle of a call: Ctrl-C, or a worker's time limit."""

import contextlib
import gc
import itertools
import subprocess
import sys

import cguard
import pytest
from adapter import PATIENCE, background, never

from harness import wait_until


def interrupt_at(step, function):
    """Raises on entering the so-manieth function, as a handler may. False if the call ended before that."""
    steps = itertools.count()

    def trace(frame, *_):
        is_ours = "cguard" in frame.f_globals.get("__name__", "") and frame.f_code.co_name != "<genexpr>"
        if is_ours and next(steps) == step:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            function()
    finally:
        sys.settrace(before)
    return next(steps) > step


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_interrupt_anywhere_leaves_no_reply_for_the_next_call_and_nothing_held(r):
    r("SET probe 7")
    settings = cguard.Settings(timeout=PATIENCE, connections=1)
    with cguard.Guard.from_url(r.server.url, settings, ttl=600, max_load=600) as guard:
        for step in itertools.count():
            keys = [f"{step}:{n}" for n in range(3)]

            def read(keys=keys):
                guard.get_many(keys, lambda keys: dict.fromkeys(keys, "row"), permits=(f"db:{keys[0]}", 1))

            if not interrupt_at(step, read):
                break
            assert background(guard.get, "probe", never).result(PATIENCE) == 7, step
        gc.collect()
        wait_until(lambda: not r("KEYS db:*"), what="the permits to run out")
        wait_until(lambda: all(r.peek(key).verdict != "busy" for key in r("KEYS *:?")), what="the leases too")
    assert step > 100


def test_an_interrupt_while_a_command_is_packed_is_raised():
    script = """
import signal
from cguard._transport import pack
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(20):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while True:
            pack((b"NUMBERS", *range(1000), 0.5))
    except KeyboardInterrupt:
        print(end=".")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=PATIENCE) == "." * 20
