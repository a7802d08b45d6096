"""What random ids are drawn from, and how. Resumed runs rely on the draws, so they never change.

With `word(state, i)` the i-th word of SplitMix64, counted from 0, a row's state is
`word(key, its number)`. Try `t` at its `j`-th id gives the id that covers the point
`word(state, t << 32 | j) * total_weight >> 64`. After `TRIES` ids that the row must avoid, one more
try is made over the weights of the other ids alone.
"""

from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.layout import Array

TRIES = 32
_POINT_BITS = 53
_MOST_GUIDE_BITS = 24


class IdWeights(NamedTuple):
    """The ids from `first`, which is above 0, up to `stop`. Without `edges`, each weighs 1."""

    first: int
    stop: int
    edges: Array = None  # id `i` covers the points `edges[i]:edges[i + 1]`, of 2^53
    guide: Array = None  # the ids at evenly spaced points, between which a search is short

    @classmethod
    def of(cls, first: int, weights: npt.NDArray[np.float64]) -> Self:
        """`weights` go by id, and are 0 below `first`."""
        running = np.append(0, weights.cumsum())
        edges = (running / running[-1] * 2.0**_POINT_BITS).astype(np.int64)
        bits = min((4 * len(weights)).bit_length(), _MOST_GUIDE_BITS)
        points = np.arange(2**bits + 1) << (_POINT_BITS - bits)
        guide = edges[:-1].searchsorted(points, side="right") - 1
        return cls(first, len(weights), edges, guide.astype(np.int32))

    @property
    def guide_shift(self) -> int:
        """From a point to its place in the guide."""
        return 0 if self.guide is None else _POINT_BITS + 1 - (len(self.guide) - 1).bit_length()
