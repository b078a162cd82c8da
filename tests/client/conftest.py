"""Fixtures for the client. A test that uses `app` runs for threads, and again for asyncio."""

import contextlib

import pytest
from adapter import FLAVOURS
from fleet import Fleet


@pytest.fixture(params=FLAVOURS)
def app(request):
    with contextlib.closing(FLAVOURS[request.param]()) as app:
        yield app


@pytest.fixture
def guard(r, app):
    """On the server of `r`, with a default ttl."""
    with app.guard(r.server) as guard:
        yield guard


@pytest.fixture
def fleet(r, app):
    """`fleet(job, *args)` starts 4 processes of 25 callers, on the server of `r`."""
    with contextlib.ExitStack() as stack:

        def start(job, *args, processes=4, callers=25):
            fleet = Fleet(app, r.server.url, job, args, processes, callers)
            stack.callback(fleet.kill)
            return fleet.start()

        yield start
