"""Sharing each step's rows between ranks, so that the steps do not depend on their number."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from merlin_lite.plan.schedule import Batches, Leg
from merlin_lite.plan.spans import Integers, running_total

# Steps times lanes. With small batches, a whole window's runs would outweigh its rows.
_BLOCK_RUNS = 1 << 14


@dataclass(frozen=True)
class GlobalSchedule:
    """Step after step takes the next `batch_size` of the `positions`.

    Where it comes out even, a rank takes every `world`-th position, and so has lanes of its own.
    Otherwise a step's rows are lined up lane by lane, and each rank takes a part of that line.
    """

    positions: range
    lanes: int
    world: int
    batch_size: int  # of all ranks together
    drop_last: bool
    even_steps: bool

    @property
    def rows(self) -> int:
        return len(self.positions)

    @cached_property
    def steps(self) -> Batches:
        size = self.batch_size
        full, rest = divmod(self.rows, size)
        if self.drop_last or not rest:
            return Batches(size, full)
        if full and 2 * rest < size:
            # Any number of ranks must find a row each in the last step.
            return Batches(size, full - 1, ((size + rest + 1) // 2, (size + rest) // 2))
        return Batches(size, full, (rest,))

    @property
    def surplus(self) -> int:
        """How many rows stand in the way of equal steps."""
        return self._shortest if self.even_steps and self._shortest < self.world else 0

    @property
    def is_shared(self) -> bool:
        world = self.world
        return bool(self.lanes % world or self.batch_size % world or self._shortest < world)

    @property
    def lanes_per_rank(self) -> int:
        if not self.is_shared:
            return self.lanes // self.world
        # The cuts in the line move by a few rows from step to step.
        rows = -(-self.batch_size // self.world) + 2 * self.lanes.bit_length()
        return min(self.lanes, rows * self.lanes // self.batch_size + 2)

    def batches(self, rank: int) -> Batches:
        steps, sizes = self.steps, []
        for step in range(steps.full, len(steps)):
            first = 0 if self.is_shared else self.positions[steps.rows_before(step)]
            sizes.append(len(range((rank - first) % self.world, steps.size_of(step), self.world)))
        size = len(range(rank, self.batch_size, self.world))
        return Batches(size, steps.full, tuple(filter(None, sizes)))

    def after(self, step: int) -> range:
        """The positions of all ranks from `step` on."""
        return self.positions[self.steps.rows_before(step) : self.steps.rows]

    def leg(self, steps: int) -> Leg:
        return Leg(1, *[self.steps.rows_before(steps)] * 2)

    def blocks(self, start: int, stop: int) -> list[range]:
        """These positions, cut between steps into parts whose `runs` take little memory."""
        origin, steps = self.positions.start, self.steps
        size = steps.size * max(1, _BLOCK_RUNS // self.lanes)
        first = start + size - (start - origin) % size
        cuts = range(first, min(stop, origin + steps.rows_before(steps.full)), size)
        return [range(*pair) for pair in pairwise([start, *cuts, stop])]

    def runs(self, rank: int, block: range) -> tuple[Integers, Integers]:
        """What a rank takes of a block where lanes are shared: the first position and the length
        of each run within a lane, step after step."""
        start, stop = block.start, block.stop
        edges, lanes = self._step_edges(start, stop)[:, None], self.lanes
        firsts = edges[:-1] + (self._line - edges[:-1]) % lanes  # (steps, lanes)
        counts = -((firsts - edges[1:]) // lanes)
        ahead = counts.cumsum(axis=1) - counts
        least, extra = np.divmod(edges[1:] - edges[:-1], self.world)
        cuts = (least * n + np.minimum(n, extra) - ahead for n in (rank, rank + 1))
        low, high = (np.clip(cut, 0, counts) for cut in cuts)
        low = np.maximum(low, -((firsts - start) // lanes))
        high = np.minimum(high, -((firsts - stop) // lanes))
        return (firsts + low * lanes)[high > low], (high - low)[high > low]

    @property
    def _shortest(self) -> int:
        return min([self.batch_size, *self.steps.tail])

    @cached_property
    def _line(self) -> Integers:
        """The lanes by their reversed bits, so that any part of the line is spread over them."""
        return np.array(sorted(range(self.lanes), key=lambda lane: f"{lane:064b}"[::-1]))

    def _step_edges(self, start: int, stop: int) -> Integers:
        """Of the steps that have any of these positions, and perhaps of the last two."""
        steps, origin = self.steps, self.positions.start
        first = min((start - origin) // steps.size, steps.full)
        last = -((origin - stop) // steps.size)
        sizes = [steps.size] * (min(last, steps.full) - first)
        sizes += steps.tail if last > steps.full else ()
        return origin + first * steps.size + running_total(sizes)
