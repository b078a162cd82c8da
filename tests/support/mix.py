"""A seeded stream of every command, on few enough keys that they meet in every state."""

import contextlib
import random
from collections import defaultdict

import redis

from harness import wait_until
from support.samples import CALLS

# A duration is over within `SETTLE_MS`, or outlasts any test.
SHORT, LONG, SETTLE_MS = "0.02", "3600", 150
SETTINGS = ("--cguard.lease-grace", SHORT, "--cguard.filter-capacity", 5)

# Each word with bars is a choice, in which "_" is a space and nothing is an option left out.
TEMPLATES = [
    "CGUARD.GET {k} LEASE {t} |NOSTALE|STALEONERROR |AHEAD |FILTER_{f}_{i} |BUDGET_{r}_40_{t} ||||WAIT_0.002",
    "CGUARD.GET {k} LEASE {t}",
    "CGUARD.GET_RO {k} |NOSTALE",
    "CGUARD.FETCH {k} LEASE {t} |NOSTALE",
    "CGUARD.MGET 2 {k} {j} LEASE {t} |FILTER_{f}_{i}_{i}a |BUDGET_{r}_40_{t} |BRIEF",
    "CGUARD.SETJ {k} {t} {v} |SPREAD_0.01",
    "CGUARD.SET {k} {v} EX {t} |JITTER_50 |STALE_{u}|STALE_FOREVER |TOKEN_{token}|TOKEN_{token}"
    " |TAGS_1_{g}|TAGS_2_{g}_u{i}",
    "CGUARD.SETNULL {k} EX {t} |TOKEN_{token} |TAGS_1_{g}",
    "CGUARD.TAG.INVALIDATE 1_{g}|2_{g}_u{i} |SOFT |||HOLD_0.02",
    "CGUARD.DISCARD {k} {v}",
    "CGUARD.INSPECT {k}|{f}|{r}|{p}",
    "CGUARD.ACQUIRE {p} 1|3 {t} |||WAIT_0.002",
    "CGUARD.UNLOCK|CGUARD.EXTEND {p} {permit}",
    "CGUARD.FAIL {k} {token} BACKOFF {t}",
    "CGUARD.INVALIDATE {k} |SOFT ||HOLD_{t}",
    "CGUARD.LOCK {k} {t} |||WAIT_0.002",
    "CGUARD.UNLOCK {k} {token}",
    "CGUARD.EXTEND {k} {token} {t}",
    "CGUARD.BF.RESERVE {f} 0.01|0.0001 3|50 |NONSCALING|EXPANSION_1|EXPANSION_4",
    "CGUARD.BF.ADD {f} {i}",
    "CGUARD.BF.MADD {f} {i} {i}a {i}b {i}c {i}d",
    "CGUARD.BF.EXISTS {f} {i}",
    "CGUARD.BF.MEXISTS {f} {i} {i}a",
    "CGUARD.BF.CHECK {f} {i} {i}a",
    "CGUARD.BF.CARD {f}",
    "CGUARD.BF.INFO {f}",
    "CGUARD.BF.INSERT {f} |CAPACITY_3|NOCREATE |NONSCALING ITEMS {i} {i}e",
    "CGUARD.BF.REBUILD {f} |0.01_4 |CURRENT",
    "CGUARD.BF.FEED {f} {filter_token} {i} {i}a {i}f",
    "CGUARD.BF.COMMIT {f} |{filter_token}",
    "CGUARD.UNLOCK|CGUARD.EXTEND {f} {filter_token}",
    "CGUARD.RATELIMIT {r} 3|500 {t} |COST_2",
    "CGUARD.HOTKEYS",
    "CGUARD.HEALTH",
    "DEL|UNLINK|PERSIST {k}",
    "DEL {k}|{k}|{k}|{f}|{r}|{p}",
    "PEXPIRE {k} 20|3600000",
    "SET {k} {v}",
    "RENAME {k} {j}",
    "COPY {k}_{j}|{f}_{{mix}}f0|{r}_{{mix}}r0 REPLACE",
]
assert {template.split()[0] for template in TEMPLATES} >= set(CALLS)


class Mix:
    def __init__(self, r, seed):
        self._r, self._random = r, random.Random(seed)
        self._tokens = defaultdict(lambda: 1)

    def command(self):
        pick = self._random.choice
        names = {kind: f"{{mix}}{kind}{self._random.randrange(5)}" for kind in "frpg"}
        names |= {name: f"{{mix}}k{self._random.randrange(20)}" for name in "kj"}
        words = " ".join(pick(word.split("|")) for word in pick(TEMPLATES).split())
        return (
            words.replace("filter_token", "filtertoken")
            .replace("_", " ")
            .replace("GET RO", "GET_RO")
            .format(
                **names,
                t=pick([SHORT, LONG]),
                u=pick([SHORT, LONG]),
                v="v" * pick([1, 100, 100, 300]),
                i=self._random.randrange(2000),
                permit=self._tokens[names["p"]],
                token=self._tokens[names["k"]],
                filtertoken=self._tokens[names["f"]],
            )
        )

    def run(self, count):
        for _ in range(count):
            command = self.command()
            name, key, *_ = [*command.split(), None]
            with contextlib.suppress(redis.ResponseError):
                if self._random.random() < 0.05:
                    self._r.multi(command, self.command())
                    continue
                reply = self._r(command)
                if name == "CGUARD.GET" and reply[2]:
                    self._tokens[key] = reply[2]
                elif name in ("CGUARD.LOCK", "CGUARD.ACQUIRE", "CGUARD.BF.REBUILD") and reply:
                    self._tokens[key] = reply


def settle(r):
    """Let what is short run out, and have the primary remove it."""
    # A sweep comes when it likes, and mends TTLs. After this one, another would find nothing.
    r.pipeline(["CGUARD.SET {mix}swept v EX 1 STALE FOREVER TAGS 1 swept", "CGUARD.TAG.INVALIDATE 1 swept"])
    wait_until(lambda: not r.stats()["tag_sweep"], what="the sweep")
    r.let_pass(SETTLE_MS)
    r("EXISTS", *(f"{{mix}}{kind}{n}" for kind in "kfrp" for n in range(20)))


def fingerprint(r):
    """The digest leaves out when keys expire."""
    return r("DEBUG DIGEST"), {key: r("PEXPIRETIME", key) for key in r("KEYS *")}
