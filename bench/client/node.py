"""A hit through the Node.js client, beside the same library's GET and JSON.parse."""

import json
import subprocess
from functools import partial
from statistics import median

from bench.client.timing import CLIENT, WALL
from bench.client.values import nested_value
from bench.contest import ratio_check
from bench.result import Probe, Result, at_most
from bench.stage import open_stage
from bench.step import WrongReply
from bench.workload import Workload
from harness import ROOT

LIBRARIES: dict[str, tuple[str, dict[str, bool]]] = {
    "ioredis": ("ioredis", {}),
    "auto-pipelined ioredis": ("ioredis", {"enableAutoPipelining": True}),
    "node-redis": ("redis", {}),
}
MEASURES = {WALL: "wall", CLIENT: "cpu"}
BASELINE = "GET + JSON.parse"
TARGET = at_most(must=1.15)


def _measure(callers: int, size: int, workload: Workload) -> Result:
    result, value = Result(), json.dumps(nested_value(size), separators=(",", ":"))
    for name, (library, options) in LIBRARIES.items():
        with open_stage(workload) as stage:
            arguments = [library, json.dumps(options), stage.server.url, workload.rounds, callers, value]
            command = ["node", ROOT / "node/test/time-hits.mjs", *arguments]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise WrongReply(f"{name}: {done.stderr}")
        rounds = json.loads(done.stdout)
        for heading, field in MEASURES.items():
            ours, theirs = ([sample[field] for sample in rounds[way]] for way in ("guard", "plain"))
            result.table.setdefault(f"{name} guard", {})[heading] = median(ours)
            result.table.setdefault(f"{name} {BASELINE}", {})[heading] = median(theirs)
            result.checks.append(ratio_check(f"{BASELINE}, {heading[:-3]}", ours, theirs, TARGET, name))
    return result


NODE_HITS = [
    Probe("node-hit", "A hit from Node.js, by one caller", partial(_measure, 1, 200)),
    Probe("node-hit-100", "A hit from Node.js, by 100 callers at once", partial(_measure, 100, 200)),
    Probe("node-hit-10kb", "A hit on 10 KB from Node.js, by one caller", partial(_measure, 1, 10_000)),
]
