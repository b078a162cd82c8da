"""Values, absences, errors, stale values and counters."""

import math
import pickle
import types

import pytest
import redis
from adapter import PATIENCE, Origin, background, never, outcomes
from cguard import Busy, Failed, Refused, SerializationError, Shed, Stats
from faults import calls, wait_for_waiters
from support.client import Between, left_of

from harness import wait_until


def test_falsy_values_and_markers_are_ordinary(r, guard):
    for n, value in enumerate([0, "", [], {}, False, "__NULL__", "null", "é\0", 2**70, "x" * 2_000_000]):
        first, second = guard.get(f"k{n}", Origin(value)), guard.get(f"k{n}", never)
        assert (first, second, type(second)) == (value, value, type(value))
        assert r.peek(f"k{n}").verdict == "hit"


def test_the_first_call_returns_what_hits_return(r, guard):
    assert guard.get("k", lambda: {1: (2, 3)}) == guard.get("k", never) == {"1": [2, 3]}
    assert r.peek("k").value == '{"1":[2,3]}'


@pytest.mark.parametrize("options", [{}, {"ahead": False}, {"never_stale": True}, {"lease": 600}], ids=str)
def test_the_lease_and_the_hit_are_right_whichever_command_is_sent(r, guard, options):
    r("CONFIG SET cguard.lease 3000")
    lease_left = guard.get("k", lambda: r.peek("k").ms, **options)
    assert lease_left == guard.get("k", never, **options) <= 1000 * options.get("lease", 1)
    assert (lease_left > 1000) == ("lease" in options)


def test_a_hit_is_one_command(r, guard):
    r("SET k 7")
    guard.health()
    before = r.info("stats")["total_commands_processed"]
    assert guard.get("k", never, filter="f", item=1, budget=("db", 1, 1)) == 7
    assert r.info("stats")["total_commands_processed"] == before + 2  # And the first INFO.


@pytest.mark.parametrize(
    ("options", "seconds"), [({}, 60), ({"absence_ttl": 200}, 200), ({"ttl": 20}, 20)], ids=str
)
def test_an_absence_has_its_own_ttl(r, guard, options, seconds):
    assert guard.get("k", lambda: None, jitter=0, **options) is None
    assert guard.get("k", never) is None
    assert r.peek("k") == ("negative", None, 0, left_of(seconds))


def test_an_absence_lasts_the_servers_time_and_never_outlasts_a_value(r, guard):
    r("CONFIG SET cguard.absence-ttl 600")
    for ttl, seconds in {120: 120, 6000: 600}.items():
        guard.get(f"k{ttl}", lambda: None, ttl=ttl, jitter=0)
        assert r.peek(f"k{ttl}").ms == left_of(seconds)


def test_ttl_jitter_and_stale_windows_reach_the_server(r, guard):
    guard.get("exact", Origin(), ttl=100, stale=50, jitter=0)
    assert (r.peek("exact").ms, r("PTTL exact")) == (left_of(100), left_of(150))
    guard.get("endless", Origin(), stale=math.inf)
    assert r("PTTL endless") == -1
    guard.warm([f"k{n}" for n in range(30)], Origin(), ttl=10_000)
    lives = [r.peek(f"k{n}").ms for n in range(30)]
    assert max(lives) - min(lives) > 500_000


def test_a_serializer_can_be_given(guard):
    value = {(1, 2): {3}}
    assert (
        guard.get("k", lambda: value, serializer=pickle) == guard.get("k", never, serializer=pickle) == value
    )


@pytest.mark.parametrize(
    ("value", "options"),
    [({1}, {}), ({(1, 2): 3}, {}), (1, {"serializer": types.SimpleNamespace(dumps=int, loads=int)})],
    ids=["set", "tuple-key", "not-bytes"],
)
def test_a_value_that_cannot_be_serialized_frees_the_lease(r, guard, value, options):
    with pytest.raises(SerializationError, match="loaded for 'k'"):
        guard.get("k", lambda: value, lease=600, **options)
    assert r.get("k").verdict == "miss"


def test_a_key_of_another_type_is_the_servers_error(r, guard):
    r("LPUSH k x")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.get("k", never)


