"""What a back end is asked to gather."""

from typing import NamedTuple

import numpy as np

from merlin_lite.plan.spans import Integers

# A row's address is `chunk << ROW_BITS | row`, among the decoded chunks at hand.
ROW_BITS = 40
ROW_MASK = (1 << ROW_BITS) - 1


class Lanes(NamedTuple):
    """Parts of the rows at hand, each permuted on its own, and where they go in the result.

    A lane has `slots` of the rows at hand, from `first_slot` on. Its position `p` lies in the
    window that starts at `start = p - p % window`, and stands for the slot
    `first_slot + start + permute(p - start)`. The permutation is of that window's length, and is
    keyed by the plan's key and `origin + start`. A window of 1 leaves the rows in order.

    Each field has an entry per lane, or one for all. The kernels read them in this order.
    """

    first_slot: Integers | int
    slots: Integers | int
    # So many positions from this one on are wanted.
    first: Integers | int
    wanted: Integers | int
    # Where the first goes, and how far apart they are: with a step, lanes interleave.
    into: Integers | int
    step: Integers | int = 1
    window: Integers | int = 1
    origin: Integers | int = 0

    def table(self) -> Integers:
        """A row for each lane that is wanted at all."""
        table = np.column_stack(np.broadcast_arrays(*self)).astype(np.int64, copy=False)
        return table[table[:, WANTED] > 0]


FIRST_SLOT, SLOTS, FIRST, WANTED, INTO, STEP, WINDOW, ORIGIN = range(len(Lanes._fields))


class GatherPlan(NamedTuple):
    """Lanes that together give each row of the result once, and its cuts into batches."""

    lanes: Integers  # a `Lanes.table`
    cuts: list[int]
    key: int = 0

    @classmethod
    def in_order(cls, cuts: list[int]) -> "GatherPlan":
        return cls(np.array([Lanes(0, cuts[-1], 0, cuts[-1], 0)], np.int64), cuts)

    @property
    def rows(self) -> int:
        return self.cuts[-1]

    def once_mixed(self) -> "GatherPlan":
        """The same, for rows at hand whose windows have been permuted already."""
        lanes = self.lanes.copy()
        lanes[:, WINDOW] = 1
        return self._replace(lanes=lanes)
