"""The rows to gather, in the forms that the host's kernels take."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host import permute
from merlin_lite.backends.host.memory import copied, empty
from merlin_lite.plan.gather import FIRST, FIRST_SLOT, INTO, SLOTS, STEP, WANTED, WINDOW, GatherPlan
from merlin_lite.plan.spans import Integers, Spans

Slots: TypeAlias = npt.NDArray[np.uint32]

# A smaller window stays in cache as it is.
_LEAST_WINDOW = 1 << 12
# More would not stay in any cache, repacked or not.
_MOST_ROWS = 1 << 21
_LEAST_MEAN_SPAN = 16
# The kernel takes so many at a time.
_LEAST_WOVEN = 4


class Repacking(NamedTuple):
    """For a shuffle of so many of the rows at hand that it pays to repack all of them first."""

    spans: Integers  # the first address and the length of each span of the rows
    rows: int
    slots: Slots  # where each row wanted stands among them
    most_bytes: int  # that a thread may take for it


class Runs(NamedTuple):
    """For rows that are not permuted, and so can be copied from front to back."""

    plain: Integers  # the first address, the length and the place in the result of each run
    # Lanes that give a row in turn: the first address of each, for how many turns, and from where.
    woven: Integers
    turns: int
    into: int


class Picks:
    """The addresses of rows, or else a way to work them out."""

    def __init__(
        self,
        rows: Integers | Callable[[], Integers],
        repacking: Repacking | None = None,
        runs: Runs | None = None,
    ) -> None:
        self._rows, self.repacking, self.runs = rows, repacking, runs
        self._lock = threading.Lock()

    @property
    def addresses(self) -> Integers:
        """Worked out on first use, as the quickest kernels do without."""
        with self._lock:
            if callable(self._rows):
                self._rows = self._rows()
            return self._rows


def pick(among: Spans, plan: GatherPlan, most_bytes: int) -> Picks:
    def slots() -> Integers:
        found = empty(plan.rows)
        permute.permute_lanes(found, plan.lanes, np.uint64(plan.key))
        return found

    def addresses(slots: Integers) -> Integers:
        permute.slots_to_addresses(slots, among.starts, among.edges)
        return slots

    lanes = plan.lanes
    if (lanes[:, WINDOW] == 1).all():
        return Picks(lambda: addresses(slots()), runs=_runs(among, lanes))
    mixed = np.minimum(lanes[:, WINDOW], lanes[:, SLOTS]) * lanes[:, STEP]
    least = _LEAST_MEAN_SPAN * len(among.starts)
    most = min(_MOST_ROWS, 4 * plan.rows, most_bytes // 8)
    if mixed.max() < _LEAST_WINDOW or not least <= among.total <= most:
        return Picks(addresses(slots()))
    narrow = empty(plan.rows, np.uint32)
    narrow[:] = slots()
    repacking = Repacking(
        np.column_stack([among.starts, among.lengths]), among.total, narrow, most_bytes
    )
    return Picks(lambda: addresses(copied(narrow, np.int64)), repacking)


def _runs(among: Spans, lanes: Integers) -> Runs | None:
    firsts, counts, into = lanes[:, FIRST_SLOT] + lanes[:, FIRST], lanes[:, WANTED], lanes[:, INTO]
    woven, turns, start = firsts[:0], 0, 0
    if (are_woven := lanes[:, STEP] > 1).any():
        step, turns = int(lanes[:, STEP].max()), int(counts[are_woven].min())
        whole = among.at(Spans(firsts[are_woven], np.full(are_woven.sum(), turns)))
        woven, start = whole.starts, int(into[are_woven][0])
        in_turn = np.array_equal(into[are_woven], start + np.arange(step))
        if not (
            in_turn and len(woven) == step >= _LEAST_WOVEN and counts[are_woven].max() <= turns + 1
        ):
            return None
        # That leaves a row of the first few lanes.
        taken = turns * are_woven
        firsts, counts, into = firsts + taken, counts - taken, into + taken * step
    spans = among.at(Spans(firsts, counts))
    places = Spans(into, counts).at(Spans(spans.edges[:-1], spans.lengths))
    return Runs(np.column_stack([spans.starts, spans.lengths, places.starts]), woven, turns, start)
