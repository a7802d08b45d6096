"""From loads to slabs: which rows make each batch.

Batches need not end where loads do. The rows left over from one load are gathered into a small
chunk of their own, the *carry*, and open the next load's first batch. With loads of 10 rows and
batches of 4, the first step makes 2 batches and carries 2 rows, and the second makes 3 batches.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from merlin_lite.plan.gather import INTO, GatherPlan, Lanes
from merlin_lite.plan.loads import InOrder, Load
from merlin_lite.plan.schedule import Batches


class Step(NamedTuple):
    """What to gather next. The rows at hand are the load's, then the `carried` ones."""

    load: Load | None  # in its first step
    carried: int
    slab: GatherPlan | None
    carry: GatherPlan | None
    ends_load: bool
    next_load: Load | None = None
    origins: tuple[tuple[Load, range], ...] = ()  # of the slab's rows

    @classmethod
    def whole(cls, load: InOrder) -> "Step":
        """A load's rows as one batch."""
        return cls(load, 0, GatherPlan.in_order([0, load.count]), None, ends_load=True)


def plan_steps(loads: Iterable[tuple[Load, int]], batches: Batches) -> Iterator[Step]:
    """Each load comes with the most rows that a slab of it may have."""
    carried, waiting = 0, list[tuple[Load, range]]()
    for current, following in pairwise(chain(loads, [None])):
        assert current is not None
        load, slab_rows = current
        wanted, is_first, ends_load = range(load.count), True, False
        cuts = batches.first_slab(carried + len(wanted), slab_rows).tolist()
        while not ends_load:
            slab, origins, left = None, [], carried
            if count := len(cuts) - 1:
                used = wanted[: cuts[-1] - carried]
                slab, origins = _plan(load, carried, used, cuts), [*waiting, (load, used)]
                wanted, batches, left, waiting = wanted[len(used) :], batches.after(count), 0, []
            rest = left + len(wanted)
            cuts = batches.first_slab(rest, slab_rows).tolist()
            ends_load = len(cuts) == 1
            carry = _plan(load, left, wanted, [0, rest]) if ends_load and rest else None
            first, next_load = load if is_first else None, following and following[0]
            yield Step(first, carried, slab, carry, ends_load, next_load, tuple(origins))
            is_first, carried = False, rest if ends_load else 0
        waiting += [(load, wanted)] if wanted else []


def _plan(load: Load, carried: int, wanted: range, cuts: list[int]) -> GatherPlan:
    """The carried rows as they stand, then the rows `wanted` of the load."""
    old, new = Lanes(load.rows.total, carried, 0, carried, 0).table(), load.lanes(wanted).table()
    new[:, INTO] += carried
    return GatherPlan(np.vstack([old, new]), cuts, load.key)
