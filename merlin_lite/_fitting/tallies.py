"""A *tally* is a record batch of values and their counts. This sorts them, in memory or on disk."""

import os
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.keys import Keys
from merlin_lite.backends.host.key_table import leading_words
from merlin_lite.plan.spans import Integers

_MOST_SHORT = 2**16 - 1


class Piles:
    """Numbered piles of tallies, in a temporary file that not even a kill leaves behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="merlin_lite-")  # noqa: SIM115
        self._stored: dict[int, list[tuple[int, int, pa.Schema]]] = defaultdict(list)

    def deal(self, tally: pa.RecordBatch, edges: Iterable[int]) -> None:
        """Add the rows between each two edges to the next pile."""
        for pile, (start, stop) in enumerate(pairwise(edges)):
            if start < stop:
                content = tally[start:stop].serialize()
                self._stored[pile].append(
                    (self._file.seek(0, os.SEEK_END), len(content), tally.schema)
                )
                try:
                    self._file.write(content)
                    self._file.flush()
                except OSError as error:
                    folder = tempfile.gettempdir()
                    error.add_note(f"Counts spill to {folder}. TMPDIR chooses another place.")
                    raise

    def __iter__(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """The piles that have rows, in order. This closes the file."""
        with self._file:
            for pile in sorted(self._stored):
                yield (self._read(*place) for place in self._stored[pile])

    def close(self) -> None:
        self._file.close()

    def _read(self, start: int, size: int, schema: pa.Schema) -> pa.RecordBatch:
        self._file.seek(start)
        return pa.ipc.read_record_batch(self._file.read(size), schema)


def ranked(tally: pa.RecordBatch) -> pa.RecordBatch:
    """By falling count, and ties by value."""
    order = _by_value(tally["value"])
    counts = tally["count"].to_numpy()[order]
    # NumPy sorts 16 bits by radix, and few counts need more.
    places = np.argsort(~np.minimum(counts, _MOST_SHORT).astype(np.uint16), kind="stable")
    large = places[: np.count_nonzero(counts >= _MOST_SHORT)]
    large[:] = large[np.argsort(-counts[large], kind="stable")]
    return tally.take(order[places])


def ranked_on_disk(
    parts: Iterable[pa.RecordBatch], count: int, block_bytes: int
) -> Iterator[pa.RecordBatch]:
    """The rows of `count` tallies, ranked as one, about `block_bytes` at a time.

    The parts were split by a hash, so each is a fair sample: the first tells where to cut all.
    """
    piles, cuts = Piles(), None
    try:
        for tally in map(ranked, filter(len, parts)):
            rows, rank = range(len(tally)), partial(_rank, tally["value"], tally["count"])
            if cuts is None:
                step = max(1, len(tally) * block_bytes // (count * tally.nbytes))
                cuts = list(map(rank, rows[step::step]))
            piles.deal(tally, [0, *(bisect_left(rows, cut, key=rank) for cut in cuts), len(tally)])
        for pile in piles:
            yield ranked(pa.concat_batches(list(pile)))
    finally:
        piles.close()


def _rank(values: pa.Array, counts: pa.Array, row: int) -> tuple[int, Any]:
    return -counts[row].as_py(), values[row].as_py()


def _by_value(values: pa.Array) -> Integers:
    if pa.types.is_integer(values.type):
        return np.argsort(values.to_numpy())
    # Sorting numbers is many times faster, and does if no two strings start alike.
    keys, words = Keys.of(values), np.empty(len(values), np.uint64)
    leading_words(words, keys.data, keys.offsets)
    order = np.argsort(words.byteswap(inplace=True))
    return order if np.diff(words[order]).all() else np.asarray(pc.sort_indices(values), np.int64)
