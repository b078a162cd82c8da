"""mypy and pyright flag exactly the calls that are marked wrong."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cguard
import pytest

PROGRAM = """
from datetime import timedelta

import cguard
import cguard.asyncio

guard = cguard.Guard.passthrough(ttl=timedelta(minutes=1))
awaited = cguard.asyncio.Guard.from_url("redis://", cguard.Settings(timeout=timedelta(seconds=1)))


class Session: ...


@guard.cached("user:{uid}", ttl=lambda name: len(name), tags=["users", lambda name: name])
def user(uid: int) -> str: return ""


@guard.cached("first:{uid}", ignore=["db"])
def db_first(db: Session, uid: int) -> str: return ""


@guard.cached("last:{uid}", ignore=["db"])
def db_last(uid: int, db: Session) -> str: return ""


class Repo:
    @guard.cached("method:{uid}", ignore=["self"])
    def method(self, uid: int) -> str: return ""

    @guard.cached("both:{uid}", ignore=["self", "db"])
    def both(self, db: Session, uid: int) -> str: return ""

    @staticmethod
    @guard.cached("static:{uid}")
    def static(uid: int) -> str: return ""

    @classmethod
    @guard.cached("class:{uid}", ignore=["cls"])
    def of_class(cls, uid: int) -> str: return ""

    @awaited.cached("async:{uid}", ignore=["self"])
    async def fetch(self, uid: int) -> str: return ""


name: str = user(1) + Repo().method(1) + Repo().both(Session(), uid=1) + user.key(uid=1)
name = Repo.static(1) + Repo.of_class(1) + Repo().of_class(1) + Repo.method(Repo(), 1)
number: int = user(1)  # wrong
user("bad")  # wrong
Repo().method("bad")  # wrong
Repo().both(Session(), "bad")  # wrong
user.invalidate(1)
user.invalidate("bad")  # wrong
user.created()  # wrong
Repo.method.invalidate(1)
Repo().method.invalidate(uid=1)
Repo().method.invalidate("bad")  # wrong
db_first.invalidate(1)
db_first.invalidate(uid=1)
db_first.invalidate("bad")  # wrong
db_last.invalidate(1)
db_last.invalidate("bad")  # wrong
Repo.both.invalidate(1)
Repo.both.invalidate("bad")  # wrong
ready: int = user.warm([1]).ready
functions: list[cguard.Cached[[int], str]] = [user, Repo().method]
other: cguard.Cached[[int, Session], str] = db_last
guard.cached("k", tll=1)  # wrong


async def main() -> str:
    await Repo.fetch.invalidate(1)
    await Repo.fetch.invalidate_all()
    await Repo.fetch.invalidate("bad")  # wrong
    await Repo().fetch("bad")  # wrong
    return await Repo().fetch(1)
"""

CHECKERS = {"mypy": ["--strict", "--cache-dir", os.devnull], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_arguments_of_cached_functions_and_methods_are_checked(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    source = str(Path(cguard.__file__).parents[1])
    report = subprocess.run(
        [sys.executable, "-m", checker, *CHECKERS[checker], "program.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": source, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},
        capture_output=True,
        text=True,
    )
    flagged = {int(line) for line in re.findall(r"program\.py:(\d+):.*error", report.stdout)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report.stdout + report.stderr
