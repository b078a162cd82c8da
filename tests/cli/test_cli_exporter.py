"""`cguard exporter`, and the alert rules for its metrics."""

import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.topology import restart

from harness import ROOT, wait_until

PROMTOOL = os.environ.get("PROMTOOL") or shutil.which("promtool")
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="`make test-servers` provides promtool")
ALERTS = ROOT / "monitoring/alerts.yml"
ODD_NAME = 'a"b\\c\nd'


@pytest.fixture
def export(launch):
    """`export(server, *args)` gives a function that scrapes."""

    def export(server, *args, **options):
        process = launch(
            server, "exporter", "--port", "0", *args, stdout=subprocess.PIPE, text=True, **options
        )
        url = re.search(r"http://127\.0\.0\.1:\d+/metrics", process.stdout.readline())[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return lambda: direct.open(url, timeout=30).read().decode()

    return export


def values(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [s.value for s in samples if s.name == f"cguard_{name}" and labels.items() <= s.labels.items()]


def test_metrics_are_the_servers_counts(start, export):
    r = start("--maxmemory", "100mb")
    scrape = export(r.server, "--filter", ODD_NAME, "--filter", "gone")
    r.store_filter(ODD_NAME, "x")
    r.fill("secret-key", "v", r.lease("secret-key"))
    r.pipeline(["CGUARD.GET secret-key"] * 3 + ["DEBUG SLEEP 0.02"])
    text = scrape()
    assert values(text, "reads_total") == [3, 0, 0, 0, 1, 0, 0, 0]
    assert values(text, "load_seconds_bucket", le="10.0") == values(text, "load_seconds_count") == [1]
    assert values(text, "memory_limit_bytes") == [100 << 20]
    assert values(text, "slow_commands") >= [1]
    assert [values(text, "filter_gating", filter=name) for name in (ODD_NAME, "gone")] == [[1], [0]]
    assert "secret" not in text
    verdicts = re.findall(r'verdict="(\w+)"', text)
    unexported = [
        n for n in r.stats() if f"cguard_{n}" not in text and n not in verdicts and "load_ms" not in n
    ]
    assert unexported == []
    assert set(re.findall(r"cguard_\w+", ALERTS.read_text())) <= set(
        re.findall(r"^cguard_\w+", text, re.MULTILINE)
    )


def test_every_figure_of_a_rule_is_exported(start, export):
    r = start("--cguard.protect", "user:* ; feed:* OBSERVE")
    r.pipeline(["GET user:1", "GET user:1", "SETEX user:1 60 v", "GET user:1"])
    text = export(r.server)()
    counts = [
        values(text, f"rule_{name}_total", prefix="user:*", mode="protect")
        for name in ("misses", "duplicate_loads", "fills", "hits")
    ]
    assert (counts, values(text, "rule_misses_total", mode="observe")) == ([[2], [1], [1], [1]], [0])
    figures = r("CGUARD.PROTECTED")[0].keys() - {"prefix", "mode", "jitter", "wait_ms"}
    assert [name for name in figures if f"cguard_rule_{name.replace('_ms', '_seconds')}" not in text] == []


def test_outage_is_a_metric_and_ends(start, export):
    r = start()
    scrape = export(r.server)
    assert values(scrape(), "up") == [1]
    r.server.kill()
    assert (values(scrape(), "up"), values(scrape(), "reads_total")) == ([0], [])
    restart(r)
    wait_until(lambda: values(scrape(), "up") == [1])


def test_why_a_filter_cannot_be_asked_is_said_once(r, export, tmp_path):
    r("SET f string")
    with (log := tmp_path / "log").open("w") as errors:
        scrape = export(r.server, "--filter", "f", stderr=errors)
    assert [values(scrape(), "filter_gating") for _ in range(2)] == [[0], [0]]
    assert log.read_text().count("the filter f: WRONGTYPE") == 1


def test_every_primary_is_exported(cluster, export):
    text = export(cluster)()
    assert [values(text, "up", server=f"127.0.0.1:{node.port}") for node in cluster.primaries] == [[1]] * 3


def test_the_manuals_user_may_watch_everything(cluster, export, cguard):
    (grant,) = re.findall(r"^ACL SETUSER monitor .*", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    cluster.call(cluster.owner("f"), "CGUARD.BF.RESERVE", "f", 0.01, 100)
    for server in cluster.servers:
        cluster.call(server, *grant.split())
        cluster.call(server, "CONFIG", "SET", "cguard.protect", "user:*")
    place = SimpleNamespace(url=cluster.url.replace("//", "//monitor:password@"))
    text = export(place, "--filter", "f")()
    assert [values(text, name) for name in ("up", "rule_hits_total", "filter_items")] == [
        [1] * 3,
        [0] * 3,
        [0],
    ]
    assert "user:* (protect)" in cguard(place, "top", "--interval", "0.01")[1]
    assert [cluster.call(server, "ACL", "LOG") for server in cluster.servers] == [[]] * 3


def test_port_in_use_is_named(r, cguard):
    status, _, errors = cguard(r.server, "exporter", "--port", r.server.port)
    assert (status, f"cannot listen on 127.0.0.1:{r.server.port}" in errors) == (1, True)


def promtool(*args, input=None):
    ended = subprocess.run([PROMTOOL, *args], input=input, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


@needs_promtool
def test_promtool_accepts_the_metrics_and_each_alert_fires_when_it_should(r, export):
    r.store_filter("f", "x")
    r("CONFIG SET cguard.protect user:*")
    promtool("check", "metrics", input=export(r.server, "--filter", "f")())
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))
