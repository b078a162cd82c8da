"""One server process, with its own port and directory."""

from __future__ import annotations

import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness.wait import wait_until

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes the port during a restart.
PORTS = range(12000, 22000)
PORT_ATTEMPTS = 20
DEFAULT_ARGS = (
    *("--bind", HOST),
    *("--save", ""),
    *("--enable-debug-command", "local"),
    *("--repl-diskless-sync-delay", "0"),
    *("--shutdown-timeout", "0"),
)
READY = re.compile(r"Ready to accept connections|Sentinel ID is")
CRASH_REPORT = re.compile(r"BUG REPORT START|panicked at|AddressSanitizer|VALGRIND-ERROR")


class ServerError(AssertionError):
    """The server did not start, crashed, or caught a panic in the module."""


def server_binary() -> str:
    """The server that REDIS_SERVER names, or else the one on PATH."""
    name = os.environ.get("REDIS_SERVER") or "redis-server"
    if not (path := shutil.which(name)):
        raise ServerError(f"{name} not found: install it, or set REDIS_SERVER")
    return os.path.abspath(path)


def module_path() -> Path:
    """The module that CGUARD_MODULE names, or else the release build."""
    path = Path(os.environ.get("CGUARD_MODULE") or ROOT / "target/release/libcguard.so")
    if not path.exists():
        raise ServerError(f"{path} not found: run `make build`")
    return path.resolve()


class Server:
    """A context manager: `with Server("--appendonly", "yes") as server: ...`.

    `config_args` are the server's own command-line arguments, and override the defaults; the first may be
    a configuration file. Leaving the block raises ServerError if the server crashed or the module panicked.
    """

    port: int
    dir: Path

    def __init__(
        self,
        *config_args: object,
        module: bool = True,
        binary: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.binary = os.fspath(binary) if binary else server_binary()
        self._env = {**os.environ, **(env or {})}
        args = [str(arg) for arg in config_args]
        self._config_file = [args.pop(0)] if args and not args[0].startswith("--") else []
        self._args = (["--loadmodule", str(module_path())] if module else []) + args
        self._process: subprocess.Popen[bytes] | None = None
        self._clients: list[redis.Redis] = []

    def __enter__(self) -> Server:
        self.dir = Path(tempfile.mkdtemp(prefix="cguard-"))
        if self._config_file:  # The example names the module relative to the server's directory.
            (self.dir / "target").symlink_to(ROOT / "target")
        try:
            self._start_on_a_free_port()
        except BaseException:
            self.kill()
            shutil.rmtree(self.dir)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            for client in self._clients:
                client.close()
            shutil.rmtree(self.dir, ignore_errors=True)

    @property
    def pid(self) -> int:
        if self._process is None:
            raise ServerError("the server is not running")
        return self._process.pid

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def client(self, **options: Any) -> redis.Redis:
        """A redis-py client, closed with the server. It never resends: that would repeat a grant."""
        client = self._connect(**options)
        self._clients.append(client)
        return client

    def log(self) -> str:
        """Everything the server has printed, over all restarts."""
        return (self.dir / "server.log").read_text(errors="replace")

    def check(self) -> None:
        """Raise ServerError if the server has crashed or the module has panicked."""
        log = self.log()
        if crash := CRASH_REPORT.search(log):
            raise ServerError(f"the server crashed:\n{log[max(0, crash.start() - 1000) :][:6000]}")
        if self._process is None:
            return
        if self._process.poll():
            raise ServerError(f"the server exited with {self._process.returncode}:\n{log[-3000:]}")
        if panics := self._panics():
            raise ServerError(f"the module caught {panics} panics:\n{log[-3000:]}")

    def stop(self) -> None:
        """Shut down cleanly. The AOF is flushed; a snapshot is taken only if `--save` asks for one."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """End the process as `kill -9` does."""
        self._end(signal.SIGKILL)

    def drop_module(self) -> None:
        """Leave the module out from the next restart on."""
        self._args = self._args[2:]

    def restart(self, *config_args: object) -> None:
        """Start again on the same port and files, after stopping if need be, with more arguments."""
        self.stop()
        self._args += [str(arg) for arg in config_args]
        if not self._start():
            raise ServerError(f"port {self.port} was taken during the restart")
        for client in self._clients:
            client.connection_pool.disconnect()

    def _connect(self, **options: Any) -> redis.Redis:
        defaults: dict[str, Any] = {"socket_timeout": 90, "retry": Retry(NoBackoff(), 0)}
        return redis.Redis(HOST, self.port, **(defaults | options))

    def _panics(self) -> int:
        try:
            with self._connect(socket_timeout=5) as client:
                return int(cast("dict[str, int]", client.info("cguard")).get("cguard_panics", 0))
        except redis.RedisError:
            return 0  # Shut down, frozen or behind a password: only the log can tell.

    def _start_on_a_free_port(self) -> None:
        # The server's own bind is the test of a port, so nobody can take it in between.
        for port in random.SystemRandom().sample(PORTS, PORT_ATTEMPTS):
            self.port = port
            if self._start():
                return
        raise ServerError(f"no free port in {PORT_ATTEMPTS} attempts")

    def _start(self) -> bool:
        """Return False if the port is taken."""
        command = [self.binary, *self._config_file, *DEFAULT_ARGS, *self._args]
        command += ["--port", str(self.port), "--dir", str(self.dir)]
        with (self.dir / "server.log").open("ab") as log:
            earlier = len(self.log())
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )
        self._process = process
        wait_until(
            lambda: process.poll() is not None or READY.search(self.log()[earlier:]),
            timeout=60,
            what="the server to start",
        )
        if process.poll() is None:
            return True
        self._process = None
        if "Address already in use" in self.log()[earlier:]:
            return False
        raise ServerError(f"the server did not start:\n{self.log()[earlier:]}")

    def _end(self, how: signal.Signals) -> None:
        if (process := self._process) is None:
            return
        try:
            self.check()
        finally:
            self._process = None
            process.send_signal(how)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:  # It refuses to exit while it cannot save.
                process.kill()
                process.wait()
        self.check()
