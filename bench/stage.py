"""The server on which a benchmark runs, with the peer modules that the environment names."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bench import lua
from bench.workload import Workload
from harness import ROOT, Server, server_binary, wait_until
from harness.server import HOST


@dataclass(frozen=True)
class Peer:
    name: str
    variable: str

    @property
    def path(self) -> str | None:
        named = os.environ.get(self.variable)
        return os.path.abspath(named) if named else None

    def absence(self) -> str:
        return f"{self.name} is left out: set {self.variable} to its .so"


REDISBLOOM = Peer("RedisBloom", "REDISBLOOM_SO")
REDIS_CELL = Peer("redis-cell", "REDIS_CELL_SO")
PEERS = (REDISBLOOM, REDIS_CELL)

# A rewrite or a resync in the middle would be billed to whoever had the turn.
DURABLE_ARGS = (
    *("--appendonly", "yes"),
    *("--auto-aof-rewrite-percentage", "0"),
    *("--client-output-buffer-limit", "replica 0 0 0"),
)


class Stage:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._client = server.client()

    def call(self, *words: object) -> Any:
        return self._client.execute_command(*words)  # type: ignore[no-untyped-call]

    def info(self, section: str, name: str) -> int:
        return int(self.call("INFO", section)[name])

    def let_replicas_catch_up(self) -> None:
        if self.info("replication", "connected_slaves"):
            self.call("PUBLISH", "bench", "")  # WAIT covers only what precedes this client's last write.
            self.call("WAIT", 1, 60_000)


@cache
def _floor_module() -> str:
    library = ROOT / "target" / "floor.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, ROOT / "bench" / "floor.c"], check=True)
    return str(library)


@contextmanager
def open_stage(workload: Workload) -> Iterator[Stage]:
    common = ["--databases", "64", "--loadmodule", _floor_module()]
    common += [word for peer in PEERS if peer.path for word in ("--loadmodule", peer.path)]
    with ExitStack() as stack:
        stage = Stage(stack.enter_context(Server(*common, *(DURABLE_ARGS if workload.durable else ()))))
        if workload.durable:
            replica = Stage(stack.enter_context(Server(*common, "--replicaof", HOST, stage.server.port)))
            wait_until(lambda: replica.call("INFO", "replication")["master_link_status"] == "up")
        for source in lua.SOURCES:
            stage.call("SCRIPT", "LOAD", source)
        yield stage


@cache
def server_version() -> tuple[str, str]:
    """The server's name and version, such as ("Redis", "7.0.15")."""
    banner = subprocess.run([server_binary(), "--version"], capture_output=True, text=True, check=True).stdout
    match = re.match(r"(\w+).*? v=(\S+)", banner)
    assert match, banner
    return match[1], match[2]


def server_is_8_or_later() -> bool:
    return int(server_version()[1].split(".")[0]) >= 8


def environment() -> dict[str, str]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "server": " ".join(server_version()),
        "machine": f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores",
        "peers": ", ".join(peer.name for peer in PEERS if peer.path) or "none",
    }
