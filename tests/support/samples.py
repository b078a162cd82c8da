"""A key of every stored type in every state, and a call of every command."""

from support.client import as_dict

# "$" stands for the token that the last grant gave, and "~" lets a few milliseconds pass.
STALE = "CGUARD.SET {} v PX 1 JITTER 0 STALE 3600; ~"
FILTER = "CGUARD.BF.RESERVE {} 0.01 20; CGUARD.BF.MADD {} a b c"
MANY = " ".join(map(str, range(200)))
RECIPES = {
    "value": "CGUARD.SET {} v EX 3600",
    "long-value": "CGUARD.SET {} " + "v" * 300 + " EX 3600 SPREAD 600",
    "filled": "CGUARD.GET {}; CGUARD.SET {} v EX 3600 STALE 60 TOKEN $",
    "endless": "CGUARD.SET {} v EX 3600 STALE FOREVER",
    "stale": STALE,
    "soft": "CGUARD.SET {} v EX 3600 STALE 3600; CGUARD.INVALIDATE {} SOFT",
    "refreshing": STALE + "; CGUARD.GET {} LEASE 3600",
    "stale-failed": STALE + "; CGUARD.GET {}; CGUARD.FAIL {} $ BACKOFF 3600",
    "absence": "CGUARD.SETNULL {} EX 3600",
    "placeholder": "CGUARD.GET {} LEASE 3600",
    "extended": "CGUARD.GET {}; CGUARD.EXTEND {} $ 3600",
    "given-up": STALE + "; CGUARD.GET {}; CGUARD.UNLOCK {} $",
    "failed": "CGUARD.GET {}; CGUARD.FAIL {} $ BACKOFF 3600",
    "retried": "CGUARD.GET {} LEASE 3600; CGUARD.FAIL {} $",
    "discarded": STALE + "; CGUARD.GET {} LEASE 3600; CGUARD.DISCARD {} v",
    "replaced-string": "SETEX {} 3600 old; CGUARD.SET {} v EX 3600",
    "held": "CGUARD.INVALIDATE {} HOLD 3600",
    "held-value": "CGUARD.INVALIDATE {} HOLD 3600; CGUARD.SET {} v EX 7200",
    "tagged": "CGUARD.GET {}; CGUARD.SET {} v EX 3600 TOKEN $ TAGS 2 {}:a {}:b",
    "tagged-absence": "CGUARD.SETNULL {} EX 3600 TAGS 1 {}:absent",
    "tag-soft": "CGUARD.SET {} v EX 3600 STALE FOREVER TAGS 1 {}:soft; CGUARD.TAG.INVALIDATE 1 {}:soft SOFT",
    "tag-dead": "CGUARD.SET {} v EX 3600 TAGS 1 {}:dead; CGUARD.TAG.INVALIDATE 1 {}:dead; "
    "CGUARD.GET {} LEASE 3600",
    "string": "CGUARD.SETJ {} 3600 v",
    "lock": "CGUARD.LOCK {} 60; CGUARD.EXTEND {} $ 3600",
    "filter-empty": "CGUARD.BF.RESERVE {} 0.01 20",
    "filter-loading": FILTER,
    "filter-gating": FILTER + "; CGUARD.BF.COMMIT {}; CGUARD.BF.ADD {} d",
    "filter-partial": "CGUARD.BF.MADD {} a b c",
    "filter-grown": FILTER + "; CGUARD.BF.MADD {} " + MANY + "; CGUARD.BF.COMMIT {}",
    "filter-overflowed": "CGUARD.BF.RESERVE {} 0.01 20 NONSCALING; CGUARD.BF.MADD {} a b c " + MANY,
    "filter-rebuilding": FILTER + "; CGUARD.BF.REBUILD {}; CGUARD.EXTEND {} $ 3600; CGUARD.BF.ADD {} d",
    "filter-rebuilt": FILTER + "; CGUARD.BF.REBUILD {} 0.001 50; CGUARD.BF.ADD {} d; CGUARD.BF.COMMIT {} $",
    "filter-fed": "CGUARD.BF.ADD {} a; CGUARD.BF.REBUILD {} 0.01 20; CGUARD.BF.FEED {} $ b "
    + MANY
    + "; CGUARD.BF.COMMIT {} $; CGUARD.BF.ADD {} c",
    "filter-merging": FILTER
    + "; CGUARD.BF.COMMIT {}; CGUARD.BF.REBUILD {}; CGUARD.EXTEND {} $ 3600; CGUARD.BF.FEED {} $ d",
    "filter-abandoned": FILTER + "; CGUARD.BF.REBUILD {}; CGUARD.UNLOCK {} $",
    "permits": "CGUARD.ACQUIRE {} 3 3600; CGUARD.UNLOCK {} $; CGUARD.ACQUIRE {} 3 7200; CGUARD.ACQUIRE {} 3; "
    "CGUARD.EXTEND {} $ 3600",
    "limiter": "CGUARD.RATELIMIT {} 10 3600 COST 3; ~; CGUARD.RATELIMIT {} 10 3600",
}
MODULE_TYPED = [name for name in RECIPES if name not in ("string", "lock")]

