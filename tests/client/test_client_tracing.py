"""Spans and metrics."""

import subprocess
import sys

import pytest
from adapter import Origin, never
from cguard import Busy
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@pytest.fixture(scope="session")
def exporters():
    spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([reader]))
    return spans, reader


def test_reads_and_loads_are_labelled_by_function_and_verdict_and_never_by_key(r, app, exporters):
    exporter, reader = exporters
    exporter.clear()
    guard, template = app.guard(r.server, trace=True), f"{app.name}:{{email}}"
    user = guard.cached(template, wait=0)(lambda email: {"secret": 1}[email])
    assert user("secret") == user("secret") == guard.get(user.key("secret"), never, trace=False)
    with pytest.raises(KeyError):
        user("secret-2")
    r.lease(user.key("secret-3"))
    with pytest.raises(Busy):
        user("secret-3")
    guard.get_many([user.key("secret"), "secret-4"], Origin({}))

    spans = exporter.get_finished_spans()
    names = ["cguard.function", "cguard.verdict", "error.type", "cguard.keys"]
    assert [(span.name, *map(span.attributes.get, names)) for span in spans] == [
        ("cguard.load", template, None, None, 1),
        ("cguard.read", template, "miss", None, 1),
        ("cguard.read", template, "hit", None, 1),
        ("cguard.load", template, None, "KeyError", 1),
        ("cguard.read", template, "miss", "KeyError", 1),
        ("cguard.read", template, "busy", "Busy", 1),
        ("cguard.load", "get_many", None, None, 1),
        ("cguard.read", "get_many", "mixed", None, 2),
    ]
    assert spans[0].parent.span_id == spans[1].context.span_id

    data = reader.get_metrics_data()
    points = {
        metric.name: [p for p in metric.data.data_points if p.attributes["cguard.function"] == template]
        for metric in data.resource_metrics[0].scope_metrics[0].metrics
    }
    counts = {point.attributes["cguard.verdict"]: point.value for point in points["cguard.reads"]}
    assert counts == {"miss": 2, "hit": 1, "busy": 1}
    assert [sum(p.count for p in points[f"cguard.{name}.duration"]) for name in ("read", "load")] == [4, 2]
    assert "secret" not in data.to_json() + "".join(span.to_json() for span in spans)


def test_opentelemetry_is_needed_only_when_it_is_asked_for():
    script = """
import sys
sys.modules["opentelemetry"] = None
import cguard
print(cguard.Guard.passthrough().get("k", lambda: 1))
cguard.Guard.passthrough(trace=True)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, "cguard-redis[tracing]" in run.stderr) == ("1\n", True)
