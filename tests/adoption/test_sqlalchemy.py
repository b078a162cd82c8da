"""The guards beside SQLAlchemy's sessions and their pool."""

import asyncio
import contextvars
import dataclasses
import itertools
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import cguard
import cguard.asyncio
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from harness import wait_until

POOL = {"pool_size": 1, "max_overflow": 1, "pool_timeout": 20}
POOL_SIZE = 2
PATIENT = cguard.Settings(timeout=30)
QUERY = text("SELECT 'row'")


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/db", **POOL)
    yield engine
    engine.dispose()


@pytest.fixture
def guard(r):
    with cguard.Guard.from_url(r.server.url, PATIENT, ttl=600) as guard:
        yield guard


def by_argument(guard, db):
    return guard.cached("k", ignore=["db"])(lambda db: db.scalar(QUERY))(db)


def by_closure(guard, db):
    return guard.get("k", lambda: db.scalar(QUERY))


def by_attribute(guard, db):
    repository = types.SimpleNamespace(db=db)
    return guard.get_many(["k"], lambda _: {"k": repository.db.scalar(QUERY)})["k"]


@dataclasses.dataclass(slots=True)
class Service:
    parts: dict

    def load(self):
        return self.parts["repository"].db.scalar(QUERY)


def by_a_service(guard, db):
    return guard.get("k", Service({"repository": types.SimpleNamespace(db=db)}).load)


def by_a_helper(guard, db):
    def query():
        return db.scalar(QUERY)

    return guard.get("k", lambda: query())


READS = [by_argument, by_closure, by_attribute, by_a_service]


@pytest.mark.parametrize(
    ("read", "kind"),
    [
        *itertools.product(READS, ["session", "scoped", "connection", "begun elsewhere"]),
        *itertools.product([by_a_helper], ["session", "scoped"]),
    ],
)
def test_waiters_do_not_keep_the_pool_from_the_loader(guard, engine, read, kind):
    has_lease, pool_is_dry = threading.Event(), threading.Barrier(POOL_SIZE + 1)
    scoped = scoped_session(sessionmaker(engine))

    def lead():
        has_lease.set()
        pool_is_dry.wait(60)
        with Session(engine) as session:
            return session.scalar(QUERY)

    def hold_and_read():
        has_lease.wait(60)
        db = scoped if kind == "scoped" else engine.connect() if kind == "connection" else Session(engine)
        try:
            if kind == "begun elsewhere":  # As in a dependency of FastAPI's.
                contextvars.copy_context().run(db.scalar, QUERY)
            db.scalar(QUERY)
            pool_is_dry.wait(60)
            return read(guard, db)
        finally:
            db.close()

    with ThreadPoolExecutor(POOL_SIZE + 1) as pool:
        requests = [
            pool.submit(guard.get, "k", lead),
            *(pool.submit(hold_and_read) for _ in range(POOL_SIZE)),
        ]
    assert [request.result() for request in requests] == ["row"] * len(requests)


def test_a_session_waits_while_its_pool_has_room(r, guard, engine):
    def request():
        with Session(engine) as session:
            session.scalar(QUERY)
            return by_closure(guard, session)

    def lead():
        waiters.append(pool.submit(request))
        wait_until(lambda: r.stats()["waiters"])
        return "the leader's"

    waiters = []
    with ThreadPoolExecutor() as pool:
        assert guard.get("k", lead) == waiters[0].result() == "the leader's"


def test_a_caller_without_a_connection_waits_though_the_pool_is_dry(r, guard, engine):
    def request():
        with Session(engine) as session:
            session.scalar(QUERY)
            session.commit()
            was_returned.set()
            pool_is_dry.wait(60)
            return by_a_service(guard, session)

    def lead():
        was_returned.wait(60)
        with Session(engine) as one, Session(engine) as other:
            one.scalar(QUERY), other.scalar(QUERY)
            pool_is_dry.set()
            wait_until(lambda: r.stats()["waiters"])
        return "the leader's"

    was_returned, pool_is_dry = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(request)
        assert guard.get("k", lead) == waiter.result() == "the leader's"


def test_the_same_under_asyncio(r, tmp_path):
    async def main():
        engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/db", **POOL)
        sessions, pool_is_dry = [AsyncSession(engine) for _ in range(POOL_SIZE)], asyncio.Event()

        async def read(session):
            async with session:
                await pool_is_dry.wait()
                return await guard.get("k", lambda: session.scalar(QUERY))

        async def lead():
            for session in sessions:
                await session.scalar(QUERY)
            pool_is_dry.set()
            async with AsyncSession(engine) as session:
                return await session.scalar(QUERY)

        try:
            async with cguard.asyncio.Guard.from_url(r.server.url, PATIENT, ttl=600) as guard:
                return await asyncio.gather(guard.get("k", lead), *map(read, sessions))
        finally:
            await engine.dispose()

    assert asyncio.run(main()) == ["row"] * (POOL_SIZE + 1)
