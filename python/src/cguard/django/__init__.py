"""A guard that knows Django's transactions, connections and models. docs/django.md explains it."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

import cguard
from cguard._cache.policy import Isolation
from cguard.django._pickles import SignedPickle, evaluated
from cguard.django._transactions import open_transactions, pool_is_held_dry

__all__ = ["Guard", "guard"]

log = logging.getLogger("cguard")

guard: "Guard"
"""Made from `settings.CGUARD` when it is first imported."""


class Guard(cguard.Guard):
    _call_loader = staticmethod(evaluated)
    _FOR_ASYNC = "cache a plain function, and call it through sync_to_async"

    def __init__(self, *args: Any, **options: Any) -> None:
        options.setdefault("serializer", SignedPickle())
        options.setdefault("around", _closing_connections)
        super().__init__(*args, **options)

    def _isolation(self, loaded: bool = False) -> Isolation:
        isolation = Isolation.SHARED
        for transaction in open_transactions():
            if loaded:
                transaction.check_for_writes()
            if transaction.has_written:
                return Isolation.PRIVATE
            if not loaded and transaction.has_snapshot():
                isolation = Isolation.SNAPSHOT
        return isolation

    def _may_wait(self) -> bool:
        """The load that this caller would wait for may itself be waiting for this caller's connection."""
        return not pool_is_held_dry()

    def _deliver(self, send: Callable[[], object]) -> None:
        """The change may be in any open transaction, so the invalidation follows each of them."""
        transactions = open_transactions()
        for transaction in transactions:
            transaction.has_written = True
            transaction.afterwards.append(functools.partial(_send_or_log, send))
        if not transactions:
            _send_or_log(send)


def _send_or_log(send: Callable[[], object]) -> None:
    """The change is committed. An error would fail a request that has succeeded, and skip its other hooks."""
    try:
        send()
    except cguard.NotDelivered as error:
        log.log(logging.WARNING if error.queued else logging.ERROR, "%s", error)
    except Exception:
        log.exception("an invalidation failed, so an old value may be served")


@contextlib.contextmanager
def _closing_connections() -> Iterator[None]:
    """Django closes a thread's connections at the end of a request, and background work has none."""
    try:
        yield
    finally:
        connections.close_all()


def _from_settings() -> Guard:
    given = getattr(settings, "CGUARD", None)
    options = {name.lower(): value for name, value in given.items()} if isinstance(given, dict) else {}
    url, client = options.pop("url", None), options.pop("client", None)
    passthrough = options.pop("passthrough", False)
    if not passthrough and (url is None) == (client is None):
        raise ImproperlyConfigured(
            'CGUARD needs a url or a client, as in CGUARD = {"url": "redis://localhost"}'
        )
    try:
        if passthrough:
            return Guard.passthrough(**options)
        return Guard.from_url(url, **options) if client is None else Guard(client, **options)
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"CGUARD: {error}") from error


_making = threading.Lock()


def __getattr__(name: str) -> Guard:
    if name != "guard":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    global guard
    with _making:
        if name not in globals():
            guard = _from_settings()
    return guard
