"""The origin. It knows nothing of the cache, and logs each query so that you can see how few arrive."""

import asyncio
import contextlib
import json
import logging
import os
import sqlite3
from collections.abc import AsyncIterator
from typing import Any

from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes only this one.

PATH = os.environ.get("SHOP_DATABASE", "shop.db")
log = logging.getLogger("shop.sql")


class Product(TypedDict):
    id: int
    name: str
    cents: int


async def query(sql: str, *parameters: object) -> list[Any]:
    """One transaction, committed by the time it returns. sqlite3 blocks, so it runs in a thread."""

    def run() -> list[Any]:
        with contextlib.closing(sqlite3.connect(PATH, timeout=30)) as connection, connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(sql, parameters)]

    log.info("%s %r", sql, parameters)
    return await asyncio.to_thread(run)


async def prepare() -> None:
    await query("CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER)")
    await query("INSERT OR IGNORE INTO products VALUES (1, 'Kettle', 2900), (2, 'Mug', 800), (3, 'Tea', 450)")


async def find(ids: list[int]) -> dict[int, Product]:
    rows = await query("SELECT * FROM products WHERE id IN (SELECT value FROM json_each(?))", json.dumps(ids))
    return {row["id"]: row for row in rows}


async def page_of_ids(after: int, limit: int) -> list[int]:
    rows = await query("SELECT id FROM products WHERE id > ? ORDER BY id LIMIT ?", after, limit)
    return [row["id"] for row in rows]


async def all_ids() -> AsyncIterator[int]:
    after = 0
    while page := await page_of_ids(after, 10_000):
        for product_id in page:
            yield product_id
        after = page[-1]


async def insert(name: str, cents: int) -> Product:
    rows: list[Product] = await query(
        "INSERT INTO products (name, cents) VALUES (?, ?) RETURNING *", name, cents
    )
    return rows[0]


async def update(product_id: int, name: str, cents: int) -> Product | None:
    rows: list[Product] = await query(
        "UPDATE products SET name = ?, cents = ? WHERE id = ? RETURNING *", name, cents, product_id
    )
    return rows[0] if rows else None
