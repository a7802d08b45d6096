"""Summaries of numbers. Neither depends on the order in which its parts are added."""

import math

import numpy as np
import pyarrow as pa

from merlin_lite._columns.encoders import Unfit
from merlin_lite._columns.numeric import Bucketize, Normalize, as_floats
from merlin_lite.backends.host.encoding import moments
from merlin_lite.plan.spans import Integers, running_total

# Far more than float32 shows.
_KEPT_BITS = 30
_MOST_BINS = 1 << 18


class Moments:
    def __init__(self, spec: Normalize) -> None:
        self._spec = spec
        self._parts: list[tuple[int, float, float]] = []

    def add(self, values: pa.Array) -> None:
        self._parts.append(moments(self._spec._numbers(values)))

    def export(self) -> list[tuple[int, float, float]]:
        return self._parts

    def merge(self, parts: list[tuple[int, float, float]]) -> None:
        self._parts += parts

    def encoder(self) -> Normalize | None:
        parts = [part for part in self._parts if part[0]]
        if not (count := sum(rows for rows, _, _ in parts)):
            return None
        if not all(abs(mean) < 1e140 and squares < 1e280 for _, mean, squares in parts):
            raise Unfit(
                "has an infinity, or numbers too large to square, so Normalize cannot scale it. "
                "Drop those rows with filters=, or use Bucketize."
            )
        # `fsum` is exact, and so the same in any order.
        least = min(mean for _, mean, _ in parts)
        mean = least + math.fsum(rows * (own - least) for rows, own, _ in parts) / count
        spread = math.fsum(squares + rows * (own - mean) ** 2 for rows, own, squares in parts)
        if not (std := math.sqrt(spread / count)):
            return Normalize(self._spec.log, mean=mean, std=1)
        # The last bits depend on where the data was cut, and on the machine's logarithms.
        step = math.ldexp(1, math.frexp(std)[1] - _KEPT_BITS)
        return Normalize(
            self._spec.log, mean=round(mean / step) * step, std=round(std / step) * step
        )


class Quantiles:
    """Counts each distinct number. Where they are too many, their last bits are dropped."""

    def __init__(self, spec: Bucketize) -> None:
        self._buckets = spec._largest_id
        self._dropped = 0
        self._bins = self._counts = np.empty(0, np.int64)

    def add(self, values: pa.Array) -> None:
        numbers = as_floats(values)
        bits = (numbers[numbers == numbers] + 0.0).view(np.int64)  # -0.0 becomes 0.0
        self.merge((self._dropped, *np.unique(_ordered(bits) >> self._dropped, return_counts=True)))

    def export(self) -> tuple[int, Integers, Integers]:
        return self._dropped, self._bins, self._counts

    def merge(self, other: tuple[int, Integers, Integers]) -> None:
        parts, dropped = (self.export(), other), max(self._dropped, other[0])
        bins = np.concatenate([bins >> dropped - own for own, bins, _ in parts])
        order = np.argsort(bins, kind="stable")
        bins, counts = bins[order], np.concatenate([counts for _, _, counts in parts])[order]
        while np.count_nonzero(np.diff(bins)) >= _MOST_BINS:
            bins, dropped = bins >> 1, dropped + 1
        firsts = np.flatnonzero(np.diff(bins, prepend=~bins[:1]))
        self._dropped, self._bins = dropped, bins[firsts]
        self._counts = np.add.reduceat(counts, firsts)

    def encoder(self) -> Bucketize | None:
        """Edge `i` is the least number with `i / buckets` of all below it, or else the greatest."""
        if not len(self._bins):
            return None
        below = running_total(self._counts)
        total, buckets = int(below[-1]), self._buckets
        shares = [-(-total * i // buckets) for i in range(1, buckets)]
        places = np.unique(np.minimum(below.searchsorted(shares), len(self._bins) - 1))
        edges = _ordered(self._bins[places[places > 0]] << self._dropped).view(np.float64)
        return Bucketize(np.unique(np.minimum(edges, np.finfo(np.float64).max)).tolist())


def _ordered(bits: Integers) -> Integers:
    """From a float's bits to an integer that sorts as it does, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
