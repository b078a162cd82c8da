"""Real servers on loopback, for the tests, the benchmark and the demo."""

from harness.server import ROOT, Server, ServerError, module_path, server_binary
from harness.wait import wait_until

__all__ = ["ROOT", "Server", "ServerError", "module_path", "server_binary", "wait_until"]
