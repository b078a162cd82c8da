"""Keeps a request that holds a connection of SQLAlchemy's from waiting for a load that needs it.

If such requests have taken the whole pool, the load never starts, and all hang until the pool times out.
Whoever takes the last connection finds the pool dry, loads for itself, and so gives one back.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any


def holds_dry_pool(load: Callable[..., Any]) -> bool:
    """Whether the loader's own session has a connection, from a pool that has no more to give."""
    if "sqlalchemy" not in sys.modules:
        return False
    for thing in _within_reach(load):
        # Other objects have such names too, a session may have no one engine, and a pool no limit.
        with contextlib.suppress(Exception):
            for member in (thing, *getattr(thing, "__dict__", {}).values()):
                pool = _pool_held_by(member)
                if pool and not pool.checkedin() and 0 <= pool._max_overflow <= pool.overflow():
                    return True
    return False


def _within_reach(load: Any) -> Iterator[Any]:
    """A loader's arguments and instance, and the variables that it names."""
    while isinstance(load, functools.partial):
        yield from (*load.args, *load.keywords.values())
        load = load.func
    if inspect.ismethod(load):
        yield load.__self__
        load = load.__func__
    if inspect.isfunction(load := inspect.unwrap(load)):
        for cell in load.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not assigned yet.
                yield cell.cell_contents
        yield from (load.__globals__[name] for name in load.__code__.co_names if name in load.__globals__)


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
