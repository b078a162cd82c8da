"""Runs the installed `cguard` command."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Cluster

CGUARD = Path(sys.executable).with_name("cguard")


@pytest.fixture
def cguard():
    """`cguard(server, *args, input=bytes)` runs it to its end, and gives its status, output and errors."""

    def run(server, *args, input=b""):
        command = [CGUARD, *map(str, args), "--url", getattr(server, "url", server)]
        ended = subprocess.run(command, input=input, capture_output=True, timeout=60)
        assert b"Traceback" not in ended.stderr, ended.stderr.decode()
        return ended.returncode, ended.stdout.decode(), ended.stderr.decode()

    return run


@pytest.fixture
def launch():
    """`launch(server, *args, **popen_options)` starts it, and ends it after the test."""
    with contextlib.ExitStack() as stack:
        # A shell's background jobs ignore Ctrl-C, and the command would inherit that.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))

        def launch(server, *args, **options):
            process = stack.enter_context(subprocess.Popen([CGUARD, "--url", server.url, *args], **options))
            stack.callback(process.kill)
            return process

        yield launch


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster
