"""Real servers on loopback, for the tests, the benchmark and the demo."""

from harness.cluster import Cluster
from harness.sentinel import Sentinels
from harness.server import ROOT, Server, ServerError, module_path, server_binary
from harness.wait import wait_until

__all__ = [
    "ROOT",
    "Cluster",
    "Sentinels",
    "Server",
    "ServerError",
    "module_path",
    "server_binary",
    "wait_until",
]
