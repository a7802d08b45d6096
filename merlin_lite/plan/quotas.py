"""Whole numbers in given proportions."""

from collections.abc import Sequence
from fractions import Fraction


def apportion(total: int, weights: Sequence[Fraction]) -> list[int]:
    """Counts that sum to `total`, each within 1 of its share. The largest remainders round up."""
    shares = [total * weight / sum(weights) for weight in weights]
    counts = list(map(int, shares))
    by_remainder = sorted(range(len(shares)), key=lambda i: counts[i] - shares[i])
    for i in by_remainder[: total - sum(counts)]:
        counts[i] += 1
    return counts