def test_a_loaders_exception_reaches_its_caller_and_others_back_off(guard):
    error = redis.ConnectionError("the origin is another Redis")
    with pytest.raises(redis.ConnectionError) as raised:
        guard.get("k", Origin(error), backoff=100)
    assert raised.value is error
    with pytest.raises(Failed) as refused:
        guard.get("k", never, backoff=100)
    assert round(refused.value.retry_after * 1000) == left_of(100)


def refuse(r, refusal):
    """Options under which the key `k` is refused."""
    if refusal is Shed:
        r("CGUARD.RATELIMIT db 1 600")
        return {"budget": ("db", 1, 600)}
    token = r.lease("k")
    if refusal is Failed:
        r("CGUARD.FAIL k", token, "BACKOFF", 600)
    return {"wait": 0.05, "backoff": 600}


@pytest.mark.parametrize("refusal", [Busy, Failed, Shed])
def test_a_refusal_is_raised_or_given_to_the_fallback(r, guard, refusal):
    options = refuse(r, refusal)
    assert guard.get("k", never, fallback=type, **options) is refusal
    with pytest.raises(Refused) as raised:
        guard.get("k", never, **options)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), error.key, round(error.retry_after)) == (refusal, "k", Between(500, 660))


@pytest.mark.parametrize("refusal", [Busy, Failed, Shed])
def test_stale_on_error_takes_the_stale_value_in_place_of_a_refusal(r, guard, refusal):
    r.store_stale("k", '"old"')
    options = refuse(r, refusal)
    assert guard.get("k", never, stale=600, stale_on_error=True, **options) == "old"
    with pytest.raises(refusal):
        guard.get("k", never, never_stale=True, **options)


def test_stale_on_error_loads_first(r, guard):
    get = guard.cached("{key}", stale=600, stale_on_error=True)(lambda key: {"well": "new"}[key])
    r.store_stale("well", '"old"')
    r.store_stale("broken", '"old"')
    assert (get("well"), get("broken")) == ("new", "old")
    with pytest.raises(KeyError):
        get("cold")


@pytest.mark.parametrize("option", ["never_stale", "stale_on_error"])
def test_some_readers_wait_for_the_refresh(r, guard, option):
    r.store_stale("k", '"old"')
    token = r.lease("k")
    reader = background(guard.get, "k", never, stale=600, **{option: True})
    wait_for_waiters(r)
    r.fill("k", '"new"', token)
    assert reader.result(PATIENCE) == "new"


def test_a_failed_refresh_is_logged_and_the_stale_value_stays(r, guard, caplog):
    r.store_stale("k", '"old"')
    assert guard.get("k", Origin(OSError("down")), backoff=600) == "old"
    wait_until(lambda: "could not refresh 'k'" in caplog.text)
    assert (r.get("k", "NOSTALE").verdict, guard.get("k", never)) == ("failed", "old")


def test_a_hot_key_is_refreshed_before_it_expires(r, guard):
    token = r.lease("k")
    r.let_pass(500)  # A load this slow is refreshed in the second half of its life.
    r.fill("k", '"old"', token, "EX 3 JITTER 0")
    wait_until(lambda: r.peek("k").ms < 1400)
    assert guard.get("k", never, ahead=False) == "old"
    assert guard.stats["get"].refreshes == 0
    assert (guard.get("k", lambda: "new"), r.peek("k").value) == ("new", '"new"')
    assert (guard.stats["get"].hit, guard.stats["get"].refreshes) == (2, 1)


def test_invalidations_can_be_soft_or_held(r, guard):
    guard.get("k", Origin(), stale=600)
    guard.invalidate("k", soft=True)
    assert r.peek("k").verdict == "stale"
    guard.invalidate("k")
    assert r("EXISTS k") == 0
    held = guard.cached("held:{n}", hold=100)(lambda n: n)
    held.invalidate(n=1)
    assert (held(1), r.peek("held:1").ms) == (1, left_of(100))


def test_a_thousand_waiters_share_one_wait_and_delay_no_other_key(r, guard):
    token, connections = r.lease("k"), r.info("stats")["total_connections_received"]
    get = guard.cached("k", wait=2 * PATIENCE)(lambda: never())
    waiters = [background(get) for _ in range(1000)]
    wait_until(lambda: get.stats.waits == 1000, PATIENCE)
    wait_for_waiters(r, 1)
    assert guard.get("other", Origin()) == "row"
    r.fill("k", "[1]", token)
    values = outcomes(waiters)
    assert values == [[1]] * 1000
    assert len(set(map(id, values))) == 1000
    assert r.info("stats")["total_connections_received"] - connections <= 40


