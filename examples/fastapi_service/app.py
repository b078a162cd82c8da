"""The endpoints. Reads go through the guard; writes commit first, and then tell it."""

import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated

from cguard import NotDelivered, Options, Shed
from cguard.asyncio import Guard
from fastapi import Depends, FastAPI, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from . import database
from .database import ProductRow

logging.basicConfig(level=logging.INFO)

MAX_INTEGER = 2**63 - 1  # SQLite's.
ProductId = Annotated[int, Path(ge=1, le=MAX_INTEGER)]
Session = Annotated[AsyncSession, Depends(database.request_session)]

FILTER = "products:ids"
CACHING: Options = {
    "ttl": timedelta(minutes=5),
    "stale": 60,  # An expired product is served for this long while one caller reloads it.
    "filter": FILTER,  # An id that was never created costs no query.
    "audit": 0.001,  # Finds rows that the filter missed, as when a process dies just after its commit.
    "permits": ("products:database", database.POOL_SIZE),  # Loads at once, over all processes.
}
guard = Guard.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6380"))


class Draft(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    cents: int = Field(ge=0, le=MAX_INTEGER)


class Product(Draft):
    model_config = ConfigDict(from_attributes=True)

    id: int


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await database.prepare()
    async with guard:
        # Every process runs a keeper, and one at a time rebuilds. Until then the filter lets all ids through.
        guard.filter(FILTER).keep(database.all_ids, every=3600)
        yield
    await database.engine.dispose()


app = FastAPI(title="Shop", lifespan=lifespan)


@guard.cached("product:{product_id}", ignore=["session"], **CACHING)
async def get_product(session: AsyncSession, product_id: int) -> Product | None:
    row = await session.get(ProductRow, product_id)
    return Product.model_validate(row) if row else None


@app.get("/products/{product_id}")
async def read_product(session: Session, product_id: ProductId) -> Product:
    if (product := await get_product(session, product_id)) is None:
        raise HTTPException(404, "No such product")
    return product


@app.get("/products")
async def list_products(
    session: Session,
    after: Annotated[int, Query(ge=0, le=MAX_INTEGER)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> list[Product]:
    """The page's ids come from the database and its rows from the cache, so no write has a page to clear."""
    page = select(ProductRow.id).where(ProductRow.id > after).order_by(ProductRow.id).limit(limit)
    id_of = {get_product.key(id_): id_ for id_ in await session.scalars(page)}

    async def load_missing(keys: list[str]) -> dict[str, Product]:
        rows = await session.scalars(select(ProductRow).where(ProductRow.id.in_(id_of[key] for key in keys)))
        return {get_product.key(row.id): Product.model_validate(row) for row in rows}

    products = await guard.get_many(id_of, load_missing, item=lambda key: id_of[key], **CACHING)
    return [product for product in products.values() if product is not None]


@app.post("/products", status_code=201)
async def create_product(session: Session, draft: Draft) -> Product:
    session.add(row := ProductRow(**draft.model_dump()))
    await session.commit()
    with contextlib.suppress(NotDelivered):  # Redis is down. The guard sends it later, and the write stands.
        await get_product.created(row.id)
    return Product.model_validate(row)


@app.put("/products/{product_id}")
async def update_product(session: Session, product_id: ProductId, draft: Draft) -> Product:
    if (row := await session.get(ProductRow, product_id)) is None:
        raise HTTPException(404, "No such product")
    row.name, row.cents = draft.name, draft.cents
    await session.commit()
    with contextlib.suppress(NotDelivered):
        await get_product.invalidate(product_id)
    return Product.model_validate(row)


@app.exception_handler(Shed)
async def shed(_: Request, error: Shed) -> JSONResponse:
    """No permit came free in time: the database is being spared."""
    return JSONResponse(
        {"detail": error.reason}, 503, {"Retry-After": str(max(1, math.ceil(error.retry_after)))}
    )
