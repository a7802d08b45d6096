"""Sharing rows between ranks, and cutting a share into batches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from merlin_lite.plan.spans import Integers, Spans, running_total


def share_edges(rows: int, world: int) -> Integers:
    """Where each rank's share starts and ends. The lowest ranks have the extra rows."""
    return running_total(rows // world + (np.arange(world) < rows % world))


class Leg(NamedTuple):
    """So many ranks shared what was left, and each took the first rows of its share."""

    world: int
    larger: int  # from the shares that have an extra row
    smaller: int

    def remaining(self, positions: Spans) -> Spans:
        """Dealt again to the same world, these give each rank what it had left."""
        edges = share_edges(positions.total, self.world)
        has_extra = np.arange(self.world) < positions.total % self.world
        starts = edges[:-1] + np.where(has_extra, self.larger, self.smaller)
        return positions.at(Spans(starts, edges[1:] - starts))


@dataclass(frozen=True)
class Batches:
    """One rank's batches: `full` of `size` rows, then at most two others."""

    size: int
    full: int
    tail: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.full + len(self.tail)

    @property
    def rows(self) -> int:
        return self.rows_before(len(self))

    def size_of(self, step: int) -> int:
        return self.size if step < self.full else self.tail[step - self.full]

    def rows_before(self, step: int) -> int:
        return min(step, self.full) * self.size + sum(self.tail[: max(0, step - self.full)])

    def after(self, step: int) -> "Batches":
        return Batches(self.size, max(0, self.full - step), self.tail[max(0, step - self.full) :])

    def every(self, count: int) -> tuple["Batches", Spans]:
        """The first and every `count`-th after it, and which rows they have."""
        full, skip = -(-self.full // count), -self.full % count
        edges = running_total([self.size] * self.full + list(self.tail))
        own = Batches(self.size, full, self.tail[skip::count])
        return own, Spans(edges[:-1:count], np.diff(edges)[::count])

    def first_slab(self, rows: int, most: int) -> Integers:
        """The edges of the leading batches that `rows` rows complete, up to `most` rows."""
        # Equal slabs, as a small last one would cost nearly as many cache misses as a full one.
        if min(rows, self.rows) > most:
            count = -(-rows // self.size) if rows >= self.rows else rows // self.size
            slabs = -(-count // (most // self.size))
            rows = -(-count // slabs) * self.size
        full = min(self.full, rows // self.size)
        edges = running_total([self.size] * full + list(self.tail if full == self.full else ()))
        return edges[edges <= rows]


@dataclass(frozen=True)
class Schedule:
    """Deals `positions` of an epoch's order to the ranks, a consecutive share each."""

    positions: Spans
    world: int
    batch_size: int
    drop_last: bool
    even_steps: bool

    @property
    def rows(self) -> int:
        return self.positions.total

    @property
    def surplus(self) -> int:
        """How many rows stand in the way of equal steps."""
        rows = self.rows
        if self.drop_last or not self.even_steps:
            return 0
        return rows % self.world if rows < self.world or self.batch_size == 1 else 0

    def batches(self, rank: int) -> Batches:
        size = self.batch_size
        least, extra = divmod(self.rows, self.world)
        if self.drop_last or self.surplus:
            return Batches(size, least // size)
        rows = least + (rank < extra)
        if self.even_steps and extra and least % size == 0:
            # The ranks with an extra row need one more step, so the others make one too.
            full = least // size - 1
            rest = rows - full * size
            return Batches(size, full, (rest - rest // 2, rest // 2))
        return Batches(size, rows // size, (rows % size,) if rows % size else ())

    def share(self, rank: int, step: int) -> Spans:
        """The positions that `rank` delivers from `step` on."""
        start = int(share_edges(self.rows, self.world)[rank])
        batches = self.batches(rank)
        return self.positions.cut(start + batches.rows_before(step), start + batches.rows)

    def leg(self, steps: int) -> Leg:
        taken = (self.batches(rank).rows_before(steps) for rank in (0, self.world - 1))
        return Leg(self.world, *taken)
