"""Existing clients, and how they are configured."""

import socket
import subprocess
from functools import partial

import cguard
import pytest
import redis
from adapter import PATIENCE, Origin, background, never, outcomes
from cguard import ModuleMissing
from faults import wait_for_waiters

from harness import wait_until

HOST = "127.0.0.1"


def exercise(guard, r):
    """Each kind of traffic: a load, a hit, a batch, a wait, an error, an invalidation link and a lock."""
    assert guard.get("k:a", lambda: "é") == guard.get("k:a", never) == "é"
    assert guard.get_many(["k:a", "k:b"], lambda _: {}) == {"k:a": "é", "k:b": None}
    token = r.lease("k:c")
    waiter = background(guard.get, "k:c", never)
    wait_for_waiters(r)
    r.let_pass(300)  # Longer than one poll.
    r.fill("k:c", f'"{"x" * 200_000}"', token)
    assert waiter.result(PATIENCE) == "x" * 200_000
    r("LPUSH k:list x")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.get("k:list", never)
    wait_until(lambda: guard.get("k:a", never, local=600) and guard.stats["get"].local_hits)
    r("SET k:a 2")
    wait_until(lambda: guard.get("k:a", never, local=600) == 2)
    with guard.lock("k:job") as lock:
        assert r("GET k:job") == str(lock.token)
    assert guard.stats["get"].degraded == 0


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": 2},
        {"protocol": 2, "decode_responses": True},
        {"protocol": 3, "decode_responses": True, "encoding": "latin-1"},
        {"protocol": 3, "socket_timeout": 0.001, "max_connections": 1},
    ],
    ids=["resp2", "resp2-decoded", "resp3-decoded", "resp3-impatient"],
)
def test_a_clients_protocol_decoding_and_limits_do_not_matter(r, app, options):
    exercise(app.guard(app.redis.Redis(host=HOST, port=r.server.port, **options)), r)


def test_a_connect_function_does_the_login(start, app):
    r = start()
    r("CONFIG SET requirepass secret")
    replies = []

    def log_in(connection):
        connection.send_command("AUTH", "secret")
        replies.append(connection.read_response())
        connection.on_connect()

    async def log_in_awaited(connection):
        await connection.send_command("AUTH", "secret")
        replies.append(await connection.read_response())
        await connection.on_connect()

    hook = log_in if app.name == "threads" else log_in_awaited
    options = {"redis_connect_func": hook, "client_name": "shop", "decode_responses": True}
    exercise(app.guard(app.redis.Redis(host=HOST, port=r.server.port, **options)), r)
    assert (set(replies), "name=shop" in r("CLIENT LIST")) == ({"OK"}, True)


def test_a_client_whose_way_of_connecting_cannot_be_copied_is_refused(app):
    class Tunnelled(app.redis.Connection):
        def connect(self):
            raise AssertionError

    with pytest.raises(TypeError, match="Tunnelled connects in its own way"):
        app.guard(app.redis.Redis(connection_pool=app.redis.ConnectionPool(connection_class=Tunnelled)))
    with pytest.raises(ValueError, match="OCSP"):
        cguard.Guard(redis.Redis(host=HOST, ssl=True, ssl_validate_ocsp=True))


def test_a_login_that_the_server_turns_down_says_why(r, app):
    for place, error, text in (
        (f"{HOST}:{r.server.port}/99", redis.ResponseError, "DB index is out of range"),
        (f"{HOST}:{r.server.port}?client_name=a+b", redis.ResponseError, "Client names"),
        (f":needless@{HOST}:{r.server.port}", redis.AuthenticationError, "without any password"),
    ):
        with pytest.raises(error, match=text):
            app.guard(f"redis://{place}").get("k", never)


def test_a_password_that_changes_is_raised_until_it_is_right_again(start, app):
    r = start()
    r.pipeline(["CONFIG SET requirepass old", "SET k 1"])
    guard = app.guard(f"redis://:old@{HOST}:{r.server.port}")
    assert guard.get("k", never) == 1
    r.pipeline(["CONFIG SET requirepass new", "CLIENT KILL TYPE normal"])
    wait_until(lambda: isinstance(background(guard.health).exception(PATIENCE), redis.AuthenticationError))
    r("CONFIG SET requirepass old")
    assert guard.get("k", never) == 1


def test_the_database_and_the_name_are_kept(r, app):
    r("SELECT 3")
    exercise(app.guard(f"{r.server.url}/3?client_name=shop"), r)
    assert ("name=shop" in r("CLIENT LIST"), list(r.info("keyspace"))) == (True, ["db3"])


