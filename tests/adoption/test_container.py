"""As much of the Dockerfile as runs without a container engine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, module_path

DOCKERFILE = (ROOT / "Dockerfile").read_text()
MODULE = "/usr/lib/cguard/libcguard.so"


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def test_build_stage_makes_what_the_image_copies(tmp_path):
    """With the module as it is already built: the packages' tests cover `build-module`."""
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = [line.split() for line in instructions("COPY")]
    for source in (source for *sources, _ in copies if "--from=build" not in sources for source in sources):
        assert Path(source).parts[0] in sent
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, tmp_path / source)
        else:
            shutil.copy(ROOT / source, tmp_path / source)
    (tmp_path / "packaging/build-module").write_text(f'#!/bin/sh\ncp "{module_path()}" "$1"')
    for command in instructions("RUN"):
        if not command.startswith("apt-get"):
            subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    image = {
        f"{copy[2]}/{path.name}"
        for copy in copies
        if copy[0] == "--from=build"
        for path in (tmp_path / copy[1].removeprefix("/cguard/")).iterdir()
    }
    assert {MODULE, "/usr/share/cguard/LICENSE", "/usr/share/cguard/THIRD-PARTY-NOTICES"} <= image


@pytest.mark.parametrize(
    ("command", "loads"),
    [
        ("", True),
        ("--maxmemory 1gb", True),
        ("plain.conf", True),
        ("redis-server plain.conf --port 7000", True),
        ("/usr/local/bin/valkey-server", True),
        ("redis-server rewritten.conf", False),
        (f"redis-server --loadmodule {MODULE}", False),
        ("redis-server plain.conf --sentinel", False),
        ("redis-cli ping", False),
    ],
)
def test_entrypoint_loads_the_module_once_into_each_server(tmp_path, command, loads):
    (base := tmp_path / "docker-entrypoint.sh").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    base.chmod(0o755)
    (tmp_path / "plain.conf").write_text(f"# loadmodule {MODULE}\n")
    (tmp_path / "rewritten.conf").write_text(f"port 6379\nloadmodule {MODULE}\n")
    passed = subprocess.check_output(
        [ROOT / "packaging/container-entrypoint", *command.split()],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert passed.splitlines() == command.split() + ["--loadmodule", MODULE] * loads
