"""What this thread's database transactions have done so far, and what is to follow them.

`transaction.on_commit` is not enough. It cannot tell that a transaction has written, refuses to work
outside `atomic`, and drops its remaining hooks when one raises. So each connection gets an execute wrapper,
which sees its statements, and its `commit`, `rollback` and `close` are wrapped to see the end.
"""

import contextlib
import functools
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

_FIRST_WORD = re.compile(r"(?:[\s(]|/\*.*?\*/|--[^\n]*)*(\w*)", re.DOTALL)
_CONTROL = {"SAVEPOINT", "RELEASE", "ROLLBACK", "BEGIN", "SHOW", "SET"}
_QUERY = {"SELECT", "WITH", "VALUES"}
# Row locks count as writes: another caller's load might wait for them, while this one waits for its lease.
_CHANGE = re.compile(r'(?<!["`])\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|FOR (?:KEY )?SHARE)\b', re.IGNORECASE)

_levels: dict[tuple[str, object], bool] = {}
"""Whether a database's transactions keep a snapshot, by its alias and the level that its driver asks for."""
_unsettled: set[str] = set()
"""Aliases on which a session has changed its level, so that each transaction must be asked."""


class Transaction:
    """Stays with one connection, and starts afresh when each of its transactions ends."""

    def __init__(self, database: Any) -> None:
        self.database = database
        self.afterwards: list[Callable[[], None]] = []
        self._reset()
        self.has_written = self.is_open  # Its past is unknown.
        database.execute_wrappers.insert(0, self._execute)  # Django's own context manager pops the last.
        for name in ("commit", "rollback", "close"):
            setattr(database, name, functools.partial(self._end_with, getattr(database, name)))

    def _reset(self) -> None:
        self.has_written = self._has_read = self._set_its_level = False
        self._keeps_snapshot: bool | None = None

    @property
    def is_open(self) -> bool:
        database = self.database
        return not (database.autocommit or database.connection is None or database.closed_in_transaction)

    def has_snapshot(self) -> bool:
        """Whether its queries see the database as it was at some earlier moment."""
        if self._has_read and self._keeps_snapshot is None:
            self._keeps_snapshot = self._level_keeps_snapshot()
        return self._has_read and bool(self._keeps_snapshot)

    def check_for_writes(self) -> None:
        """Asks PostgreSQL, which also knows of writes by COPY and by functions that a query called."""
        if self.database.vendor == "postgresql" and not self.has_written:
            self.has_written = self._ask("SELECT pg_current_xact_id_if_assigned() IS NULL") is not True

    def _level_keeps_snapshot(self) -> bool:
        database = self.database
        if database.vendor not in ("postgresql", "sqlite"):
            level = getattr(database, "isolation_level", "read committed")
            return level != "read committed" or self._set_its_level or database.alias in _unsettled
        key = (database.alias, database.connection.isolation_level)
        is_usual = not (self._set_its_level or database.alias in _unsettled)
        if is_usual and key in _levels:
            return _levels[key]
        # Outside WAL mode, SQLite lets no write commit while a transaction reads.
        answer = self._ask(
            "PRAGMA journal_mode" if database.vendor == "sqlite" else "SHOW transaction_isolation"
        )
        keeps = answer in ("repeatable read", "serializable", "wal", None)
        if is_usual and answer:
            _levels[key] = keeps
        return keeps

    def _ask(self, query: str) -> Any:
        """Through the driver, so that Django does not count it. None in a failed transaction."""
        try:
            with contextlib.closing(self.database.connection.cursor()) as cursor:
                cursor.execute(query)
                return cursor.fetchone()[0]
        except self.database.Database.Error:
            return None

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if not self.has_written:
            self._note(sql if isinstance(sql, str) else "")
        return execute(sql, *rest)

    def _note(self, sql: str) -> None:
        word = _first_word(sql)
        if word == "SET" and "ISOLATION" in (words := sql.upper()):
            self._keeps_snapshot = None
            if re.search(r"SET\s+(TRANSACTION|LOCAL)\b", words):
                self._set_its_level = True
            else:
                _unsettled.add(self.database.alias)
        if self.database.autocommit or word in _CONTROL:
            return
        self._has_read = True
        self.has_written = word not in _QUERY or bool(_CHANGE.search(sql))

    def _end_with(self, end: Callable[[], None]) -> None:
        """What was to follow runs however it ends: after a failed commit, nobody knows what was kept."""
        try:
            end()
        finally:
            if not self.database.in_atomic_block or self.database.closed_in_transaction:
                self._reset()
                jobs, self.afterwards = self.afterwards, []
                for job in jobs:
                    job()


def _first_word(sql: str) -> str:
    match = _FIRST_WORD.match(sql)
    return match[1].upper() if match else ""


class _Thread(threading.local):
    """Django's connections belong to threads too. Its own list of them takes microseconds to read."""

    @functools.cached_property
    def transactions(self) -> list[weakref.ref[Transaction]]:
        """It starts with the connections from before this module was imported. An alias may have several."""
        return [_transaction_of(each) for each in connections.all(initialized_only=True)]


def _transaction_of(database: Any) -> weakref.ref[Transaction]:
    if not hasattr(database, "_cguard_transaction"):
        database._cguard_transaction = Transaction(database)
    return weakref.ref(database._cguard_transaction)


_thread = _Thread()


def _connected(connection: Any, **_: object) -> None:
    new = _transaction_of(connection)
    _thread.transactions = [new, *(each for each in _thread.transactions if each() and each != new)]


connection_created.connect(_connected)


def open_transactions() -> list[Transaction]:
    return [transaction for each in _thread.transactions if (transaction := each()) and transaction.is_open]


def pool_is_held_dry() -> bool:
    """Whether this thread holds a connection of a pool that has no more to give."""
    for database in (transaction.database for each in _thread.transactions if (transaction := each())):
        if (
            database.connection is not None
            and database.vendor == "postgresql"
            and getattr(database, "pool", None)
        ):
            counts = database.pool.get_stats()
            if not counts["pool_available"] and counts["pool_size"] >= counts["pool_max"]:
                return True
    return False
