"""The client installs beside libraries that hold redis-py back."""

import json
import subprocess
import sys

import pytest

from harness import ROOT


@pytest.mark.timeout(600)
@pytest.mark.parametrize("neighbour", ["arq>=0.26", "limits[redis]>=4", "celery[redis]==5.4.*"])
def test_pip_finds_a_solution_beside(neighbour):
    resolve = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "--quiet"]
    report = subprocess.check_output([*resolve, "--report", "-", ROOT / "python", neighbour])
    chosen = {package["metadata"]["name"] for package in json.loads(report)["install"]}
    assert {"cguard-redis", "redis", "hiredis"} <= chosen
