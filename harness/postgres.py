"""One PostgreSQL server on loopback, with its own port and directory."""

from __future__ import annotations

import contextlib
import os
import pwd
import random
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg

from harness.server import HOST, PORT_ATTEMPTS, PORTS, ServerError
from harness.wait import wait_until

USER = "shop"


def _programs() -> Path:
    """Debian keeps them off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if initdb := shutil.which("initdb") or (debian and debian[-1]):
        return Path(initdb).resolve().parent
    raise ServerError("PostgreSQL not found: run `scripts/install-missing postgres`")


class Postgres:
    """A context manager. `environment` has libpq's variables for it, and `log()` has every statement."""

    def __enter__(self) -> Postgres:
        with contextlib.ExitStack() as self._stack:
            self._dir = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="cguard-")))
            self._as: dict[str, Any] = {"cwd": self._dir, "stdin": subprocess.DEVNULL}
            if os.geteuid() == 0:  # It refuses to run as root.
                nobody = pwd.getpwnam("nobody")
                os.chown(self._dir, nobody.pw_uid, nobody.pw_gid)
                self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            options = [
                "--username",
                USER,
                "--auth",
                "trust",
                "--no-sync",
                "--no-locale",
                "--encoding",
                "UTF8",
            ]
            subprocess.run(
                [_programs() / "initdb", *options, "data"], check=True, stdout=subprocess.DEVNULL, **self._as
            )
            if not any(self._start(port) for port in random.SystemRandom().sample(PORTS, PORT_ATTEMPTS)):
                raise ServerError(f"PostgreSQL did not start:\n{self.log()}")
            stack = self._stack.pop_all()
        self._stack = stack
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def environment(self) -> dict[str, str]:
        return {"PGHOST": HOST, "PGPORT": str(self.port), "PGUSER": USER, "PGDATABASE": "postgres"}

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(host=HOST, port=self.port, user=USER, dbname="postgres", autocommit=True)

    def log(self) -> str:
        return (self._dir / "postgres.log").read_text()

    def _start(self, port: int) -> bool:
        self.port = port
        settings = {
            "listen_addresses": HOST,
            "port": port,
            "unix_socket_directories": "",
            "fsync": "off",
            "log_statement": "all",
        }
        command = [str(_programs() / "postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with (self._dir / "postgres.log").open("w") as log:
            process = self._stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, **self._as))
        self._stack.callback(process.send_signal, signal.SIGQUIT)
        wait_until(
            lambda: process.poll() is not None or "ready to accept connections" in self.log(),
            timeout=60,
            what="PostgreSQL to start",
        )
        return process.poll() is None