# A valid call of each public command, as (required arguments, options).
CALLS = {
    "CGUARD.GET": ("k", "WAIT 1 LEASE 5 NOSTALE AHEAD FILTER f item BUDGET b 5 1"),
    "CGUARD.GET_RO": ("k", "NOSTALE"),
    "CGUARD.FETCH": ("k", "LEASE 5 NOSTALE FILTER f item BUDGET b 5 1"),
    "CGUARD.MGET": ("1 k", "LEASE 5 STALEONERROR AHEAD FILTER f item BUDGET b 5 1 BRIEF"),
    "CGUARD.SETJ": ("k 60 v", "JITTER 5"),
    "CGUARD.SET": ("k v EX 60", "SPREAD 5 STALE 5 TOKEN 1 TAGS 2 t u"),
    "CGUARD.SETNULL": ("k", "PX 5000 JITTER 5 TOKEN 1 TAGS 1 t"),
    "CGUARD.FAIL": ("k 1", "BACKOFF 5"),
    "CGUARD.INVALIDATE": ("k", "SOFT HOLD 5"),
    "CGUARD.DISCARD": ("k v", ""),
    "CGUARD.TAG.INVALIDATE": ("1 k", "SOFT HOLD 0.001"),
    "CGUARD.INSPECT": ("k", ""),
    "CGUARD.ACQUIRE": ("k 2", "5 WAIT 1"),
    "CGUARD.LOCK": ("k", "5 WAIT 1"),
    "CGUARD.UNLOCK": ("k 1", ""),
    "CGUARD.EXTEND": ("k 1", "5"),
    "CGUARD.BF.RESERVE": ("k 0.01 100", "EXPANSION 4"),
    "CGUARD.BF.ADD": ("k item", ""),
    "CGUARD.BF.MADD": ("k item", "other"),
    "CGUARD.BF.INSERT": ("k ITEMS item", "other"),
    "CGUARD.BF.EXISTS": ("k item", ""),
    "CGUARD.BF.MEXISTS": ("k item", "other"),
    "CGUARD.BF.CHECK": ("k item", "other"),
    "CGUARD.BF.CARD": ("k", ""),
    "CGUARD.BF.INFO": ("k", "ITEMS"),
    "CGUARD.BF.REBUILD": ("k", "0.01 100 CURRENT"),
    "CGUARD.BF.FEED": ("k 1", "other"),
    "CGUARD.BF.COMMIT": ("k", "1"),
    "CGUARD.RATELIMIT": ("k 5 1", "COST 2"),
    "CGUARD.HOTKEYS": ("", "COUNT 5"),
    "CGUARD.HEALTH": ("", "JSON"),
}
ADMIN = ["CGUARD.HOTKEYS", "CGUARD.HEALTH"]
KEYED = [name for name in CALLS if name not in (*ADMIN, "CGUARD.TAG.INVALIDATE")]


def shortest_call(name):
    return f"{name} {CALLS[name][0]}"


def longest_call(name):
    return " ".join([name, *CALLS[name]])


def build(r, name, key=None):
    """Store the named sample, and return the last token granted on the way."""
    token = None
    for step in RECIPES[name].split("; "):
        if step == "~":
            r.let_pass(2)
            continue
        reply = r(step.replace("{}", key or name).replace("$", str(token)))
        if step.startswith("CGUARD.GET"):
            token = reply[2]
        elif step.startswith(("CGUARD.LOCK", "CGUARD.ACQUIRE", "CGUARD.BF.REBUILD")):
            token = reply
    return token


def build_all(r):
    return {name: build(r, name) for name in RECIPES}


def describe(r, key):
    """What a copy of the key must share with it, by commands that a replica serves."""
    kind = r("TYPE", key)
    facts = {"type": kind, "digest": r("DEBUG DIGEST-VALUE", key), "expires": r("PEXPIRETIME", key)}
    if kind == "cguard-bf":
        facts["items"] = r("CGUARD.BF.MEXISTS", key, *"abcd", *range(400))
        for field in ("CAPACITY", "FILTERS", "ITEMS", "EXPANSION", "ERROR"):
            facts[field] = r.filter_info(key, field)
    elif kind == "cguard-pm":
        facts["held"] = as_dict(r("CGUARD.INSPECT", key))["held"]
    elif kind != "cguard-rl":
        facts["reads"] = r.peek(key)[:2], r.peek(key, "NOSTALE")[:2]
    return facts


def describe_all(r):
    return {key: describe(r, key) for key in r("KEYS *")}
