"""What decides a shuffled order, and which rows each of its lanes reads.

The table is cut into equal *stretches*, one for each *lane*. A lane reads its stretch in long
runs, and permutes the rows a window at a time. The order takes a row from each lane in turn, so
position `p` is row `p // lanes` of lane `p % lanes`. With 12 rows, 3 lanes and windows of 2:

    lane 0   stretch 0..3    reads 1 2 3 0      gives 2 1 3 0
    lane 1   stretch 8..11   reads 8 9 10 11    gives 8 9 11 10
    lane 2   stretch 4..7    reads 6 7 4 5      gives 7 6 5 4
    order    2 8 7  1 9 6  3 11 5  0 10 4

The permutation is the only step that is made row by row, so the back ends make it. Saved
checkpoints point into this order, so it never changes.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from merlin_lite.plan.keys import derive_key, random_words, spread_below
from merlin_lite.plan.schedule import share_edges
from merlin_lite.plan.spans import Integers, Spans, running_total
from merlin_lite.plan.sweeps import Sweep

# Each run starts with a seek, which can cost a row group.
_LEAST_RUN_ROWS = 1 << 21
# One lane with one window is a uniform shuffle, but a long one does not stay in cache.
_MOST_UNIFORM_ROWS = 1 << 19
_LANES, _MOST_LANES = 16, 256
_LEAST_LANE_ROWS, _LEAST_LANE_WINDOW = 64, 2


@dataclass(frozen=True)
class Shuffle:
    seed: int
    lanes: int  # of all ranks
    window: int  # of one lane
    # The ranks that the lanes were made for, or None if they were fixed for any number.
    world: int | None
    sweeps: int = 1
    # Whether lanes get other stretches in each epoch. Those of a cache cannot.
    moves: bool = True


def lanes_per_rank(rows: int, world: int, window: int, batch_size: int, seeks_freely: bool) -> int:
    if world == 1 and rows <= min(window, _MOST_UNIFORM_ROWS):
        return 1
    # With more lanes than a batch has rows, some would never meet in one.
    most = min(max(batch_size, _LANES), _MOST_LANES) if seeks_freely else _LANES
    return max(1, min(most, window // _LEAST_LANE_WINDOW, rows // world // _LEAST_LANE_ROWS))


class Deal:
    """The lanes of one sweep. A *place* counts their rows as they are read, lane after lane."""

    def __init__(self, sweep: Sweep, shuffle: Shuffle, piece_edges: Integers) -> None:
        self.sweep, self._shuffle = sweep, shuffle
        self.key = self._key("rows")
        # Fixed lanes must not depend on the pieces, and a selection counts other rows.
        self._piece_edges = (
            piece_edges if shuffle.world and not sweep.select else piece_edges[[0, -1]]
        )
        self.lanes, self.window = shuffle.lanes, shuffle.window
        self.edges = share_edges(sweep.rows, self.lanes)
        self.sizes = np.diff(self.edges)

    @cached_property
    def stretch_starts(self) -> Integers:
        shift = self._key("stretches") if self._shuffle.moves else 0
        stretch = (np.arange(self.lanes) * _stride(self.lanes) + shift % self.lanes) % self.lanes
        return running_total(self.sizes[np.argsort(stretch)])[stretch]

    @cached_property
    def rows(self) -> Spans:
        """The row at each place."""
        sizes = self.sizes[:, None]
        count = max(1, int(sizes.min()) // max(self.window, self._least_run()))
        words = random_words(self._key("runs"), np.arange(self.lanes * count))
        runs = words.reshape(-1, count).argsort(axis=1)  # (lanes, runs)
        starts = sizes * runs // count
        lengths = sizes * (runs + 1) // count - starts

        # The runs are counted from where the lane starts, so one of them goes round the end.
        starts = (starts + self._turns()[:, None]) % np.maximum(sizes, 1)
        before_end = np.minimum(lengths, sizes - starts)
        starts = np.stack([starts, 0 * starts], axis=2) + self.stretch_starts[:, None, None]
        return Spans(starts.ravel(), np.stack([before_end, lengths - before_end], axis=2).ravel())

    def _key(self, purpose: str) -> int:
        return derive_key(purpose, self._shuffle.seed, self.sweep.epoch, self.sweep.number)

    def _least_run(self) -> int:
        """A rank with few lanes makes up for it by moving about more."""
        if self.lanes >= _LANES * (self._shuffle.world or 0):
            return _LEAST_RUN_ROWS
        return min(_LEAST_RUN_ROWS, 2 * int(np.diff(self._piece_edges).max()))

    def _turns(self) -> Integers:
        """Where in its stretch each lane starts. The starts are spread evenly, so that the lanes
        do not drift through a sorted table together."""
        edges, firsts, sizes = self._piece_edges, self.stretch_starts, self.sizes
        turns = np.where(sizes > self.window, spread_below(sizes, self._key("turns")), 0)
        # A start at the edge of a piece saves a seek, and a short piece's edge is near enough.
        piece = edges.searchsorted(firsts + turns, "right").clip(max=len(edges) - 1)
        is_short = 2 * (edges[piece] - edges[piece - 1]) <= sizes
        return np.where(is_short, np.maximum(edges[piece - 1] - firsts, 0), turns)


def _stride(lanes: int) -> int:
    """Near the golden section, so that any few lanes in succession are spread over the table."""
    near = (s for s in itertools.count(lanes * 382 // 1000 + 1) if math.gcd(s, lanes) == 1)
    # Not just the first: 77 of 192 is almost 2 of 5, and would keep to five parts of the table.
    return min(itertools.islice(near, 32), key=lambda stride: _quotients(lanes, stride))


def _quotients(a: int, b: int) -> int:
    """The sum of the continued fraction of `a / b`, which bounds how unevenly its multiples lie."""
    return a // b + _quotients(b, a % b) if b else 0
