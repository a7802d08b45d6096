"""An epoch as one or more readings of the table, each of which takes some of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from merlin_lite.plan.keys import derive_key, random_below
from merlin_lite.plan.selection import Selection
from merlin_lite.plan.spans import Integers


@dataclass(frozen=True, eq=False)
class Sweep:
    rows: int  # that it takes
    # Its keys follow from these. Each `repeat` of `Loader.epochs` counts as an epoch.
    epoch: int = 0
    number: int = 0
    repeat: int = 0
    select: Callable[[], Selection] | None = None  # says which, unless it takes all

    @cached_property
    def selection(self) -> Selection | None:
        return self.select() if self.select else None


def plan_sweeps(rows: int, count: int, repeats: int, seed: int, epoch: int) -> list[Sweep]:
    """So many sweeps give each row once, and all that `repeats` times."""
    sweeps = []
    for repeat, number in product(range(repeats), range(count)):
        own = epoch * repeats + repeat
        select = partial(_OnePerBlock, rows, count, number, derive_key("sweeps", seed, own))
        taken = len(range(number, rows, count))
        sweeps.append(Sweep(taken, own, number, repeat, select if count > 1 else None))
    return sweeps


@dataclass(frozen=True)
class _OnePerBlock:
    """Each block of `size` rows deals one to each sweep, starting from a keyed row of its own."""

    rows: int
    size: int
    number: int
    key: int

    def rows_at(self, positions: Integers) -> Integers:
        turns = random_below(self.size, self.key, positions)
        # A short last block has rows for the first sweeps only.
        turns[positions == self.rows // self.size] = 0
        return positions * self.size + (self.number + turns) % self.size

    def count_before(self, rows: Integers) -> Integers:
        blocks = rows // self.size
        return np.asarray(blocks + (self.rows_at(blocks) < rows))

    def rows_in(self, start: int, stop: int) -> Integers:
        return self.rows_at(np.arange(*self.count_before(np.array([start, stop]))))
