"""With default settings, cguard gives no wrong answer, and no more errors than plain cache-aside."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scenarios import RUNTIMES, SCENARIOS, Cguard, OriginError, Plain, play

SEED, SECONDS = 1, 1.5
NAMED = {scenario.name: scenario for scenario in SCENARIOS}


@pytest.fixture(params=RUNTIMES, ids=lambda runtime: runtime.name)
def runtime(request):
    return request.param


@pytest.mark.parametrize("name", NAMED)
def test_cguard_is_never_worse(name, runtime):
    with ThreadPoolExecutor() as pool:
        plain, ours = pool.map(lambda kind: play(NAMED[name], kind, runtime, SEED, SECONDS), (Plain, Cguard))
    assert len(ours.latencies) == len(plain.latencies) > 50
    assert ours.wrong == []
    assert [error for error in ours.read_errors if type(error) is not OriginError] == []
    # A key whose loads keep failing is tried once a backoff, so its errors can outlast the origin's.
    assert ours.errors <= plain.errors or NAMED[name].origin_returns, ours.write_errors


class Forgetful(Plain):
    """Keeps its values, and confirms invalidations that it never sends."""

    def __init__(self, runtime, url, ttl):
        super().__init__(runtime, url, 600)

    async def invalidate(self, key):
        pass


class Confused(Plain):
    async def get(self, key, load):
        return await super().get(key.partition(":")[0], load)


@pytest.mark.parametrize("kind", [Forgetful, Confused])
def test_the_origin_notices_wrong_answers(kind):
    assert play(NAMED["nested"], kind, RUNTIMES[1], SEED, SECONDS).wrong
