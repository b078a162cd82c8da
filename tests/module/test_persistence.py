"""Every type in every state survives snapshots, the AOF, DUMP and COPY."""

import pytest
from support.client import left_of
from support.samples import MODULE_TYPED, RECIPES, build, build_all, describe, describe_all
from support.topology import crash_and_restart, restart, rewrite_aof

AOF = ("--appendonly", "yes", "--appendfsync", "no")


@pytest.mark.parametrize(
    ("config", "persist"),
    [
        ((), lambda r: r("SAVE")),
        (AOF, lambda r: None),
        ((*AOF, "--aof-use-rdb-preamble", "yes"), rewrite_aof),
        ((*AOF, "--aof-use-rdb-preamble", "no"), rewrite_aof),
    ],
    ids=["rdb", "aof", "aof-with-preamble", "aof-without-preamble"],
)
def test_restart_keeps_every_key_and_what_its_token_may_do(start, config, persist):
    r = start(*config)
    tokens = build_all(r)
    before = describe_all(r)
    assert before.keys() == RECIPES.keys()
    persist(r)
    restart(r)

    assert describe_all(r) == before
    assert r.lease("new") > max(filter(None, tokens.values()))
    assert r.fill("placeholder", "v", tokens["placeholder"]) == 1
    assert r.fill("filled", "again", tokens["filled"]) == 0
    assert r("CGUARD.UNLOCK lock", tokens["lock"]) == 1
    assert r("CGUARD.RATELIMIT limiter 10 3600") == [1, 5, 0]
    r("CGUARD.SET held v EX 7200")
    assert r("PTTL held") <= 3_600_000


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_writes_after_a_rewrite_are_replayed_on_top_of_it(start, preamble):
    r = start(*AOF, "--aof-use-rdb-preamble", preamble)
    tokens = build_all(r)
    rewrite_aof(r)
    r.lease("stale")
    r("CGUARD.FAIL refreshing", tokens["refreshing"], "BACKOFF", 600)
    r("CGUARD.BF.MADD filter-gating", *range(300))
    r("CGUARD.BF.COMMIT filter-rebuilding", tokens["filter-rebuilding"])
    r("CGUARD.RATELIMIT limiter 10 3600")
    before = describe_all(r)
    restart(r)
    assert describe_all(r) == before


def test_replay_keeps_a_key_that_outlived_its_first_ttl(start):
    r = start(*AOF)
    soft = ["CGUARD.SET k v EX 600 STALE 0.3", "CGUARD.INVALIDATE k SOFT"]
    token = r.multi(*soft, "CGUARD.GET k LEASE 600")[-1][2]
    r.let_pass(300)
    restart(r)
    assert r.get("k") == ("busy", None, 0, left_of(600))
    assert r.fill("k", "new", token) == 1


def test_replay_does_not_revive_what_expired(start):
    r = start(*AOF)
    r("DEBUG SET-ACTIVE-EXPIRE 0")  # So that the file holds no deletes.
    r.multi("CGUARD.SET a v EX 0.3", "CGUARD.SETJ b 0.3 v", "CGUARD.LOCK c 0.3", "CGUARD.RATELIMIT d 1 0.3")
    r.let_pass(330)
    restart(r)
    assert r("EXISTS a b c d") == 0


def test_replay_ignores_the_settings_of_the_new_process(start):
    r = start(*AOF)
    build_all(r)
    before = describe_all(r)
    restart(r, "--cguard.lease-grace", 1, "--cguard.filter-capacity", 7, "--cguard.filter-error-rate", 0.3)
    assert describe_all(r) == before


def test_tokens_grow_across_a_crash_with_no_files(start):
    r = start()
    last = r.pipeline([f"CGUARD.LOCK {key}" for key in range(2000)])[-1]
    crash_and_restart(r)
    assert r("CGUARD.LOCK k") > last


def test_snapshot_without_module_keys_loads_without_the_module(start):
    r = start()
    build_all(r)
    r("DEL", *MODULE_TYPED)
    r("SAVE")
    plain = start(module=False)
    (plain.server.dir / "dump.rdb").write_bytes((r.server.dir / "dump.rdb").read_bytes())
    restart(plain)
    assert sorted(plain("KEYS *")) == ["lock", "string"]


@pytest.mark.parametrize("sample", MODULE_TYPED)
def test_restore_and_copy_give_an_equal_and_independent_key(r, sample):
    build(r, sample)
    original = describe(r, sample)
    r("RESTORE restored", max(0, original["expires"]), r("DUMP", sample), "ABSTTL")
    r("COPY", sample, "copied")
    assert describe(r, "restored") == describe(r, "copied") == original

    change = {
        "cguard-en": ["CGUARD.SET copied other EX 5"],
        "cguard-bf": ["CGUARD.BF.MADD copied", *range(200, 400)],
        "cguard-rl": ["CGUARD.RATELIMIT copied 10 3600"],
        "cguard-pm": ["CGUARD.ACQUIRE copied 10"],
    }
    r(*change[original["type"]])
    assert describe(r, sample) == original


def test_digest_tells_every_sample_apart(r):
    build_all(r)
    assert len(set(r("DEBUG DIGEST-VALUE", *RECIPES))) == len(RECIPES)


@pytest.mark.parametrize(
    ("sample", "change"),
    [
        ("stale", "CGUARD.GET k"),
        ("placeholder", "CGUARD.EXTEND k {} 5000"),
        ("filter-loading", "CGUARD.BF.ADD k new"),
        ("filter-loading", "CGUARD.BF.COMMIT k"),
        ("filter-loading", "CGUARD.BF.REBUILD k"),
        ("limiter", "CGUARD.RATELIMIT k 10 3600"),
    ],
)
def test_digest_follows_each_change(r, sample, change):
    token = build(r, sample, "k")
    before = r("DEBUG DIGEST-VALUE k")
    r(change.format(token))
    assert r("DEBUG DIGEST-VALUE k") != before
