"""Explain a key: what it holds, and what a read of it would get."""

import argparse
import os
from collections.abc import Iterator
from typing import Any

from cguard import Guard
from cguard.cli.text import safe, span

Facts = dict[str, Any]

FILTER_STATES = {
    "gating": "It is gating: ids that it does not hold are turned away.",
    "loading": "It lets every id through until it has been filled, and committed with CGUARD.BF.COMMIT.",
    "partial": "It lets every id through, as it was never filled with them all. Rebuild it.",
    "overflowed": "It lets every id through, as it once had no room for an add. Rebuild it larger.",
    "unconfirmed": "It lets every id through, as a restart, failover or move may have lost adds. Rebuild it.",
    "replica": "It lets every id through, as it is on a replica, which may lag.",
}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", help="the key's whole name in Redis, with any prefix")
    parser.set_defaults(run=run)


def run(guard: Guard, options: argparse.Namespace) -> None:
    facts = guard.inspect(os.fsencode(options.key))
    first, *rest = explain(facts)
    print(safe(f"{options.key} {first}"), *map(safe, rest), sep="\n")


def explain(facts: Facts) -> Iterator[str]:
    """Sentences, of which the first lacks its subject."""
    kind = facts["kind"]
    if kind == "none":
        yield "does not exist. The next read is a miss, and its caller loads it."
    elif kind == "string":
        yield f"is a plain string of {facts['size']:,} bytes: a value that reads get as a hit, or a lock."
    elif kind == "entry":
        yield from _content(facts)
        yield from _load(facts)
    elif kind == "filter":
        yield f"is a filter that holds {facts['items']:,} ids, and has room for {facts['capacity']:,}."
        yield FILTER_STATES[facts["state"]]
    elif kind == "limiter":
        yield f"is a rate limiter. It has admitted {facts['spent']:,} in the last {span(facts['window_ms'])}."
    elif kind == "permits":
        yield f"is a set of permits, with {facts['held']:,} held."
        yield f"The first runs out in {span(facts['next_free_ms'])}, unless it is released or extended."
    else:
        yield "is neither a string nor one of cguard's keys, so a guarded read of it is a WRONGTYPE error."
    if waiters := facts["waiters"]:
        yield "1 caller is waiting for it." if waiters == 1 else f"{waiters:,} callers are waiting for it."
    if kind != "none":
        yield (
            "The key has no expiry."
            if facts["ttl_ms"] < 0
            else f"The key expires in {span(facts['ttl_ms'])}."
        )


def _content(facts: Facts) -> Iterator[str]:
    state, invalidated = facts["state"], _names(facts["invalidated_tags"])
    value = f"value of {facts['size']:,} bytes"
    if state == "fresh":
        yield f"holds a fresh {value}. Reads get it as a hit {_for(facts['fresh_ms'])}."
        if facts["stale_ms"]:
            yield f"After that it may be served stale {_for(facts['stale_ms'])}."
    elif state == "stale":
        window = _for(facts["stale_ms"])
        yield f"holds a stale {value}. It may be served {window}, while one caller reloads it."
        if not invalidated:
            yield "Either its TTL ran out, or it was invalidated with SOFT."
    elif state == "absent":
        yield f"records that its row does not exist. Reads are told so {_for(facts['fresh_ms'])}."
    else:
        yield "holds no value, so a read has to load it or to wait for a load."
    if invalidated:
        yield f"It is no longer fresh because the tag {invalidated} was invalidated."
    if facts["age_ms"] is not None:
        took = "" if facts["load_ms"] is None else f", by a load that took {span(facts['load_ms'])}"
        yield f"It was stored {span(facts['age_ms'])} ago{took}."
    if facts["tags"]:
        yield f"Its tags are {_names(facts['tags'])}."


def _load(facts: Facts) -> Iterator[str]:
    if facts["lease_ms"]:
        yield f"A caller is loading it, and has {span(facts['lease_ms'])} left before another may."
    if failures := facts["failures"]:
        yield "Its last load failed." if failures == 1 else f"Its last {failures:,} loads failed."
    if facts["backoff_ms"]:
        yield f"No load is tried for another {span(facts['backoff_ms'])}, to let the origin recover."
    if facts["hold_ms"]:
        yield f"It was invalidated with HOLD: what is stored now is dropped in {span(facts['hold_ms'])}."


def _for(ms: int) -> str:
    return "with no end" if ms < 0 else f"for {span(ms)}"


def _names(tags: list[str]) -> str:
    return ", ".join(f"'{tag}'" for tag in tags)