def test_a_unix_socket(start, app):
    r = start("--unixsocket", "redis.sock")
    exercise(app.guard(f"unix://{r.server.dir}/redis.sock"), r)


def test_a_user_limited_to_its_own_keys(start, app):
    r = start()
    r("ACL SETUSER app on >secret ~k:* +@all -@admin -@dangerous")
    r("CONFIG SET requirepass other")
    exercise(app.guard(app.redis.Redis(host=HOST, port=r.server.port, username="app", password="secret")), r)
    assert r("ACL LOG") == []


def test_a_wrong_password_is_not_an_outage(start, app):
    r = start()
    r("CONFIG SET requirepass secret")
    for credentials in ("", ":wrong@"):
        guard = app.guard(f"redis://{credentials}{HOST}:{r.server.port}")
        for call in (partial(guard.get, "k", never), partial(guard.get, "k", never, local=1), guard.health):
            with pytest.raises(redis.AuthenticationError):
                call()
    exercise(app.guard(f"redis://:secret@{HOST}:{r.server.port}"), r)


def test_a_server_without_the_module_says_how_to_load_it(start, app):
    guard = app.guard(start(module=False).server)
    for call in (
        lambda: guard.get("k", never),
        lambda: guard.get_many(["k"], never),
        lambda: guard.invalidate("k"),
        lambda: guard.filter("ids").rebuild([1]),
        guard.lock("job").__enter__,
        guard.health,
    ):
        with pytest.raises(ModuleMissing, match="loadmodule"):
            call()


@pytest.fixture
def tls(start, tmp_path):
    """A server that asks for a client certificate, and the options that reach it."""
    key, cert = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    request = f"req -x509 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:{HOST}"
    request += " -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    r = start()
    if not r.config("tls-port"):
        pytest.skip("this server was built without TLS")
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    r("CONFIG SET tls-key-file", key, "tls-cert-file", cert, "tls-ca-cert-file", cert, "tls-port", port)
    return r, {"host": HOST, "port": port, "ssl": True, "ssl_keyfile": key, "ssl_certfile": cert}


def test_tls(app, tls):
    r, options = tls
    exercise(app.guard(app.redis.Redis(ssl_ca_certs=options["ssl_certfile"], **options)), r)


def test_a_long_wait_on_a_new_tls_connection_is_no_outage(app, tls):
    r, options = tls
    client = app.redis.Redis(ssl_ca_certs=options["ssl_certfile"], **options)
    guard = app.guard(client, {"timeout": 1.5, "connections": 1}, wait=PATIENCE)
    tokens = {key: r.lease(key) for key in "abcd"}
    waiters = [background(guard.get, key, Origin("direct")) for key in tokens]
    wait_for_waiters(r, 4)
    r.let_pass(1700)
    for key, token in tokens.items():
        r.fill(key, "1", token)
    assert outcomes(waiters) == [1] * 4


def test_an_untrusted_certificate_is_an_error_and_no_outage(app, tls):
    r, options = tls
    with pytest.raises(redis.AuthenticationError, match="CERTIFICATE_VERIFY_FAILED"):
        app.guard(app.redis.Redis(**options)).get("k", never)
    assert r("KEYS *") == []


def test_a_certificate_file_that_is_missing_is_an_error_and_no_outage(app, tls):
    with pytest.raises(redis.AuthenticationError, match="cannot read the ssl_ files"):
        app.guard(app.redis.Redis(ssl_ca_certs="missing.pem", **tls[1])).get("k", never)


def test_a_server_that_wants_a_clients_certificate_says_so(app, tls):
    _, options = tls
    client = app.redis.Redis(host=HOST, port=options["port"], ssl=True, ssl_ca_certs=options["ssl_certfile"])

    def error():  # The server's reset may overtake its reason.
        with app.guard(client) as guard:
            return background(guard.health).exception(PATIENCE)

    wait_until(lambda: isinstance(error(), redis.AuthenticationError))


def test_a_certificate_for_another_host_passes_only_if_the_client_does_not_check(app, tls):
    r, options = tls
    options |= {"host": "localhost", "ssl_ca_certs": options["ssl_certfile"]}
    with pytest.raises(redis.AuthenticationError, match="mismatch"):
        app.guard(app.redis.Redis(ssl_check_hostname=True, **options)).get("k", never)
    value = "v" * 1_000_000
    guard = app.guard(app.redis.Redis(ssl_check_hostname=False, **options))
    assert (guard.get("k", lambda: value), guard.get("k", never), r("EXISTS k")) == (value, value, 1)
