"""Keeps a request that holds a connection of SQLAlchemy's from waiting for a load that needs it.

If such requests have taken the whole pool, the load never starts, and all hang until the pool times out.
Whoever takes the last connection finds the pool dry, loads for itself, and so gives one back.

A caller's connections are found in two ways. Its sessions report those that they take in its own thread or
task. One that was taken elsewhere, as by a dependency in FastAPI's thread pool, is sought from its loader.
"""

import contextlib
import contextvars
import functools
import gc
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

MOST_OBJECTS = 500
"""The search from a loader ends after so many, the nearest first."""
_CONTAINERS = (dict, list, tuple, functools.partial, types.MethodType, types.CellType, types.SimpleNamespace)

_taken: contextvars.ContextVar[tuple[weakref.ref[Any], ...]] = contextvars.ContextVar(
    "cguard_taken", default=()
)


def watch_sessions() -> None:
    if "sqlalchemy.orm" in sys.modules:
        _listen()


@functools.cache
def _listen() -> None:
    from sqlalchemy import event, orm

    @event.listens_for(orm.Session, "after_begin")
    def note(session: Any, transaction: Any, connection: Any) -> None:
        _taken.set(tuple(map(weakref.ref, {connection, *_open_connections()})))


def _open_connections() -> list[Any]:
    return [connection for each in _taken.get() if (connection := each()) and not connection.closed]


def holds_dry_pool(load: Callable[..., Any]) -> bool:
    """Whether the caller has a connection, from a pool that has no more to give."""
    if "sqlalchemy" not in sys.modules:
        return False
    watch_sessions()
    for thing in (*_open_connections(), *_within_reach(load)):
        with contextlib.suppress(Exception):  # A session may have no one engine, and a pool no limit.
            pool = _pool_held_by(thing)
            if pool and not pool.checkedin() and 0 <= pool._max_overflow <= pool.overflow():
                return True
    return False


def _within_reach(load: Any) -> Iterator[Any]:
    """SQLAlchemy's objects in a loader's arguments, its instance and the variables that it names."""
    things = [load]
    while isinstance(load, (functools.partial, types.MethodType)):
        load = load.func if isinstance(load, functools.partial) else load.__func__
    if inspect.isfunction(load := inspect.unwrap(load)):
        things += load.__closure__ or ()
        things += (load.__globals__[name] for name in load.__code__.co_names if name in load.__globals__)
    for thing in things:  # It grows meanwhile. Unlike `getattr`, `gc` runs none of the application's code.
        kind: Any = type(thing)
        if _kinds(kind):
            yield thing
        elif len(things) < MOST_OBJECTS and _may_hold_sessions(kind):
            things += gc.get_referents(thing)[: MOST_OBJECTS // 10]


@functools.lru_cache(maxsize=1024)
def _may_hold_sessions(kind: type) -> bool:
    """Python's own objects, such as modules and event loops, and the guard's lead to other callers'."""
    package = str(kind.__module__).partition(".")[0]
    is_shared = issubclass(kind, type) or package in {*sys.stdlib_module_names, "cguard"}
    return kind in _CONTAINERS or not is_shared


def _pool_held_by(thing: Any) -> Any:
    kinds = _kinds(type(thing))  # type: ignore[arg-type]
    if kinds & {"scoped_session", "async_scoped_session"}:
        return thing.registry.has() and _pool_held_by(thing())
    if kinds & {"Session", "AsyncSession"}:
        return thing.in_transaction() and thing.get_bind().engine.pool
    return kinds & {"Connection", "AsyncConnection"} and not thing.closed and thing.engine.pool


@functools.lru_cache(maxsize=1024)
def _kinds(kind: type) -> frozenset[str]:
    """By name, so that nothing is imported for it."""
    return frozenset(base.__name__ for base in kind.__mro__ if str(base.__module__).startswith("sqlalchemy."))
