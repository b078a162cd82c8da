"""Rules, their counters, and keys that are due an early refresh."""

from support.client import as_dict

# Long enough that no stall of the machine changes what a test sees.
LEASE, LOAD_TIME = 600, 100
LEAD = 3 * LOAD_TIME


def protect(r, rules):
    assert r("CONFIG SET cguard.protect", rules) == "OK"


def rules(r):
    return {rule["prefix"]: rule for rule in map(as_dict, r("CGUARD.PROTECTED"))}


def counters(r, prefix=""):
    """Those that are not 0."""
    others = ("prefix", "mode", "jitter", "wait_ms", "load_ms", "wait_paused_ms")
    return {name: count for name, count in rules(r)[prefix].items() if count and name not in others}


def teach_load_time(r, clock, key="taught", writer=None):
    """Makes LOAD_TIME the typical load time of the key's rule."""
    r("CONFIG SET cguard.lease", LEASE)
    assert r("GET", key) is None
    clock.step(r, LOAD_TIME)
    (writer or r)("SET", key, "v")


def store_due(r, key, value="old"):
    """A key within LEAD of its expiry, whose age the rule does not know."""
    r.multi(("SET", key, value), ("EXPIRE", key, LEAD - 10))
