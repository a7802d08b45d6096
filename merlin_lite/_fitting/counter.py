"""Exact counts of strings or integers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.arrow_types import is_bytes
from merlin_lite._columns.keys import Keys
from merlin_lite._errors import DataError
from merlin_lite._fitting.tallies import Piles
from merlin_lite.backends.host import key_table
from merlin_lite.backends.host.encoding import count_indices, read_only, stored_numbers, validity
from merlin_lite.plan.spans import Integers, running_total

PILES = 64
_FIRST_ROOM, _SPILL_ROWS = 1 << 10, 1 << 20
_UNWEIGHTED = np.empty(0, np.int64)


class Counter:
    """A hash table that grows, and can be emptied into piles on disk."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = pa.large_binary() if is_bytes(kind) else kind
        self._piles: Piles | None = None
        self._clear()

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self._slots, self._counts, self._data, self._offsets))

    @property
    def has_spilled(self) -> bool:
        return self._piles is not None

    def add(self, values: pa.Array) -> None:
        if isinstance(values, pa.DictionaryArray):
            counts = np.zeros(len(values.dictionary) + 1, np.int64)
            indices = stored_numbers(values.indices, values.type.index_type.to_pandas_dtype())
            count_indices(counts, read_only(indices), *validity(values))
            if counts[-1] != values.null_count:
                raise DataError("An index is beyond its dictionary. Mend the code that built it.")
            self._count(values.dictionary, counts[:-1])
        elif values.null_count < len(values):
            self._count(values.drop_null(), _UNWEIGHTED)

    def export(self) -> pa.RecordBatch:
        """The tally of what is in memory, not copied."""
        return pa.record_batch(
            {"value": self._keys().to_arrow(), "count": self._counts[: self._size]}
        )

    def merge(self, tally: pa.RecordBatch) -> None:
        self._count(tally["value"], tally["count"].to_numpy())

    def spill(self) -> None:
        if not self._size:
            return
        self._piles = piles = self._piles or Piles()
        whole = self.export()
        self._clear()
        for start in range(0, len(whole), _SPILL_ROWS):
            tally = whole[start : start + _SPILL_ROWS]
            # A table goes by a tag's high bits.
            pile = (Keys.of(tally["value"]).tags() % PILES).astype(np.uint8)
            edges = running_total(np.bincount(pile, minlength=PILES))
            piles.deal(tally.take(np.argsort(pile, kind="stable")), edges.tolist())

    def drain(self) -> Iterator[pa.RecordBatch]:
        """Tallies that together have each value once: one, or one for each pile."""
        if self._piles is None:
            tally = self.export()
            self._clear()
            yield tally
            return
        self.spill()
        for pile in self._piles:
            for tally in pile:
                self.merge(tally)
            tally = self.export()
            self._clear()
            yield tally

    def close(self) -> None:
        if self._piles:
            self._piles.close()

    def _clear(self) -> None:
        self._size = 0
        self._slots = np.zeros(2 * _FIRST_ROOM, np.uint64)
        self._counts = np.empty(_FIRST_ROOM, np.int64)
        self._data = np.empty(8 * _FIRST_ROOM, np.uint8)
        self._offsets = np.zeros(_FIRST_ROOM + 1 if is_bytes(self._kind) else 0, np.int64)

    def _keys(self) -> Keys:
        offsets = self._offsets[: self._size + 1]
        end = offsets[-1] if len(offsets) else 8 * self._size
        return Keys(self._kind, read_only(self._data[:end]), read_only(offsets))

    def _count(self, values: pa.Array, weights: Integers) -> None:
        keys, done = Keys.of(values, self._kind), 0
        given = *keys.probes(self._slots), read_only(weights)
        while True:
            table = self._counts, self._slots, self._data, self._offsets, self._size
            done, self._size = key_table.count(*table, *given, done)
            if done == keys.size:
                return
            self._grow()

    def _grow(self) -> None:
        keys = self._keys()
        # Each growth enters all keys anew, so it takes large steps while they are cheap.
        factor = 4 if self.nbytes < 1 << 23 else 2
        if self._size < len(self._counts):
            self._data = _longer(keys.data, len(self._data) * factor)
            return
        room = self._size * factor
        self._counts = _longer(self._counts, room)
        self._offsets = _longer(keys.offsets, room + 1) if len(keys.offsets) else self._offsets
        del self._slots
        self._slots = keys.slots(2 * room)


def _longer(array: npt.NDArray[Any], size: int) -> npt.NDArray[Any]:
    longer = np.empty(size, array.dtype)
    longer[: len(array)] = array
    return longer
