"""Only silence is an outage: not a stall, a distance, a slow login, a narrow link or a full server."""

import contextlib
import socket
import threading

import cguard
import pytest
import redis
from adapter import PATIENCE, Origin, background, never, outcomes, timed
from faults import calls, frozen, wait_for_redis, wait_for_waiters
from network import Network

from harness import wait_until

HOST = "127.0.0.1"
DEFAULT = {"timeout": cguard.Settings().timeout}


class Provider(redis.CredentialProvider):
    """Calls `before` each time that it is asked."""

    def __init__(self, before):
        self.before = before

    def get_credentials(self):
        self.before()
        return "default", "secret"


def pause(seconds):
    threading.Event().wait(seconds)


def client_with(app, r, before):
    return app.redis.Redis(host=HOST, port=r.server.port, credential_provider=Provider(before))


@pytest.fixture
def locked(start):
    r = start("--enable-debug-command", "yes")
    r.pipeline(["CONFIG SET requirepass secret", "SET k 1"])
    return r


def test_a_stall_of_half_a_second_costs_no_load_no_invalidation_and_no_rebuild(start, app):
    r = start("--enable-debug-command", "yes")
    r("MSET", *(word for n in range(20) for word in (f"k:{n}", n)))

    def stall():
        guard, stalls = app.guard(r.server, DEFAULT), threading.Event()
        wait_for_redis(guard)

        def ids():
            yield 1
            begun.set()
            stalls.wait(PATIENCE)
            yield 2

        begun = threading.Event()
        jobs = [background(guard.filter("ids").rebuild, lambda: list(ids()))]
        begun.wait(PATIENCE)
        sleep = background(timed, r, "DEBUG SLEEP 0.5")
        pause(0.02)
        stalls.set()
        jobs += [background(guard.get, f"k:{n}", never) for n in range(20)]
        jobs += [background(guard.invalidate, f"other:{n}") for n in range(20)]
        results = outcomes(jobs)
        # On a busy machine the stall can be longer than was asked for. Then it is tried again.
        return sleep.result(PATIENCE)[1] < 0.6 and results

    assert wait_until(stall, 60) == [2, *range(20), *[None] * 20]


def test_a_distant_server_with_a_password_a_database_and_a_name(locked, app):
    locked.pipeline(["SELECT 3", "SET k 3"])
    # The login as a whole takes longer than the timeout, and each step a good deal less.
    with Network(locked.server, delay=0.3) as far:
        guard = app.guard(f"redis://:secret@{HOST}:{far.port}/3?client_name=shop", {"timeout": 1.5})
        assert guard.get("k", never) == 3


def test_a_credential_provider_may_take_most_of_the_timeout(locked, app):
    guard = app.guard(client_with(app, locked, lambda: pause(0.9)), {"timeout": 1.5})
    assert outcomes([background(guard.get, "k", never) for _ in range(10)]) == [1] * 10


def test_a_credential_provider_that_is_slower_than_the_timeout_still_leads_to_hits(locked, app):
    guard = app.guard(client_with(app, locked, lambda: pause(0.6)), {"timeout": 0.4})
    wait_until(lambda: outcomes([background(guard.get, "k", Origin()) for _ in range(10)]) == [1] * 10)


@pytest.mark.parametrize("error", [RuntimeError, OSError, redis.ConnectionError, redis.ResponseError])
def test_a_credential_provider_that_fails_during_an_outage_is_asked_again(locked, app, error):
    errors = []

    def fail_if_told():
        if errors:
            raise errors.pop()

    guard = app.guard(client_with(app, locked, fail_if_told), {"timeout": 0.4})
    wait_for_redis(guard)
    with frozen(locked.server):
        assert guard.get("k", Origin()) == "row"
        errors.append(error("no token today"))
        wait_until(lambda: not errors)
    wait_until(lambda: guard.get("k", Origin()) == 1)


