"""OpenTelemetry spans and metrics. This is imported only for `trace=True`.

Nothing here may carry a key. Keys hold users' data, and would make a series of each. An exception's text
often quotes one, so only its type is recorded.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping

from opentelemetry import metrics, trace

_SECONDS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_tracer, _meter = trace.get_tracer("cguard"), metrics.get_meter("cguard")
_reads = _meter.create_counter("cguard.reads", "{key}", "Keys that were read, by verdict")
_durations = {
    name: _meter.create_histogram(
        f"cguard.{name}.duration", "s", text, explicit_bucket_boundaries_advisory=_SECONDS
    )
    for name, text in {"read": "Reads, with their waits and loads", "load": "Calls of a loader"}.items()
}


class Tracer:
    def __init__(self, function: str) -> None:
        self._function = {"cguard.function": function}

    @contextlib.contextmanager
    def read(self, keys: int, verdicts: Mapping[bytes, int]) -> Iterator[None]:
        """`verdicts` is filled in while the read runs."""
        with self._span("read", keys) as labels:
            try:
                yield
            finally:
                seen = {verdict.decode(): count for verdict, count in verdicts.items() if count}
                for verdict, count in seen.items():
                    _reads.add(count, self._function | {"cguard.verdict": verdict})
                    labels["cguard.verdict"] = verdict if len(seen) == 1 else "mixed"

    def load(self, keys: int) -> contextlib.AbstractContextManager[object]:
        return self._span("load", keys)

    @contextlib.contextmanager
    def _span(self, name: str, keys: int) -> Iterator[dict[str, str]]:
        labels, started = dict(self._function), time.monotonic()
        with _tracer.start_as_current_span(
            f"cguard.{name}", record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield labels
            except Exception as error:
                labels["error.type"] = type(error).__qualname__
                span.set_status(trace.StatusCode.ERROR)
                raise
            finally:
                span.set_attributes({**labels, "cguard.keys": keys})
                _durations[name].record(time.monotonic() - started, labels)
