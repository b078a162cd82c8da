"""The same traffic through plain cache-aside and through default cguard, for the tests and the benchmark.

catalog    the scenarios, and the seeded requests of each
origin     versioned rows, which judge every answer
troubles   a real Redis, and what happens to it
caches     the two contenders
runtimes   threads and asyncio, so that the rest is written once
play       runs one scenario through one cache
"""

from scenarios.caches import Cguard, Plain
from scenarios.catalog import SCENARIOS, Scenario
from scenarios.origin import OriginError
from scenarios.play import Outcome, play
from scenarios.runtimes import RUNTIMES

__all__ = ["RUNTIMES", "SCENARIOS", "Cguard", "OriginError", "Outcome", "Plain", "Scenario", "play"]