def test_beyond_the_waiting_connections_callers_poll(r, app):
    guard = app.guard(r.server, {"waiting_connections": 2}, wait=PATIENCE)
    tokens = {f"k{n}": r.lease(f"k{n}") for n in range(6)}
    waiters = [background(guard.get, key, never) for key in tokens]
    wait_until(lambda: guard.stats["get"].waits == 6)
    wait_for_waiters(r, 2)
    for key, token in tokens.items():
        r.fill(key, "1", token)
    assert outcomes(waiters) == [1] * 6


def test_an_impatient_waiter_does_not_end_the_wait_of_others(r, guard):
    token = r.lease("k")
    impatient = background(guard.get, "k", never, wait=0.5)
    wait_until(lambda: guard.stats["get"].waits == 1)
    patient = background(guard.get, "k", never, wait=PATIENCE)
    assert isinstance(impatient.exception(PATIENCE), Busy)
    r.fill("k", "1", token)
    assert patient.result(PATIENCE) == 1


@pytest.mark.parametrize("inherited", [False, True], ids=["first", "inherited"])
def test_a_caller_after_an_invalidation_does_not_join_the_older_load(r, guard, inherited):
    origin, token = Origin("v1", held=True), inherited and r.lease("k")
    old = background(guard.get, "k", origin, lease=60)
    if inherited:
        wait_for_waiters(r)
        r("CGUARD.UNLOCK k", token)
    origin.wait_for()
    r("DEL k")
    assert guard.get("k", lambda: "v2", lease=60) == "v2"
    origin.release()
    assert (old.result(PATIENCE), guard.get("k", never)) == ("v1", "v2")
    assert guard.stats["get"].fills_refused == 1


def test_callers_that_follow_a_hung_load_in_their_own_process_move_on(r, guard):
    token, hung = r.lease("k"), Origin(held=True)
    options = {"lease": 0.3, "max_load": 0.6, "wait": PATIENCE}
    leader = background(guard.get, "k", hung, **options)
    wait_for_waiters(r)
    follower = background(guard.get, "k", lambda: "second", **options)
    wait_until(lambda: guard.stats["get"].waits == 2)
    r("CGUARD.UNLOCK k", token)
    assert (follower.result(PATIENCE), leader.done()) == ("second", False)
    hung.release()
    assert leader.result(PATIENCE) == "row"


def test_a_finished_load_is_no_longer_renewed(r, guard):
    guard.get("k", Origin(), lease=0.3)
    renewals = calls(r, "cguard.extend")
    r.let_pass(300)
    assert calls(r, "cguard.extend") <= renewals + 1  # One may have been on its way.


def test_each_cached_function_has_its_own_counters(guard):
    user = guard.cached("user:{n}", backoff=600, lease=60)(lambda n: [None, "Ada"][n])
    other = guard.cached("other:{n}")(lambda n: n)
    results = [outcomes([background(user, n)])[0] for n in (0, 0, 1, 1, 1, 2, 2)]
    assert [type(result) for result in results[-2:]] == [IndexError, Failed]
    spent = user.stats.load_seconds
    assert spent > 0
    assert user.stats == Stats(
        hit=2, negative=1, miss=3, failed=1, loads=3, load_errors=1, load_seconds=spent
    )
    assert guard.stats["user:{n}"] is user.stats
    assert other.stats == Stats()


def test_the_rate_limiter(guard):
    first, second = (guard.rate_limit("api", 5, 100, cost=3) for _ in range(2))
    assert (bool(first), first.remaining, first.retry_after) == (True, 2, 0)
    assert (bool(second), second.remaining, round(second.retry_after)) == (False, 2, Between(90, 110))
    assert guard.rate_limit("api", 5, 100, cost=6).retry_after == math.inf


def test_hot_keys_and_health(start, app):
    r = start()
    guard = app.guard(r.server)
    r.pipeline(["CGUARD.GET_RO hot"] * 5000)
    ((key, rate),) = guard.hot_keys(1)
    assert (key, rate > 0) == ("hot", True)
    report = guard.health()[f"127.0.0.1:{r.server.port}"]
    assert {check["name"]: check["status"] for check in report["checks"]}["hit_ratio"] == "warn"
