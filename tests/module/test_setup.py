"""The installer, against stand-ins for the system's tools, and the harness's own alarms."""

import shutil
import socket
import subprocess

import pytest

from harness import ROOT, Server, ServerError
from harness import server as launcher


@pytest.fixture
def install(tmp_path):
    """Runs the installer with nothing on PATH but the given scripts."""

    def install(part, tools, **environment):
        (tmp_path / "sed").symlink_to(shutil.which("sed"))
        for name, body in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        environment["PATH"] = str(tmp_path)
        command = [ROOT / "scripts/install-missing", part]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return install


USER = {"id": "echo 1000"}
SUDOER = {**USER, "apt-get": "exit 1", "sudo": 'echo sudo "$@"'}


def test_nothing_is_installed_when_nothing_is_missing(install):
    done = install("server", {**SUDOER, "redis-server": ""})
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("part", "packages"),
    [("server", "redis-tools"), ("compiler", "gcc libc6-dev"), ("python", "python3-venv")],
)
def test_missing_packages_are_announced_and_installed(install, part, packages):
    done = install(part, {**SUDOER, "cargo": ""})
    assert done.returncode == 0
    assert f"Installing with apt-get: {packages}" in done.stdout
    assert f"--no-install-recommends {packages}" in done.stdout


@pytest.mark.parametrize(
    "tools",
    [USER, {**USER, "apt-get": ""}, {**SUDOER, "sudo": "exit 1"}],
    ids=["no-apt", "no-sudo", "refused"],
)
def test_packages_are_named_where_they_cannot_be_installed(install, tools):
    done = install("server", tools)
    assert done.returncode == 1 and "redis-server" in done.stderr


def test_misspelled_server_is_not_replaced_by_a_package(install):
    done = install("server", SUDOER, REDIS_SERVER="redis-sever")
    assert (done.returncode, done.stdout) == (1, "") and "redis-sever" in done.stderr


def test_harness_reports_a_crash():
    with pytest.raises(ServerError, match="crashed"), Server(module=False) as server:
        server.client().execute_command("DEBUG", "LOG", "=== REDIS BUG REPORT START")


def test_harness_moves_on_from_a_port_that_is_taken(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = [taken.getsockname()[1], *launcher.random.SystemRandom().sample(launcher.PORTS, 10)]
        monkeypatch.setattr(launcher.random.SystemRandom, "sample", lambda *_: ports)
        with Server(module=False) as server:
            assert server.port != ports[0] and server.client().ping()
