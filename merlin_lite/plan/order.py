"""An epoch's order of rows: from a rank's positions in it to the loads that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from merlin_lite.plan.global_steps import GlobalSchedule
from merlin_lite.plan.loads import InOrder, Load, OwnLanes, SharedLanes, between
from merlin_lite.plan.schedule import share_edges
from merlin_lite.plan.shuffle import Deal, Shuffle
from merlin_lite.plan.spans import Integers, Spans, running_total
from merlin_lite.plan.sweeps import Sweep


@dataclass(frozen=True)
class Order:
    """The sweeps follow each other, so positions run on from one to the next."""

    sweeps: Sequence[Sweep]
    shuffle: Shuffle | None
    piece_rows: Integers

    @cached_property
    def _edges(self) -> Integers:
        return running_total([sweep.rows for sweep in self.sweeps])

    @property
    def rows(self) -> int:
        return int(self._edges[-1])

    def positions(self, world: int) -> Spans:
        """All of them, as they are dealt to so many ranks in consecutive shares."""
        if self.shuffle or len(self.sweeps) == 1:
            return Spans.between(0, self.rows)
        # (ranks, sweeps): a rank goes through its share of each sweep in turn.
        edges = share_edges(self.sweeps[0].rows, world)
        starts = np.add.outer(edges[:-1], self._edges[:-1])
        return Spans(starts.ravel(), np.diff(edges).repeat(len(self.sweeps)))

    def of_share(self, positions: Spans) -> Iterator[Load]:
        """Shuffled, these count the rows of the rank that the lanes were made for, rank by rank."""
        if self.shuffle is None:
            yield from self._in_order(positions)
            return
        world = self.shuffle.world or 1
        edges = share_edges(self.rows, world)
        positions, ranks = positions.split(edges)
        for (start, stop), rank in zip(positions, ranks.tolist(), strict=True):
            own = range(rank, self.rows, world)[start - edges[rank] : stop - edges[rank]]
            yield from (OwnLanes(deal, part) for deal, part, _ in self._by_sweep(own))

    def of_steps(self, schedule: GlobalSchedule, rank: int, step: int) -> Iterator[Load]:
        positions = schedule.after(step)
        if not schedule.is_shared:
            own = positions[(rank - positions.start) % schedule.world :: schedule.world]
            yield from (OwnLanes(deal, part) for deal, part, _ in self._by_sweep(own))
        else:
            for deal, part, origin in self._by_sweep(positions):
                yield SharedLanes(deal, part, schedule, rank, origin)

    def _in_order(self, positions: Spans) -> Iterator[Load]:
        positions, numbers = positions.split(self._edges)
        starts, first = positions.starts - self._edges[numbers], 0
        for number, run in groupby(numbers.tolist()):
            own = slice(first, first := first + len(list(run)))
            yield InOrder(Spans(starts[own], positions.lengths[own]), self.sweeps[number])

    def _by_sweep(self, positions: range) -> Iterator[tuple[Deal, range, int]]:
        """Each sweep's part, counted from its first position, and that position."""
        assert self.shuffle is not None
        for sweep, (start, stop) in zip(self.sweeps, pairwise(self._edges.tolist()), strict=True):
            if own := between(positions, start, stop):
                part = range(own[0] - start, own[-1] + 1 - start, own.step)
                yield Deal(sweep, self.shuffle, running_total(self.piece_rows)), part, start
