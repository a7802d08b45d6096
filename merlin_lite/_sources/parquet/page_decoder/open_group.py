"""What the cursors of some fields in one row group share."""

import threading
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.dictionaries import Dictionaries
from merlin_lite._sources.parquet.page_decoder.evidence import TIDY_WRITERS
from merlin_lite._sources.parquet.page_decoder.fetching import Fetcher
from merlin_lite._sources.parquet.page_decoder.memory import taken
from merlin_lite._sources.parquet.page_decoder.plan import Plan
from merlin_lite._sources.parquet.page_decoder.seeks import (
    OffsetIndex,
    jump_by_index,
    jump_by_marks,
    read_index,
)
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite._sources.parquet.row_group import RowGroup

# An offset index of one page is no longer.
_SHORTEST_INDEX = 18


class OpenGroup:
    def __init__(self, group: RowGroup, rows: int, plan: Plan, checked: Sequence[bool]) -> None:
        """The ids of the plan's `checked` fields may lie outside their domains."""
        records, is_served = plan.start(group, rows)
        records["converts"] |= np.array(checked, bool)
        self.file, self.rows, self.records = group.file, rows, taken(records, is_served)
        self.places = plan.places[is_served].tolist()
        self.fields = list(compress(plan.fields, is_served.tolist()))
        self.dtypes = [field.layout.dtype for field in self.fields]
        self.lists = self.records["is_list"].nonzero()[0].tolist()
        self.stored_bytes = int((self.records["end"] - self.records["first"]).sum())
        self.dictionaries, self.fill = Dictionaries(self.records, self.fields), plan.fill
        self.fetcher = Fetcher(group.file)
        # One thread seeks or reads dictionaries at a time, so that the next need not.
        self.lock = threading.RLock()
        self._chunks, self._index = group.cached.chunks, group.index
        self.is_tidy = self._chunks.writer.startswith(TIDY_WRITERS)
        self._leaves = plan.leaves[is_served]
        self._indexes: dict[int, OffsetIndex] | None = None

    def confirmed(self) -> Any:
        """For each field, whether its pages' counts are known to add up to the footer's."""
        return self._chunks.confirmed[self._index].take(self._leaves)

    def confirm(self, which: Any) -> None:
        self._chunks.confirmed[self._index, self._leaves[which]] = True

    def mark_pages(self, records: Record) -> None:
        """Have these records note their pages for later cursors."""
        if not self._chunks.keeps_marks:
            return
        known, shape = self._chunks.marks, (self._chunks.table.shape[1], state.MARKS, 3)
        if (marks := known.get(self._index)) is None:
            marks = known.setdefault(self._index, np.zeros(shape, np.int64))
        records["marks"]["address"] = marks.ctypes.data + self._leaves * marks.strides[0]
        records["marks"]["size"] = marks.strides[0]

    def jump_to_mark(self, records: Record, row: int) -> None:
        """Take new records to a page near this row, if it is known where one lies."""
        if self._chunks.keeps_marks:
            jump_by_marks(records, self._chunks.marks[self._index][self._leaves], row)

    def jump(self, records: Record, row: int, are_new: bool) -> None:
        """Take records towards this row: by offset indexes, or else by marks. Needs the lock."""
        if self._indexes is None:
            self._indexes = self._read_indexes()
            starts = self.records["first"].tolist()
            self.fetcher.indexes = {starts[n]: own for n, own in self._indexes.items()}
        if are_new and row:
            self.jump_to_mark(records, row)
            indexed = list(self._indexes)
            for name in "at", "row", "left":
                records[name][indexed] = self.records[name][indexed]
        for number, index in self._indexes.items():
            jump_by_index(records[number], index, row)

    def _read_indexes(self) -> dict[int, OffsetIndex]:
        chunks = self._chunks.table[self._index][self._leaves]
        start, stop = chunks["index"], chunks["index"] + chunks["index_size"]
        has_index = (start > 0) & (stop > start + _SHORTEST_INDEX) & (stop <= self.file.size)
        numbers = np.flatnonzero(has_index).tolist()
        ranges = [(int(start[n]), int(stop[n])) for n in numbers]
        stored = zip(numbers, self.file.read_ranges(ranges) if ranges else [], strict=True)
        return {
            n: own for n, data in stored if (own := read_index(self.records[n], memoryview(data)))
        }
