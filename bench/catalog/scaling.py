"""Cost at a size and at ten times that size, beside the native command's."""

from bench.catalog import overload, reads, steps, writes
from bench.contest import Comparison, Contender, Scaling, Stock, by_keys
from bench.step import Step
from bench.workload import Workload, in_rotation, other_keys


def _after_admissions(workload: Workload, admissions: int) -> tuple[Comparison, Workload]:
    contenders = [
        Contender(name, [step], [Stock(step, lambda _: admissions)])
        for name, step in [
            ("cguard", Step("CGUARD.RATELIMIT limiter 1000000000 3600", overload.ADMITTED)),
            ("INCR", Step("INCR limiter", ":<n>")),
        ]
    ]
    return Comparison("", "", contenders, in_rotation(1), ids_per_turn=10_000), workload


def _after_leases(workload: Workload, leases: int) -> tuple[Comparison, Workload]:
    contenders = [
        Contender(name, cycle, before=[steps.DELETE, *cycle * leases])
        for name, cycle in [
            ("cguard", [steps.MISS, writes.UNLOCK]),
            ("SET NX PX, DEL", [steps.SET_NX, steps.DELETE]),
        ]
    ]
    return Comparison("", "", contenders, other_keys, ids_per_turn=3000), workload


SCALING = [
    Scaling("scale-keys-hit", "A hit, by number of keys", by_keys(reads.GUARDED_HIT), 1000, 500_000),
    Scaling(
        "scale-keys-fill", "A miss and fill, by number of keys", by_keys(writes.MISS_THEN_FILL), 1000, 500_000
    ),
    Scaling("scale-admissions", "RATELIMIT, by earlier admissions", _after_admissions, 100_000, 1_000_000),
    Scaling("scale-leases", "A lease and its release, by earlier leases of the key", _after_leases, 1, 10),
]