def test_a_resolver_that_hangs_holds_no_caller(r, app, monkeypatch):
    r("SET k 1")
    resolve, answers = socket.getaddrinfo, threading.Event()

    def slowly(host, *args, **options):
        if host == "cache.test":
            answers.wait(PATIENCE)
        return resolve(HOST, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    guard = app.guard(f"redis://cache.test:{r.server.port}", {"timeout": 0.4})
    assert background(guard.get, "k", Origin(), local=600).result(PATIENCE / 2) == "row"
    answers.set()
    wait_until(lambda: guard.get("k", Origin()) == 1)


def test_a_value_that_takes_longer_than_the_timeout_to_cross_the_link_is_cached(r, app):
    value = "v" * 20_000_000
    with Network(r.server, rate=12_500_000) as narrow:
        guard = app.guard(narrow, {"timeout": 1.2}, lease=600)
        assert guard.get("k", lambda: value) == guard.get("k", never) == value
    assert guard.stats["get"].degraded == 0


def test_a_server_at_maxclients_is_used_over_the_one_connection_that_it_gave(start, app, caplog):
    r = start()
    r("SET k 1")
    guard = app.guard(r.server)
    assert guard.get("k", never) == 1
    r("CONFIG SET maxclients", r.info("clients")["connected_clients"])
    origin = Origin(held=True)
    cold = [background(guard.get, "cold", origin) for _ in range(5)]
    origin.wait_for()
    reads = [background(guard.get, "k", never, local=n % 2) for n in range(20)]
    assert outcomes([*reads, background(lambda: len(guard.health()))]) == [1] * 21
    origin.release()
    assert (outcomes(cold), origin.loads, "is down" in caplog.text) == (["row"] * 5, 1, False)
    assert r.info("stats")["rejected_connections"] > 0


def test_a_server_that_has_no_room_at_all_is_an_outage_that_ends(start, app, caplog):
    r = start()
    r.pipeline(["SET k 1", "CONFIG SET maxclients 1"])
    guard = app.guard(r.server)
    assert (guard.get("k", Origin()), "is down" in caplog.text) == ("row", True)
    r("CONFIG SET maxclients 100")
    wait_until(lambda: guard.get("k", Origin()) == 1)


def test_a_balancer_with_no_server_behind_it_is_an_outage_that_ends(r, app):
    r("SET k 1")
    with Network(None) as balancer:
        guard = app.guard(balancer)
        assert [guard.get("k", Origin()) for _ in range(100)] == ["row"] * 100
        assert balancer.accepted < 100, "callers do not try while the breaker is open"
        balancer.server = r.server
        wait_until(lambda: guard.get("k", Origin()) == 1)


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"+OK\r\n", b"-MOVED nowhere\r\n"])
def test_something_that_is_not_redis_is_an_outage_whose_cause_is_logged(app, answer, caplog):
    def serve(listener):
        while True:
            with listener.accept()[0] as client:
                while client.recv(65536):
                    client.sendall(answer)

    with socket.create_server((HOST, 0)) as listener:
        background(serve, listener)
        with app.guard(f"redis://{HOST}:{listener.getsockname()[1]}") as guard:
            assert guard.get("k", Origin()) == "row"
        listener.shutdown(socket.SHUT_RDWR)
    assert "does not speak Redis's protocol" in caplog.text


@contextlib.contextmanager
def busy_with_a_script(r):
    r("CONFIG SET busy-reply-threshold 10")
    with contextlib.closing(r.peer()) as other:
        other.send("EVAL", "while true do end", 0)
        wait_until(lambda: "BUSY" in str(background(r, "PING").exception(PATIENCE)))
        yield
        r("SCRIPT KILL")


@contextlib.contextmanager
def loading(r):
    r("DEBUG POPULATE 2000")
    r("CONFIG SET key-load-delay 5000 loading-process-events-interval-bytes 1024")
    with contextlib.closing(r.peer()) as other:
        other.send("DEBUG RELOAD")
        wait_until(lambda: r.info("persistence")["loading"])
        yield
        r("CONFIG SET key-load-delay 0")
        other.receive()


@pytest.mark.parametrize("connected", [False, True], ids=["in-the-login", "in-a-read"])
@pytest.mark.parametrize("state", [busy_with_a_script, loading])
def test_a_server_that_answers_but_does_not_serve_is_an_outage_that_ends(start, app, state, connected):
    r = start("--enable-debug-command", "yes")
    r.pipeline(["SELECT 1", "SET k 1"])
    guard = app.guard(f"{r.server.url}/1?client_name=shop")
    if connected:
        assert guard.get("k", never) == 1
    with state(r):
        assert guard.get("k", Origin()) == "row"
    wait_until(lambda: guard.get("k", Origin()) == 1)


def test_a_connection_that_breaks_opens_no_breaker_and_its_invalidation_is_resent(start, app, caplog):
    r = start()
    r("SET k 1")
    guard = app.guard(r.server)
    assert guard.get("k", never) == 1
    r("CLIENT PAUSE 100000 WRITE")
    invalidation = background(guard.invalidate, "k")
    wait_until(lambda: r.info("clients")["blocked_clients"])
    r.pipeline(["CLIENT KILL TYPE normal", "CLIENT UNPAUSE"])
    assert (invalidation.result(PATIENCE), r("EXISTS k"), "is down" in caplog.text) == (None, 0, False)


def test_connections_stay_within_the_settings_and_are_reused(start, app):
    r = start()
    guard = app.guard(r.server, {"connections": 2, "waiting_connections": 4}, lease=600)
    before = r.info("stats")["total_connections_received"]
    for wave in range(4):
        tokens = {f"k:{wave}:{n}": r.lease(f"k:{wave}:{n}") for n in range(20)}
        callers = [background(guard.get, key, never) for key in tokens]
        wait_for_waiters(r, 4)
        for key, token in tokens.items():
            r.fill(key, "1", token)
        assert outcomes(callers) == [1] * 20
    assert r.info("stats")["total_connections_received"] - before <= 2 + 4 + 1
    assert calls(r, "cguard.set") == 80
