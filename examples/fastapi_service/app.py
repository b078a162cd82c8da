"""The endpoints. Reads go through the guard; writes commit first, and then tell it."""

import contextlib
import logging
import math
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated

from cguard import NotDelivered, Options, Refused
from cguard.asyncio import Guard
from fastapi import FastAPI, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from . import database
from .database import Product

logging.basicConfig(level=logging.INFO)
log = logging.getLogger("shop")

MAX_INTEGER = 2**63 - 1  # SQLite's.
ProductId = Annotated[int, Path(ge=1, le=MAX_INTEGER)]

FILTER = "products:ids"
CACHING: Options = {
    "ttl": 300,
    "stale": 60,  # An expired product is served for this long while one caller reloads it.
    "filter": FILTER,  # An id that was never created costs no query.
    "audit": 0.001,  # Finds rows that the filter missed, as when a process dies just after its commit.
    "budget": ("products:budget", 500, 1),  # At most 500 loads a second, over all processes.
}
guard = Guard.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6380"))


class Draft(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    cents: int = Field(ge=0, le=MAX_INTEGER)


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await database.prepare()
    async with guard:
        # Every process runs a keeper, and one at a time rebuilds. Until then the filter lets all ids through.
        keeper = guard.filter(FILTER).keep(database.all_ids, every=3600)
        yield
        keeper.stop()


app = FastAPI(title="Shop", lifespan=lifespan)


@guard.cached("product:{product_id}", **CACHING)
async def get_product(product_id: int) -> Product | None:
    return (await database.find([product_id])).get(product_id)


@app.get("/products/{product_id}")
async def read_product(product_id: ProductId) -> Product:
    if (product := await get_product(product_id)) is None:
        raise HTTPException(404, "No such product")
    return product


@app.get("/products")
async def list_products(
    after: Annotated[int, Query(ge=0, le=MAX_INTEGER)] = 0, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> list[Product]:
    """The page's ids come from the database and its rows from the cache, so no write has a page to clear."""
    id_of = {get_product.key(id_): id_ for id_ in await database.page_of_ids(after, limit)}

    async def load_missing(keys: list[str]) -> dict[str, Product]:
        found = await database.find([id_of[key] for key in keys])
        return {get_product.key(id_): product for id_, product in found.items()}

    products = await guard.get_many(id_of, load_missing, item=lambda key: id_of[key], **CACHING)
    return [product for product in products.values() if product is not None]


@app.post("/products", status_code=201)
async def create_product(draft: Draft) -> Product:
    product = await database.insert(draft.name, draft.cents)
    await after_commit(get_product.created(product["id"]))
    return product


@app.put("/products/{product_id}")
async def update_product(product_id: ProductId, draft: Draft) -> Product:
    if (product := await database.update(product_id, draft.name, draft.cents)) is None:
        raise HTTPException(404, "No such product")
    await after_commit(get_product.invalidate(product_id))
    return product


async def after_commit(notice: Awaitable[None]) -> None:
    """The write stands even if Redis is down: an error would make the caller repeat it."""
    try:
        await notice
    except NotDelivered as error:
        log.warning("%s", error)


@app.exception_handler(Refused)
async def refused(_: Request, error: Refused) -> JSONResponse:
    """Busy, Failed or Shed: the database is being spared."""
    return unavailable(error.reason, error.retry_after)


@app.exception_handler(sqlite3.OperationalError)
async def database_failed(_: Request, error: sqlite3.OperationalError) -> JSONResponse:
    """Only the caller that ran the load gets its exception. The others are refused."""
    log.error("a query failed", exc_info=error)
    return unavailable("the database failed", 1)


def unavailable(reason: str, seconds: float) -> JSONResponse:
    return JSONResponse({"detail": reason}, 503, {"Retry-After": str(max(1, math.ceil(seconds)))})
