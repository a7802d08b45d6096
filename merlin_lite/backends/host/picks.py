"""The rows to gather, in the forms that the host's kernels take."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host import permute
from merlin_lite.backends.host.memory import empty
from merlin_lite.plan.gather import FIRST, FIRST_SLOT, INTO, SLOTS, STEP, WANTED, WINDOW, GatherPlan
from merlin_lite.plan.spans import Integers, Spans, running_total

Slots: TypeAlias = npt.NDArray[np.uint32]

# A smaller window stays in cache as it is.
_LEAST_WINDOW = 1 << 12
# A longer lane would not stay in any cache, repacked or not.
_MOST_LANE_ROWS = 1 << 21
_LEAST_MEAN_RUN = 16
# For each row of a lane, and each that is woven.
_SCRATCH_BYTES = 8


class Weft(NamedTuple):
    """The lanes that give a row in turn: so many rows in all, from a place in the result on."""

    lanes: npt.NDArray[np.bool_]
    rows: int
    into: int


class Repacking(NamedTuple):
    """For a shuffle of so many of each lane's rows that it pays to repack all of them first."""

    spans: Integers  # the first address and the length of each span of the rows
    # For each lane, its first span and the one after its last, then its first of `slots` and how
    # many it has. One with no spans has the rows of the lane before it.
    lanes: Integers
    slots: Slots  # where each row wanted stands among its lane's
    into: Integers  # where each lane's rows go
    weft: Weft
    longest: int  # the most rows that a lane has
    room: int  # the bytes that a thread may take for it


class Runs(NamedTuple):
    """For rows that are not permuted, and so can be copied from front to back."""

    plain: Integers  # the first address, the length and the place in the result of each run
    woven: Integers  # the first address of each lane of the weft
    weft: Weft


class Picks:
    """The addresses of rows, or else a way to work them out."""

    def __init__(
        self,
        rows: Integers | Callable[[], Integers],
        repacking: Callable[[], Repacking] | None = None,
        runs: Runs | None = None,
    ) -> None:
        self._rows, self.runs = rows, runs
        self._repacking: Repacking | Callable[[], Repacking] | None = repacking
        self._lock = threading.Lock()

    @property
    def addresses(self) -> Integers:
        """Worked out on first use, as the quickest kernels do without."""
        with self._lock:
            if callable(self._rows):
                self._rows = self._rows()
            return self._rows

    @property
    def repacking(self) -> Repacking | None:
        """Likewise, as wide rows do without."""
        with self._lock:
            if callable(self._repacking):
                self._repacking = self._repacking()
            return self._repacking


def pick(among: Spans, plan: GatherPlan, most_bytes: int) -> Picks:
    """`most_bytes` is what a thread may take to gather faster."""

    def addresses() -> Integers:
        slots = _slots(plan.lanes, plan)
        permute.slots_to_addresses(slots, among.starts, among.edges)
        return slots

    lanes, weft = plan.lanes, _weft(plan.lanes)
    if weft and (lanes[:, WINDOW] == 1).all():
        return Picks(addresses, runs=_runs(among, lanes, weft))
    if weft and _is_worth_repacking(among, plan, most_bytes // _SCRATCH_BYTES - weft.rows):
        return Picks(addresses, lambda: _repacking(among, plan, weft, most_bytes))
    return Picks(addresses())


def _slots(lanes: Integers, plan: GatherPlan) -> Integers:
    found = empty(plan.rows)
    permute.permute_lanes(found, lanes, np.uint64(plan.key))
    return found


def _weft(lanes: Integers) -> Weft | None:
    """None if some lanes interleave, but not all in turn."""
    are_woven = lanes[:, STEP] > 1
    into, step = lanes[are_woven, INTO], lanes[are_woven, STEP]
    if not len(into):
        return Weft(are_woven, 0, 0)
    in_turn = (into == into[0] + np.arange(len(into))).all() and (step == len(into)).all()
    return Weft(are_woven, int(lanes[are_woven, WANTED].sum()), int(into[0])) if in_turn else None


def _runs(among: Spans, lanes: Integers, weft: Weft) -> Runs | None:
    firsts, counts, is_plain = lanes[:, FIRST_SLOT] + lanes[:, FIRST], lanes[:, WANTED], ~weft.lanes
    woven = among.at(Spans(firsts[weft.lanes], counts[weft.lanes])).starts
    if len(woven) > weft.lanes.sum():
        return None
    spans = among.at(Spans(firsts[is_plain], counts[is_plain]))
    into = Spans(lanes[is_plain, INTO], counts[is_plain]).at(Spans(spans.edges[:-1], spans.lengths))
    return Runs(np.column_stack([spans.starts, spans.lengths, into.starts]), woven, weft)


def _is_worth_repacking(among: Spans, plan: GatherPlan, most_lane_rows: int) -> bool:
    lanes = plan.lanes
    mixed = np.minimum(lanes[:, WINDOW], lanes[:, SLOTS]) * lanes[:, STEP]
    runs = max(len(among.starts), len(lanes))
    return bool(
        mixed.max() >= _LEAST_WINDOW
        and _LEAST_MEAN_RUN * runs <= plan.rows
        and among.total <= 4 * plan.rows
        and lanes[:, SLOTS].max() <= min(_MOST_LANE_ROWS, most_lane_rows)
    )


def _repacking(among: Spans, plan: GatherPlan, weft: Weft, room: int) -> Repacking:
    # Where ranks share a lane, it comes once for each batch. Woven ones keep their turns.
    order = np.argsort(np.where(weft.lanes, -1, plan.lanes[:, FIRST_SLOT]), kind="stable")
    lanes, weft = plan.lanes[order], weft._replace(lanes=weft.lanes[order])
    into = lanes[:, INTO].copy()
    sizes = lanes[:, SLOTS] * (np.diff(lanes[:, FIRST_SLOT], prepend=-1) != 0)
    spans = among.at(Spans(lanes[:, FIRST_SLOT], sizes))
    edges = spans.edges.searchsorted(running_total(sizes))
    lanes[:, FIRST_SLOT], lanes[:, STEP] = 0, 1
    lanes[:, INTO] = running_total(lanes[:, WANTED])[:-1]
    slots = empty(plan.rows, np.uint32)
    slots[:] = _slots(lanes, plan)
    table = np.column_stack([edges[:-1], edges[1:], lanes[:, INTO], lanes[:, WANTED]])
    addresses = np.column_stack([spans.starts, spans.lengths])
    return Repacking(addresses, table, slots, into, weft, int(sizes.max()), room)
