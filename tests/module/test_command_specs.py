"""What commands declare about themselves, and what ACLs make of it."""

import pytest
from support.samples import ADMIN, CALLS, KEYED, longest_call, shortest_call

from harness import wait_until

READ_ONLY = [
    f"CGUARD.{name}"
    for name in ("GET_RO", "INSPECT", "BF.EXISTS", "BF.MEXISTS", "BF.CHECK", "BF.CARD", "BF.INFO")
]
WRITING = [name for name in CALLS if name not in READ_ONLY + ADMIN]


@pytest.fixture
def log_in(r):
    def log_in(rules):
        r(f"ACL SETUSER tester reset on nopass {rules}")
        user = r.peer()
        user("AUTH tester any")
        return user

    yield log_in
    r("ACL DELUSER tester")


def test_module_has_its_name_and_no_other_public_commands(r):
    assert "cguard" in [module["name"] for module in r("MODULE LIST")]
    names = {name.upper() for name in r("COMMAND LIST FILTERBY MODULE cguard")}
    assert {name for name in names if not name.startswith("CGUARD._")} == {*CALLS, "CGUARD.PROTECTED"}


@pytest.mark.parametrize("name", CALLS)
def test_command_declares_its_arity_flags_and_docs(r, name):
    ((_, arity, flags, *_),) = r("COMMAND INFO", name)
    (docs,) = r("COMMAND DOCS", name).values()
    required = len(shortest_call(name).split())
    assert arity == (-required if CALLS[name][1] else required)
    assert ("write" in flags, "admin" in flags) == (name in WRITING, name in ADMIN)
    assert "readonly" in flags or name not in READ_ONLY
    assert docs["summary"] and docs["complexity"] and docs["since"] and docs["arguments"]


@pytest.mark.parametrize("name", KEYED)
def test_command_declares_its_key(r, name):
    assert set(r(f"COMMAND GETKEYS {shortest_call(name)}")) == {"k"}


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        (longest_call("CGUARD.GET"), "k f b"),
        ("CGUARD.GET k budget b 5 1 filter f item", "k f b"),
        ("CGUARD.GET k FILTER f BUDGET", "k f"),
        ("CGUARD.GET k FILTER f BUDGET WAIT 1", "k f"),
        ("CGUARD.GET k FILTER BUDGET FILTER BUDGET b 5 1", "k BUDGET b"),
        ("CGUARD.GET FILTER WAIT 1", "FILTER"),
        ("CGUARD.MGET 3 a b c LEASE 5", "a b c"),
        ("CGUARD.MGET 2 LEASE AHEAD AHEAD", "LEASE AHEAD"),
    ],
)
def test_keys_are_found_even_when_spelled_like_options(r, command, keys):
    expected = keys.split() if r.asks_commands_for_keys() or "MGET" in command else keys.split()[:1]
    assert set(r(f"COMMAND GETKEYS {command}")) == set(expected)


@pytest.mark.parametrize("options", ["FILTER app:f BUDGET WAIT 1", "FILTER app:f budget BUDGET app:b 5 1"])
def test_item_that_is_spelled_like_an_option_is_no_key_to_the_acl(log_in, options):
    assert log_in("+@all ~app:*").get("app:k", options).verdict == "miss"


@pytest.mark.parametrize(
    "command",
    [
        "GET secret",
        "GET app:k FILTER secret item",
        "GET app:k BUDGET secret 5 1",
        "GET app:k FILTER app:f BUDGET BUDGET secret 5 1",
        "GET app:k FILTER app:f item FILTER secret item",
        "GET app:k BUDGET app:b 5 1 BUDGET secret 5 1",
        "MGET 2 app:k secret",
        "MGET 01 secret",
        "MGET +1 secret",
    ],
)
def test_no_option_reaches_a_key_outside_the_users_patterns(r, log_in, command):
    user = log_in("+@all ~app:*")
    with r.changing_nothing():
        assert user.error(f"CGUARD.{command}").startswith(("NOPERM", "ERR"))


