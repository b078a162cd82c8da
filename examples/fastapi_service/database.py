"""The origin. It knows nothing of the cache, and logs each query so that you can see how few arrive."""

import logging
import os
from collections.abc import AsyncIterator

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.schema import CreateTable

POOL_SIZE = 5

logging.getLogger("sqlalchemy.engine").setLevel(logging.INFO)
engine = create_async_engine(
    f"sqlite+aiosqlite:///{os.environ.get('SHOP_DATABASE', 'shop.db')}",
    pool_size=POOL_SIZE,
    connect_args={"timeout": 30},
)
new_session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class ProductRow(Base):
    __tablename__ = "products"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    cents: Mapped[int]


async def prepare() -> None:
    table, rows = Base.metadata.tables["products"], [(1, "Kettle", 2900), (2, "Mug", 800), (3, "Tea", 450)]
    async with engine.begin() as connection:
        await connection.execute(CreateTable(table, if_not_exists=True))
        await connection.execute(insert(table).values(rows).on_conflict_do_nothing())


async def request_session() -> AsyncIterator[AsyncSession]:
    """It takes a connection only at its first query, so a hit takes none."""
    async with new_session() as session:
        yield session


async def all_ids() -> AsyncIterator[int]:
    async with new_session() as session:
        async for product_id in await session.stream_scalars(select(ProductRow.id)):
            yield product_id
