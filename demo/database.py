"""The origin: a SQLite database of products, behind a small connection pool.

SQLite answers in microseconds, so each query also holds its connection for as long as it would
across a network. That and the pool are what make an overload felt.
"""

import queue
import sqlite3
import time
from contextlib import closing
from pathlib import Path

PRODUCTS = 20_000
BESTSELLER = 0
PROCESSES = 4
POOL_SIZE = 4
QUERY_SECONDS = 0.005
BESTSELLER_QUERY_SECONDS = 0.1


def expected_row(product: int) -> str | None:
    """What a caller must get, known without asking the database."""
    return f"Product {product},{_cents(product)}" if product < PRODUCTS else None


def create(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER)")
        rows = ((product, f"Product {product}", _cents(product)) for product in range(PRODUCTS))
        connection.executemany("INSERT INTO products VALUES (?, ?, ?)", rows)


def all_rows(path: Path) -> dict[int, str]:
    with closing(sqlite3.connect(path)) as connection:
        return {row[0]: _text(row) for row in connection.execute("SELECT * FROM products")}


class Pool:
    """One process's connections. It notes when each query was asked for, and when it was answered."""

    def __init__(self, path: Path, query_seconds: float) -> None:
        self.asked_at: list[float] = []
        self.answered_at: list[float] = []
        self._query_seconds = query_seconds
        self.made_up: list[int] = []
        self._idle: queue.Queue[sqlite3.Connection] = queue.Queue()
        for _ in range(POOL_SIZE):
            self._idle.put(sqlite3.connect(path, check_same_thread=False))

    def query(self, product: int) -> str | None:
        self.asked_at.append(time.monotonic())
        connection = self._idle.get()
        try:
            time.sleep(BESTSELLER_QUERY_SECONDS if product == BESTSELLER else self._query_seconds)
            row = connection.execute("SELECT * FROM products WHERE id = ?", (product,)).fetchone()
        finally:
            self._idle.put(connection)
            self.answered_at.append(time.monotonic())
        if row is None:
            self.made_up.append(product)
            return None
        return _text(row)

    def close(self) -> None:
        for _ in range(POOL_SIZE):
            self._idle.get().close()


def _text(row: tuple[int, str, int]) -> str:
    return f"{row[1]},{row[2]}"


def _cents(product: int) -> int:
    return 100 + product * 37 % 9900