@pytest.mark.parametrize("options", ["FILTER {} item", "BUDGET {} 5 1"])
def test_script_reaches_only_the_users_keys(r, log_in, options):
    user, script = log_in("+@all ~app:*"), "return redis.call('CGUARD.GET', KEYS[1], unpack(ARGV))"
    with r.changing_nothing():
        refusal = user.error("EVAL", script, 1, "app:k", *options.format("secret").split())
    assert any(words in refusal for words in ("permissions", "can't access"))
    assert user("EVAL", script, 1, "app:k", *options.format("app:other").split())[0] == "miss"


@pytest.mark.parametrize("command", ["GET app:k BUDGET secret 5 1", "MGET 2 app:k secret"])
def test_selector_for_other_commands_lends_no_key(r, log_in, command):
    r("ACL SETUSER tester reset on nopass +cguard.get +cguard.mget ~app:*", "(+get +set ~secret)")
    (user := r.peer())("AUTH tester any")
    with r.changing_nothing():
        assert user.error(f"CGUARD.{command}").startswith("NOPERM")
    assert "secret" in [entry["object"] for entry in r("ACL LOG 1")]


def test_cluster_routes_every_command_by_its_keys(start):
    r = start("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
    r("CLUSTER ADDSLOTS", r("CLUSTER KEYSLOT served"))
    wait_until(lambda: "cluster_state:ok" in r("CLUSTER INFO"))
    codes = {name: r.error(shortest_call(name)).split()[0] for name in KEYED}
    assert codes == dict.fromkeys(KEYED, "CLUSTERDOWN")
    for command in ("MGET 2 served k", "GET served FILTER k item", "GET served BUDGET k 5 1"):
        assert r.error(f"CGUARD.{command}").startswith("CROSSSLOT")
    assert [read[0] for read in r("CGUARD.MGET 2 {served}a {served}b")] == ["miss", "miss"]


def test_filter_needs_only_read_access(log_in):
    user = log_in("+@all ~app:* %R~shared:*")
    assert user.get("app:k", "FILTER shared:f item BUDGET app:b 5 1").verdict == "miss"
    assert user.error("CGUARD.GET app:other BUDGET shared:b 5 1").startswith("NOPERM")


def test_user_with_read_only_keys_can_read_and_not_write(log_in):
    user = log_in("+@all %R~*")
    assert user.peek("k").verdict == "miss"
    assert user("CGUARD.BF.CHECK k item") == [1]
    codes = {name: user.error(shortest_call(name)).split()[0] for name in WRITING}
    assert codes == dict.fromkeys(WRITING, "NOPERM")


def test_user_with_write_only_keys_cannot_read(log_in):
    user = log_in("+@all %W~*")
    readers = ["CGUARD.GET", "CGUARD.MGET", *READ_ONLY]
    codes = {name: user.error(shortest_call(name)).split()[0] for name in readers}
    assert codes == dict.fromkeys(readers, "NOPERM")


@pytest.mark.parametrize(("category", "names"), [("write", WRITING), ("read", READ_ONLY), ("admin", ADMIN)])
def test_commands_are_in_their_acl_categories(r, log_in, category, names):
    if r.info("server")["redis_version"].startswith("7.0."):
        pytest.skip("Redis 7.0 gives modules no way to set categories")
    user = log_in(f"+@all -@{category} ~*")
    codes = {name: user.error(shortest_call(name)).split()[0] for name in names}
    assert codes == dict.fromkeys(names, "NOPERM")


def test_waiter_needs_no_command_but_its_own(r, log_in):
    token = r.lease("k")
    user = log_in("+cguard.get ~k ~b %R~f")
    user.send("CGUARD.GET k WAIT 60 FILTER f item BUDGET b 5 1")
    wait_until(lambda: r.stats()["waiters"] == 1)
    r("CGUARD.UNLOCK k", token)
    assert user.answer().token > token
