"""The servers' counters and health, as Prometheus metrics. No key's name is among them."""

import sys
from collections.abc import Iterator, Sequence

import redis
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from cguard import CguardError, Guard
from cguard.cli.survey import VERDICTS, Survey, survey
from cguard.cli.text import safe

COUNTERS = {
    "leases_granted": "Loads sent to the origin.",
    "leases_ahead": "Leases given to refresh a value before it expired.",
    "leases_inherited": "Leases given to a waiter.",
    "fills": "Loads that were stored.",
    "fills_refused": "Loads that were too late to store.",
    "loads_failed": "Loads that failed.",
    "invalidations": "Calls of CGUARD.INVALIDATE.",
    "discards": "Values that CGUARD.DISCARD removed.",
    "crowded_out": "Absences and placeholders that were not kept, as their share of memory was full.",
    "tag_invalidations": "Tags invalidated.",
    "tags_forgotten": "Invalidations of tags that were forgotten early, for lack of memory.",
    "entries_swept": "Dead tagged entries that were removed in the background.",
    "permits_granted": "Permits granted.",
    "permits_refused": "Permits refused.",
    "locks_granted": "Locks granted.",
    "locks_refused": "Locks refused.",
    "ratelimit_allowed": "Requests that a rate limiter admitted.",
    "ratelimit_refused": "Requests that a rate limiter refused.",
    "gate_bypasses": "Items let through by a filter that was not gating.",
    "waits": "Calls that waited in the server.",
    "panics": "Bugs in the module that were caught.",
}
GAUGES = {
    "waiters": "Clients waiting now.",
    "waited_keys": "Keys that clients wait for.",
    "filters": "Filters in memory.",
    "tags": "Tags in memory.",
    "tag_bytes": "About how much memory tags take.",
    "tag_recent_bytes": "The memory that remembers recent invalidations of tags.",
    "tag_sweep": "1 while the server has dead entries to look for.",
    "valueless_entries": "Absences and placeholders in memory.",
}
RULE_COUNTERS = {
    "hits": "Plain reads that found a value.",
    "misses": "Plain reads that found none.",
    "duplicate_loads": "Misses of a key that was already being loaded.",
    "early_refreshes": "Reads answered nil shortly before their key expired.",
    "fills": "Writes that ended an open load.",
    "late_fills": "Fills that were cut short, because their key was deleted during the load.",
    "waits": "Reads that waited for another caller's load.",
    "wait_timeouts": "Waits that ran out.",
    "untracked_loads": "Loads that the server had no room to follow.",
}
RULE_DURATIONS = {
    "load": "The typical time from a miss to its fill; 0 until it is known.",
    "wait_paused": "The time until the rule tries waiting again; 0 unless it has stopped.",
}
MEMORY = {
    "used_memory": ("memory_used_bytes", "Memory that the server uses."),
    "maxmemory": ("memory_limit_bytes", "The server's maxmemory; 0 if it has none."),
}
STATUSES = ("ok", "warn", "critical")
BUCKET = "load_ms_le_"


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cguard_{name}", meaning, labels=labels)


class Metrics(Collector):
    def __init__(self, guard: Guard, filters: Sequence[str]) -> None:
        self._guard, self._filters = guard, list(dict.fromkeys(filters))
        self._reported: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        try:
            surveys = survey(self._guard)
        except (CguardError, redis.RedisError) as error:
            surveys = [Survey("unknown", error=str(error))]
        errors = {one.error for one in surveys if one.error}
        filters = self._filter_metrics(errors)
        for new in errors - self._reported:
            print(f"cguard: {safe(new)}", file=sys.stderr, flush=True)
        self._reported = errors
        up = _gauge("up", "Whether the server answered, and has the module.", "server")
        for one in surveys:
            up.add_metric([one.server], not one.error)
        answered = [one for one in surveys if not one.error]
        yield from (
            up,
            *_counts(answered),
            _load_times(answered),
            *_rules(answered),
            *_health(answered),
            *filters,
        )

    def _filter_metrics(self, troubles: set[str]) -> list[Metric]:
        """A filter that cannot be asked counts as not gating, and the reason is added to `troubles`."""
        gating = _gauge("filter_gating", "Whether the filter turns made-up ids away.", "filter")
        items = _gauge("filter_items", "Items in the filter.", "filter")
        errors = _gauge("filter_error_ratio", "The filter's estimated false-positive rate.", "filter")
        for name in self._filters:
            try:
                info = self._guard.filter(name).info()
            except (CguardError, redis.RedisError) as error:
                troubles.add(f"cannot ask about the filter {name}: {error}")
                info = None
            gating.add_metric([name], bool(info and info.gating))
            if info:
                items.add_metric([name], info.items)
                errors.add_metric([name], info.estimated_error_rate)
        return [gating, items, errors]


def _counts(surveys: list[Survey]) -> Iterator[Metric]:
    reads = CounterMetricFamily("cguard_reads", "Reads, by verdict.", labels=["server", "verdict"])
    for one in surveys:
        for verdict in VERDICTS:
            reads.add_metric([one.server, verdict], one.counts[verdict])
    yield reads
    for family, meanings in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
        for name, meaning in meanings.items():
            metric = family(f"cguard_{name}", meaning, labels=["server"])
            for one in surveys:
                if name in one.counts:  # An older module has fewer.
                    metric.add_metric([one.server], one.counts[name])
            yield metric
    for field, (name, meaning) in MEMORY.items():
        memory = _gauge(name, meaning, "server")
        for one in surveys:
            memory.add_metric([one.server], one.memory[field])
        yield memory


def _rules(surveys: list[Survey]) -> Iterator[Metric]:
    labels = ("server", "prefix", "mode")
    rules = [((one.server, rule.prefix, rule.mode), rule.counts) for one in surveys for rule in one.rules]
    for name, meaning in RULE_COUNTERS.items():
        counter = CounterMetricFamily(f"cguard_rule_{name}", meaning, labels=labels)
        for values, counts in rules:
            counter.add_metric(values, counts[name])
        yield counter
    for name, meaning in RULE_DURATIONS.items():
        gauge = _gauge(f"rule_{name}_seconds", meaning, *labels)
        for values, counts in rules:
            gauge.add_metric(values, counts[f"{name}_ms"] / 1000)
        yield gauge


def _load_times(surveys: list[Survey]) -> Metric:
    metric = HistogramMetricFamily("cguard_load_seconds", "Time from lease to fill.", labels=["server"])
    for one in surveys:
        bounds = sorted(int(name.removeprefix(BUCKET)) for name in one.counts if name.startswith(BUCKET))
        buckets = [(str(ms / 1000), one.counts[f"{BUCKET}{ms}"]) for ms in bounds]
        buckets.append(("+Inf", one.counts["load_ms_count"]))
        metric.add_metric([one.server], buckets, one.counts["load_ms_sum"] / 1000)
    return metric


def _health(surveys: list[Survey]) -> list[Metric]:
    status = _gauge("health_status", "A check of CGUARD.HEALTH: 0 ok, 1 warn, 2 critical.", "server", "check")
    slow = _gauge("slow_commands", "Commands over 10 ms in the last minute.", "server")
    for one in surveys:
        for check in one.checks:
            status.add_metric([one.server, check["name"]], STATUSES.index(check["status"]))
            if check["name"] == "slow_commands" and check["value"] is not None:
                slow.add_metric([one.server], check["value"])
    return [status, slow]
