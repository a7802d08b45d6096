"""Decoded rows that stay on the device."""

from collections import deque
from dataclasses import dataclass
from typing import cast

from merlin_lite._parallel.task_pool import Task
from merlin_lite._pipeline.mixing import renumbered
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.slabs import SlabMaker, SlabQueue, Supplier
from merlin_lite.backends.layout import Column
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.loads import InOrder, Load, Shuffled
from merlin_lite.plan.passes import PassPlan
from merlin_lite.plan.schedule import share_edges
from merlin_lite.plan.slabs import Step
from merlin_lite.plan.spans import Integers, Spans, running_total


@dataclass(frozen=True)
class Cache:
    rows: Spans  # sorted
    chunk_edges: Integers  # as positions in `rows`
    chunks: list[list[Column]]

    @classmethod
    def fill(
        cls, resources: PassResources, supplier: Supplier, rows: Spans, loads: list[InOrder]
    ) -> "Cache":
        """`loads` are the `rows`, in order. Each becomes a slab of one batch, untransformed."""
        recipe, steps = resources.contents.plain, map(Step.whole, loads)
        maker = SlabMaker(resources, supplier, recipe, deque([Task.finished(None)]))
        slabs = SlabQueue(resources.pool, maker, steps)
        chunks = [[gathered.column for gathered in slab.columns] for slab in slabs]
        return cls(rows, running_total([load.count for load in loads]), chunks)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for chunk in self.chunks for column in chunk)

    def holds(self, rows: Spans) -> bool:
        return self.rows.find(rows) is not None

    def supply(self, groups: list[slice], load: Load, room: Task[None]) -> Supply:
        positions = self.rows.find(load.rows)
        assert positions is not None
        positions, chunk = positions.split(self.chunk_edges)
        starts = (chunk << ROW_BITS) + positions.starts - self.chunk_edges[chunk]
        used, addresses = renumbered(Spans(starts, positions.lengths))
        chunks = [[Task.finished(self.chunks[i][group]) for i in used] for group in groups]
        return Supply(addresses, groups, chunks)


def rows_to_cache(pass_: PassPlan) -> Spans:
    """The same for every epoch, unless the rest of one lies in other ranks' shares."""
    world, loads = pass_.schedule.world, list(pass_.work(0).loads)
    edges = share_edges(pass_.order.rows, world)
    own = Spans.between(*edges[pass_.rank : pass_.rank + 2])
    if shuffle := pass_.order.shuffle:
        own = Spans.chain([cast(Shuffled, load).stretches for load in loads]).sorted()
        if shuffle.world is None or (shuffle.world == world and len(loads) == 1):
            return own
    needed = Spans.chain([load.rows for load in loads]).sorted()
    return needed if shuffle or own.find(needed) is None else own
