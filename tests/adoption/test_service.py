"""Under systemd: the module in Debian's redis-server.service, and the keeper's own unit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, Server, ServerError, server_binary, wait_until

UNIT = (ROOT / "packaging/cguard-keeper@.service").read_text()
CGUARD = Path(sys.executable).with_name("cguard")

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


def test_keepers_unit_runs_with_the_settings_that_it_shows(r, tmp_path):
    (psql := tmp_path / "psql").write_text(
        '#!/bin/sh\n[ "$PGPASSWORD $7" = "secret SELECT id FROM users" ] && echo 7'
    )
    psql.chmod(0o755)
    settings = dict(re.findall(r"^# +([A-Z_]+)=(.*)", UNIT, re.MULTILINE))
    settings |= {"FILTER": "users", "CGUARD_URL": r.server.url, "PATH": f"{tmp_path}:{CGUARD.parent}"}
    command = []
    for word in re.search(r"^ExecStart=(.*)", UNIT, re.MULTILINE)[1].split():
        # To systemd, ${NAME} is one argument, and $NAME is split.
        value = settings[word.strip("${}")] if word.startswith("$") else word
        command += [value] if word.startswith("${") else value.split()
    with subprocess.Popen(command, env=os.environ | settings) as keeper:
        try:
            wait_until(lambda: r("CGUARD.BF.CHECK users 7 8") == [1, 0])
        finally:
            keeper.terminate()
    assert keeper.returncode == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="this system has no systemd")
def test_systemd_accepts_the_keepers_unit(tmp_path):
    (unit := tmp_path / "cguard-keeper@users.service").write_text(
        UNIT.replace("Start=cguard", f"Start={CGUARD}")
    )
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, "cguard" in verified.stderr) == (0, False), verified.stderr
