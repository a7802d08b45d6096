"""Which rows of the dataset a slab holds, for transforms that key random draws by them."""

from collections.abc import Iterable

import numpy as np

from merlin_lite.backends.host.picks import pick
from merlin_lite.plan.gather import GatherPlan
from merlin_lite.plan.loads import Load
from merlin_lite.plan.spans import Integers


def row_numbers(origins: Iterable[tuple[Load, range]], per_repeat: int) -> Integers:
    """Each pass of `Loader.epochs` adds `per_repeat`."""
    found = []
    for load, wanted in origins:
        plan = GatherPlan(load.lanes(wanted).table(), [0, len(wanted)], load.key)
        rows, selection = pick(load.rows, plan, most_bytes=0).addresses, load.sweep.selection
        found.append(
            (selection.rows_at(rows) if selection else rows) + per_repeat * load.sweep.repeat
        )
    return np.concatenate(found)
