import pytest
from support.clock import Clock
from support.protect import teach_load_time


@pytest.fixture
def clock(tmp_path, monkeypatch):
    """The wall clock of every server that the test starts from here on."""
    clock = Clock(tmp_path)
    for name, value in clock.env.items():
        monkeypatch.setenv(name, value)
    return clock


@pytest.fixture
def slow(clock, start):
    """A server that protects every key, and has learned that loads are slow."""
    r = start("--cguard.protect", "*")
    teach_load_time(r, clock)
    return r
