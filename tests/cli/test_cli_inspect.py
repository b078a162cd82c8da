"""`cguard inspect`."""

import re

import pytest
from cguard import Guard
from cguard.cli.inspect import explain
from support.samples import RECIPES, build

SAYS = {
    "value": "fresh value of 1 bytes. Reads get it as a hit for .* minutes",
    "filled": "served stale for .*\nIt was stored .* ago, by a load that took",
    "endless": "stale with no end(.|\n)*no expiry",
    "stale": "stale value .*\nEither its TTL ran out",
    "refreshing": "A caller is loading it, and has .* minutes left",
    "absence": "its row does not exist",
    "placeholder": "holds no value",
    "failed": "Its last load failed.\nNo load is tried for another",
    "held": "HOLD",
    "string": "plain string of 1 bytes",
    "filter-gating": "holds 4 ids, and has room for 20.\nIt is gating",
    "filter-overflowed": "Rebuild it larger",
    "limiter": "admitted 4 in the last 60.0 minutes",
    "permits": "held.\nThe first runs out in",
}


@pytest.mark.parametrize("sample", RECIPES)
def test_every_kind_of_key_is_explained(r, sample):
    build(r, sample, "k")
    with Guard.from_url(r.server.url) as guard:
        text = "\n".join(explain(guard.inspect("k")))
    assert re.search(SAYS.get(sample, r"\.$"), text) and not re.search(r"None|-1|\b0 ms left", text), text


def test_stale_key_names_its_tag_and_its_waiters(r, cguard):
    r("CGUARD.SET k value EX 600 STALE 600 TAGS 2 other", "team\x1b[2J")
    r("CGUARD.TAG.INVALIDATE 1", "team\x1b[2J", "SOFT")
    r.lease("k")
    r.waiter("CGUARD.GET k NOSTALE WAIT 60")
    status, output, _ = cguard(r.server, "inspect", "k")
    assert (status, output.startswith("k holds a stale value of 5 bytes")) == (0, True)
    assert "because the tag 'team\\x1b[2J' was invalidated" in output
    assert "1 caller is waiting" in output


def test_missing_and_foreign_keys(r, cguard):
    r("RPUSH list a")
    assert "does not exist" in cguard(r.server, "inspect", "gone")[1]
    assert "WRONGTYPE" in cguard(r.server, "inspect", "list")[1]
