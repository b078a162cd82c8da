"""Every benchmark, in the order in which they run."""

from bench.catalog import (
    accuracy,
    bystanders,
    filters,
    memory,
    overload,
    permits,
    protect,
    reads,
    scaling,
    scenarios,
    stalls,
    tags,
    waiters,
    writes,
)
from bench.client.calls import CALLS
from bench.client.node import NODE_HITS
from bench.client.stampede import STAMPEDES
from bench.result import Benchmark

CATALOG: list[Benchmark] = [
    *reads.HITS,
    *protect.UNDER_RULES,
    memory.ENTRY_MEMORY,
    *filters.FILTER_CALLS,
    memory.FILTER_MEMORY,
    accuracy.FALSE_POSITIVES,
    *overload.RATELIMITS,
    memory.LIMITER_MEMORY,
    reads.MGET,
    reads.FILTERED_READ,
    writes.MISS_THEN_FILL,
    *writes.SETJ,
    writes.LOCK_THEN_UNLOCK,
    writes.ACQUIRE_THEN_UNLOCK,
    *tags.TAGGED,
    tags.INVALIDATION,
    tags.TAG_MEMORY,
    *reads.OTHER_VERDICTS,
    *writes.OTHER_WRITES,
    *filters.OTHER_FILTER_CALLS,
    *overload.WATCHING,
    waiters.WAKE_UP,
    bystanders.BYSTANDERS,
    stalls.STALLS,
    memory.LEASE_TRAFFIC,
    *scaling.SCALING,
    waiters.WAKE_UP_SCALING,
    *CALLS,
    *NODE_HITS,
    *STAMPEDES,
    permits.COLD_CACHE,
    *scenarios.BESIDE_PLAIN,
]
