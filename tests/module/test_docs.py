"""The manual says what the server does."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.samples import CALLS

from harness import ROOT, server_binary

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE_CONFIG = ROOT / "redis.conf.example"
TOKEN = re.compile(r"\b\d{16}\b")
INTEGER_REPLY = re.compile(r"(.*\(integer\) )(\d+)")
LEAST_DURATION = 1000


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [body for kind, body in fenced if kind == language]


def transcript(page):
    """Each command after a `> ` prompt, with the lines shown under it."""
    steps = []
    for block in blocks(page, "console"):
        for step in re.split(r"^> ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.strip().splitlines()
            steps.append((command, shown))
    return steps


def run_cli(port, command):
    """Through the redis-cli that came with the server, if one did."""
    cli = shutil.which("redis-cli", path=Path(server_binary()).parent) or "redis-cli"
    arguments = [cli, "-h", "127.0.0.1", "-p", str(port), "--no-raw"]
    done = subprocess.run(arguments, input=command, capture_output=True, text=True, check=True, timeout=60)
    return done.stdout.splitlines()


def as_the_page_would_show(line, shown, tokens):
    """Forgive a printed line its own token, and a duration that differs by jitter or by time passing."""
    printed, expected = INTEGER_REPLY.fullmatch(line), INTEGER_REPLY.fullmatch(shown)
    if not printed or not expected or printed[1] != expected[1]:
        return TOKEN.sub(lambda real: {v: k for k, v in tokens.items()}.get(real[0], real[0]), line)
    if TOKEN.fullmatch(expected[2]):
        alike = TOKEN.fullmatch(printed[2]) and tokens.setdefault(expected[2], printed[2]) == printed[2]
    else:
        real, example = int(printed[2]), int(expected[2])
        alike = example >= LEAST_DURATION and max(0, example * 0.8 - 3000) < real < example * 1.25
    return shown if alike else line


@pytest.mark.parametrize("page", [page for page in PAGES if transcript(page)], ids=lambda page: page.name)
def test_transcripts_replay(start, page):
    port, tokens = start().server.port, {}
    for command, shown in transcript(page):
        printed = run_cli(port, TOKEN.sub(lambda example: tokens.get(example[0], example[0]), command))
        assert len(printed) == len(shown), (command, printed)
        forgiven = [as_the_page_would_show(*lines, tokens) for lines in zip(printed, shown, strict=True)]
        assert forgiven == shown, command


def test_readme_has_a_transcript():
    assert transcript(ROOT / "README.md")


def syntax(argument):
    """An argument of COMMAND DOCS, as the manual writes it."""
    flags = argument.get("flags", [])
    parts = [syntax(part) for part in argument.get("arguments", [])]
    choice = f" | {argument['token']} " if "token" in argument else " | "
    body = {"oneof": choice.join(parts), "block": " ".join(parts), "pure-token": ""}.get(
        argument["type"], argument.get("display_text", argument["name"])
    )
    text = f"{argument.get('token', '')} {body}".strip()
    if "multiple" in flags:
        text += f" [{body} ...]"
    return f"[{text}]" if "optional" in flags else text


@pytest.mark.parametrize("name", CALLS)
def test_syntax_line_matches_command_docs(r, name):
    (docs,) = r("COMMAND DOCS", name).values()
    lines = [line for page in PAGES for block in blocks(page, "") for line in block.splitlines()]
    documented = {line for line in lines if line.split()[:1] == [name]}
    assert documented == {" ".join([name, *map(syntax, docs["arguments"])])}


def test_example_config_starts_and_shows_every_setting_at_its_default(r, start):
    example = start(EXAMPLE_CONFIG, module=False)
    shown = re.findall(r"^(cguard\.\S+) ", EXAMPLE_CONFIG.read_text(), re.MULTILINE)
    assert sorted(shown) == sorted(r.config("cguard.*"))
    assert example.config("cguard.*") == r.config("cguard.*")


def test_example_config_listens_on_loopback_only():
    assert {"bind 127.0.0.1", "port 6380"} <= set(EXAMPLE_CONFIG.read_text().splitlines())


def test_monitoring_page_names_every_info_field(r):
    page = (ROOT / "docs/monitoring.md").read_text()
    bounds = re.findall(r"\d+", re.search(r"with bounds (.*?) ms", page)[1])
    table = page.split("## INFO cguard")[1].split("## CGUARD.HEALTH")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    named = {*re.findall(r"`(\w+)`", first_cells), *(f"load_ms_le_{bound}" for bound in bounds)}
    assert named == r.stats().keys()
