"""The installed module under Debian's redis-server.service, which may run code from few folders."""

import os
import shlex
import subprocess

import pytest

from harness import ROOT, Server, ServerError, server_binary

# Debian's unit says NoExecPaths=/ and ExecPaths=/usr/bin/redis-server /usr/lib /lib. These are the mounts
# that systemd makes of that, for a root that holds only what was installed.
SERVICE = """#!/bin/sh
exec unshare --map-root-user --mount sh -ec '
    mount --bind "$0/usr/lib" "$0/usr/lib"
    mount --rbind "$0" "$0"
    mount -o remount,bind,noexec "$0"
    exec "$@"' {root} {server} "$@"
"""


def serve_installed(tmp_path, *make_arguments):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    root, service = tmp_path / "root", tmp_path / "service"
    (root / "usr/lib").mkdir(parents=True)
    install = ["make", "install", f"DESTDIR={root}", *make_arguments]
    subprocess.run(install, cwd=ROOT, env={"PATH": os.environ["PATH"], "SUDO_USER": "someone"}, check=True)
    service.write_text(SERVICE.format(root=shlex.quote(str(root)), server=shlex.quote(server_binary())))
    service.chmod(0o755)
    (module,) = root.rglob("libcguard.so")
    return Server("--loadmodule", module, module=False, binary=service), f"/{module.relative_to(root)}"


def test_the_manuals_steps_start_the_service(tmp_path):
    server, module = serve_installed(tmp_path)
    assert f"loadmodule {module}" in (ROOT / "docs/operations.md").read_text()
    with server:
        assert server.client().execute_command("CGUARD.GET", "k")[0] == b"miss"


def test_another_prefix_gives_the_error_that_the_manual_explains(tmp_path):
    server, _ = serve_installed(tmp_path, "PREFIX=/usr/local")
    message = "failed to map segment from shared object"
    assert message in (ROOT / "docs/operations.md").read_text()
    with pytest.raises(ServerError, match=message), server:
        pass
