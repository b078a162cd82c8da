"""Fixtures. A crash or a caught panic fails the test during which it happened."""

import contextlib

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.client import Client  # noqa: E402

from harness import Server, wait_until  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


class SharedServer:
    """One server for many tests, replaced if a test leaves it broken."""

    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._server = None

    @contextlib.contextmanager
    def borrow(self):
        if self._server is None:
            self._server = self._stack.enter_context(Server())
        admin = Client(self._server)
        config = admin.config("*")
        yield self._server
        try:
            self._server.check()
            self._reset(admin, config)
        except BaseException:
            self.close()
            raise
        finally:
            admin.close()

    def close(self):
        self._server = None
        self._stack.close()

    @staticmethod
    def _reset(admin, config):
        for name, value in admin.config("*").items():
            if value != config[name]:
                admin("CONFIG SET", name, config[name])
        admin("CLIENT KILL TYPE normal")
        wait_until(lambda: admin.stats()["waiters"] == 0, what="the waiters to leave")
        admin("FLUSHALL SYNC")


@pytest.fixture(scope="session")
def shared_server():
    with contextlib.closing(SharedServer()) as shared:
        yield shared


@pytest.fixture
def protocol():
    """Tests marked `both_protocols` override this."""
    return 3


@pytest.fixture
def r(shared_server, protocol):
    """A client of an empty shared server. Keys and CONFIG SET are undone afterwards, but nothing else."""
    with shared_server.borrow() as server, contextlib.closing(Client(server, protocol)) as client:
        yield client


@pytest.fixture
def start(protocol):
    """`start(*config_args)` gives a client of a new server, which is its `.server`."""
    with contextlib.ExitStack() as stack:

        def start(*config_args, **options):
            server = stack.enter_context(Server(*config_args, **options))
            stack.callback(server.kill)  # A clean shutdown would wait for the server's next tick.
            return stack.enter_context(contextlib.closing(Client(server, protocol)))

        yield start
