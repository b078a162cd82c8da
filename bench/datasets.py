"""Databases filled for a comparison. Large fills take most of a run, so rows that can share them do."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from bench.load import Driver
from bench.stage import Stage, open_stage
from bench.step import Step
from bench.workload import Workload

WORTH_SHARING = 500_000


class Fill(NamedTuple):
    step: Step
    ids: int
    # The workload's sizes that the step depends on.
    value_size: int
    filter_items: int


class Order(NamedTuple):
    """What one contender's database must hold."""

    workload: Workload
    fills: list[Fill]


class _Store:
    """A server, and what each of its databases holds."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._databases: list[list[Fill]] = []

    def stock(self, orders: Sequence[Order]) -> list[int]:
        """A database for each order. Two contenders in one would warm the CPU's caches for each other."""
        databases: list[int] = []
        for workload, fills in orders:
            fitting = (
                n for n, held in enumerate(self._databases) if n not in databases and _fits(held, fills)
            )
            database = next(fitting, len(self._databases))
            if database == len(self._databases):
                self._databases.append([])
            held = self._databases[database]
            with closing(Driver(self.stage.server, workload, database)) as driver:
                for fill in fills[len(held) :]:
                    driver.fill(fill.step, fill.ids)
                    held.append(fill)
            databases.append(database)
        return databases


def _fits(held: list[Fill], wanted: list[Fill]) -> bool:
    """One continues the other."""
    return bool(held) == bool(wanted) and all(a == b for a, b in zip(held, wanted, strict=False))


class Datasets:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._stores: dict[bool, _Store] = {}

    @contextmanager
    def stocked(self, orders: Sequence[Order], *, shared: bool) -> Iterator[tuple[Stage, list[int]]]:
        """A server and a database for each order. `shared` promises to leave the stock as it is found."""
        workload = orders[0].workload
        if not (shared and any(fill.ids >= WORTH_SHARING for order in orders for fill in order.fills)):
            with open_stage(workload) as stage:
                yield stage, _Store(stage).stock(orders)
            return
        if workload.durable not in self._stores:
            self._stores[workload.durable] = _Store(self._stack.enter_context(open_stage(workload)))
        store = self._stores[workload.durable]
        try:
            yield store.stage, store.stock(orders)
            store.stage.server.check()
        except BaseException:
            self.close()  # What it holds is no longer known.
            raise

    def close(self) -> None:
        self._stores.clear()
        self._stack.close()


DATASETS = Datasets()
