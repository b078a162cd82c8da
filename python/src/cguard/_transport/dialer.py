"""Opens a connection to one server and logs in. Each step may take its time, as long as it is not silent."""

import re
import socket
import ssl
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
import redis.asyncio

from cguard._runtime import Command, Wire
from cguard._runtime.threads import run
from cguard._runtime.wire import Broken, NotRedis, error_code
from cguard._transport.contract import Context, checked
from cguard._transport.source import TLS_CONNECTIONS, Address, Source

NOT_SERVING = {"LOADING", "BUSY", "MASTERDOWN"}
_PASSING = ("max number of clients", "problem with LDAP")
_BAD_CERTIFICATE = re.compile("CERTIFICATE|UNKNOWN_CA")
"""In OpenSSL's names for either side's refusal of the other."""


def is_misconfiguration(error: object) -> bool:
    """Whether the login has failed for a reason that will not pass by itself."""
    refused = isinstance(error, (redis.ResponseError, redis.AuthenticationError))
    return refused and error_code(error) not in NOT_SERVING and not str(error).startswith(_PASSING)


def _tls_context(connection: Any) -> ssl.SSLContext:
    if isinstance(connection, redis.asyncio.SSLConnection):
        return connection.ssl_context.get()
    option = partial(getattr, connection)  # Older versions of redis-py lack some.
    context = ssl.create_default_context()
    context.check_hostname = connection.check_hostname
    context.verify_mode = option("cert_reqs")
    for flag in option("ssl_include_verify_flags", None) or ():
        context.verify_flags |= flag
    for flag in option("ssl_exclude_verify_flags", None) or ():
        context.verify_flags &= ~flag
    if connection.certfile:
        context.load_cert_chain(connection.certfile, connection.keyfile, connection.certificate_password)
    if connection.ca_certs or connection.ca_path or connection.ca_data:
        context.load_verify_locations(connection.ca_certs, connection.ca_path, connection.ca_data)
    context.minimum_version = option("ssl_min_version", None) or context.minimum_version
    if ciphers := option("ssl_ciphers", None):
        context.set_ciphers(ciphers)
    return context


class Dialer:
    def __init__(self, source: Source, address: Address, context: Context) -> None:
        self.steps = 0
        """Counts the steps that have ended, for those who wait to see that there is progress."""
        self._source, self._address = source, address
        self._runtime, self._timeout = context.runtime, context.limits.timeout
        self._tls: ssl.SSLContext | None = None

    async def connect(self, db: int | None = None) -> Wire:
        connection = self._source.describe(self._address)
        connection.db = connection.db if db is None else db
        # The context is kept only while it works, so that certificates that were renewed on disk are read.
        secure, tls, wire = isinstance(connection, TLS_CONNECTIONS), self._tls, None
        try:
            if secure and not tls:
                tls = self._tls = await self._runtime.offload(partial(_tls_context, connection))
            sock = await self._runtime.offload(partial(self._open, connection))
            self.steps += 1
            wire = await self._runtime.wire(sock, tls, self._address[0], self._timeout)
            self.steps += 1
            await self._greet(wire, connection)
        except BaseException as error:
            self._tls = None
            if wire:
                wire.close()
            if (
                secure
                and isinstance(error, (OSError, Broken))
                and (not tls or _BAD_CERTIFICATE.search(str(error)))
            ):
                problem = "a certificate is not trusted" if tls else "cannot read the ssl_ files"
                raise redis.AuthenticationError(f"{self._address[0]}: {problem}: {error}") from error
            raise
        return wire

    def _open(self, connection: Any) -> socket.socket:
        if not self._address[1]:
            with socket.socket(socket.AF_UNIX) as sock:
                sock.settimeout(self._timeout)
                sock.connect(self._address[0])
                return sock.dup()
        host, port = self._address
        if family := connection.socket_type:
            host = str(socket.getaddrinfo(host, port, family)[0][4][0])
        sock = socket.create_connection((host, port), self._timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if connection.socket_keepalive:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in connection.socket_keepalive_options.items():
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return sock

    async def _greet(self, wire: Wire, connection: Any) -> None:
        """One round trip by default. It ends with HELLO, as a full server accepts and then refuses."""
        login = []
        if connection.redis_connect_func:
            await self._run_hook(wire, connection)
        else:
            login = await self._login(connection)
        *_, hello = await self._exchange(wire, [*login, (b"HELLO", 2)])
        if not isinstance(hello, list):
            raise NotRedis(f"it answers HELLO with {hello!r:.50}")

    async def _exchange(self, wire: Wire, commands: list[Command]) -> list[Any]:
        replies = await wire.exchange(commands) if commands else []
        if commands and commands[0][0] == b"AUTH" and "without any password" in str(replies[0]):
            raise redis.AuthenticationError(str(replies[0]))
        replies = [checked(reply) for reply in replies]
        self.steps += 1
        return replies

    async def _login(self, connection: Any) -> list[Command]:
        credentials = (connection.username, connection.password or "")[not connection.username :]
        if provider := connection.credential_provider:
            base = getattr(redis.CredentialProvider, "get_credentials_async", None)
            if self._runtime.is_async and getattr(type(provider), "get_credentials_async", base) is not base:
                credentials = await provider.get_credentials_async()
            else:
                credentials = await self._runtime.offload(provider.get_credentials)
            self.steps += 1
        commands: list[Command] = [(b"AUTH", *credentials)] if any(credentials) else []
        if connection.client_name:
            commands.append((b"CLIENT", b"SETNAME", connection.client_name))
        if connection.db:
            commands.append((b"SELECT", connection.db))
        return commands

    async def _run_hook(self, wire: Wire, connection: Any) -> None:
        """Runs the application's `redis_connect_func`, with the connection's methods led to our wire."""
        unsent: deque[Command] = deque()

        async def on_connect(*_: Any, **__: Any) -> None:
            await self._exchange(wire, await self._login(connection))

        async def send_command(name: str | bytes, *args: Any, **_: Any) -> None:
            unsent.append((*name.split(), *args))

        async def read_response(*_: Any, **__: Any) -> Any:
            (reply,) = await self._exchange(wire, [unsent.popleft()])
            return connection.encoder.decode(reply)

        def adapted(method: Callable[..., Any]) -> Callable[..., Any]:
            return method if self._runtime.is_async else lambda *args, **kwargs: run(method(*args, **kwargs))

        connection.send_command, connection.read_response = adapted(send_command), adapted(read_response)
        connection.on_connect = adapted(on_connect)
        await self._runtime.call(connection.redis_connect_func, connection)
        await self._exchange(wire, list(unsent))
