"""Where a reader has put the rows that it was asked for."""

import numpy as np

from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, Spans


def runs_of(rows: Spans, addresses: Spans) -> tuple[Spans, Integers]:
    """The same rows in runs whose addresses are consecutive too, and the first address of each."""
    edges = np.union1d(rows.edges, addresses.edges)
    runs = Spans(edges[:-1], np.diff(edges))
    return rows.at(runs), addresses.at(runs).starts


def by_chunk(addresses: Integers) -> dict[int, list[int]]:
    """Which of these lie in each chunk."""
    found: dict[int, list[int]] = {}
    for index, chunk in enumerate((addresses >> ROW_BITS).tolist()):
        found.setdefault(chunk, []).append(index)
    return found
