"""Records a key of every type and state in a new folder here: run it once for each new format version.

    PYTHONPATH=.:tests .venv/bin/python tests/stored/record.py v2

Use Redis 7.0, whose files every later server reads. A folder that has been released never changes.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

from support.client import Client
from support.samples import RECIPES, build, describe
from support.topology import rewrite_aof

from harness import Server

CENTURY = "3000000000"
LASTING = {name: steps.replace("3600", CENTURY).replace("7200", CENTURY) for name, steps in RECIPES.items()}
LASTING["binary"] = f"CGUARD.SET {{}} \0\xff\xfe EX {CENTURY} JITTER 0"
LASTING["superseded"] = f"CGUARD.GET {{}} LEASE 0.001; ~; CGUARD.GET {{}} LEASE {CENTURY}"
LASTING["filter-two-chunks"] = "CGUARD.BF.RESERVE {} 0.01 210000; CGUARD.BF.MADD {} " + " ".join(
    map(str, range(300))
)


def contents(r, key):
    """What users can see of a key. The digest is left out: it may change with the format."""
    facts = describe(r, key)
    del facts["digest"]
    if facts["type"] == "cguard-bf":
        facts["items"] = "".join(map(str, facts["items"]))
        facts["state"] = r.filter_info(key, "STATE").replace("gating", "unconfirmed")
        facts["rebuild items"] = r.filter_info(key, "REBUILDITEMS")
    elif facts["type"] == "cguard-rl":
        facts["remaining"] = r("CGUARD.RATELIMIT", key, 10, CENTURY, "COST", 11)[1]
    return json.loads(json.dumps(facts))


def record(folder):
    RECIPES.update({name: steps.replace(f"EX {CENTURY}", "EX 2500000000") for name, steps in LASTING.items()})
    folder.mkdir()
    args = ("--appendonly", "yes", "--aof-use-rdb-preamble", "no", "--appendfsync", "always")
    with Server(*args) as server, contextlib.closing(Client(server)) as r:
        tokens = {name: build(r, name) for name in RECIPES}
        (log,) = server.dir.glob("appendonlydir/*.incr.aof")
        shutil.copy(log, folder / "effects.aof")
        rewrite_aof(r)
        (base,) = server.dir.glob("appendonlydir/*.base.aof")
        shutil.copy(base, folder / "rewritten.aof")
        r("SAVE")
        shutil.copy(server.dir / "dump.rdb", folder / "snapshot")
        keys = {
            key: {
                "contents": contents(r, key),
                "token": token,
                "dump": r("DUMP", key).encode("latin-1").hex(),
            }
            for key, token in tokens.items()
        }
        for key, facts in keys.items():
            facts["fills"] = facts["contents"]["type"] == "cguard-en" and r.fill(
                key, "v", facts["token"] or 1
            )
    (folder / "keys.json").write_text(json.dumps(keys, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
