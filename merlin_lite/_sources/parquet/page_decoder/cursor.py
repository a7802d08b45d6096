"""A place in a row group, for several columns, from which rows are read on."""

import threading
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.conversions import converted, null_word, stored_items
from merlin_lite._sources.parquet.page_decoder.dictionaries import Dictionaries, Dictionary
from merlin_lite._sources.parquet.page_decoder.memory import (
    Allocate,
    buffer,
    place,
    region_of,
    taken,
)
from merlin_lite._sources.parquet.page_decoder.plan import Plan
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.seeks import jump_by_index, jump_by_marks
from merlin_lite._sources.parquet.page_decoder.words import SLACK
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite.backends.layout import Column, TightColumn
from merlin_lite.plan.spans import Integers

# An offset index that is no longer has one page.
_SHORTEST_INDEX = 18
# Lists get this much more room than average rows would take, and more if they ask.
_LIST_MARGIN, _SPARE_ITEMS = 1.05, 256
# As TightColumn(*pair), without the Python call that each column would cost.
_new_column = partial(tuple.__new__, TightColumn)


class OpenGroup:
    """What the cursors of some fields in one row group share."""

    def __init__(self, group: RowGroup, rows: int, plan: Plan, checked: Sequence[bool]) -> None:
        """The ids of the plan's `checked` fields may lie outside their domains."""
        records, is_served = plan.start(group, rows)
        records["converts"] |= np.array(checked, bool)
        self.file, self.rows, self.records = group.file, rows, taken(records, is_served)
        self.places = plan.places[is_served].tolist()
        self.fields = [
            field for field, own in zip(plan.fields, is_served.tolist(), strict=True) if own
        ]
        self.dtypes = [field.layout.dtype for field in self.fields]
        self.lists = self.records["is_list"].nonzero()[0].tolist()
        self.stored_bytes = int((self.records["end"] - self.records["first"]).sum())
        self.dictionaries, self.fills = Dictionaries(self.records, self.fields), plan.fills
        # One thread seeks or reads dictionaries at a time, so that the next need not.
        self.lock = threading.RLock()
        self._chunks, self._index, self._leaves = (
            group.cached.chunks,
            group.index,
            plan.leaves[is_served],
        )

    def mark_pages(self, records: Any) -> None:
        """Have these records note their pages for later cursors."""
        if not self._chunks.keeps_marks:
            return
        known, shape = self._chunks.marks, (self._chunks.table.shape[1], state.MARKS, 3)
        if (marks := known.get(self._index)) is None:
            marks = known.setdefault(self._index, np.zeros(shape, np.int64))
        records["marks"]["address"] = marks.ctypes.data + self._leaves * marks.strides[0]
        records["marks"]["size"] = marks.strides[0]

    def jump(self, records: Any, row: int) -> None:
        if self._chunks.keeps_marks:
            jump_by_marks(records, self._chunks.marks[self._index][self._leaves], row)
        chunks = self._chunks.table[self._index][self._leaves]
        start, stop = chunks["index"], chunks["index"] + chunks["index_size"]
        has_index = (start > 0) & (stop > start + _SHORTEST_INDEX) & (stop <= self.file.size)
        if numbers := np.flatnonzero(has_index).tolist():
            indexes = self.file.read_ranges([(int(start[n]), int(stop[n])) for n in numbers])
            for number, index in zip(numbers, indexes, strict=True):
                jump_by_index(records[number], memoryview(index), row)


class PageCursor(Columns):
    def __init__(self, group: OpenGroup, allocate: Allocate, most_bytes: int) -> None:
        """`most_bytes` bounds a guess at the size of a list column's result."""
        super().__init__(taken(group.records), group.fields)
        self.group, self._allocate, self._row = group, allocate, 0
        self._dictionaries: dict[int, Dictionary | None] = {}
        self._converted: dict[int, npt.NDArray[Any]] = {}
        # Where the values of the read in progress lie.
        self._blocks: list[Any] = []
        self._starts: list[int] = []
        self._most_bytes = most_bytes

    def held(self) -> dict[Hashable, int]:
        arrays = [*self.fetched.values(), *self._converted.values(), self.records]
        own = sum([array.nbytes for array in arrays] + self.records["page"]["size"].tolist())
        return {self: own, self.group: self.group.dictionaries.nbytes}

    def read(self, rows: range, job: Job) -> list[Column | None]:
        """For each of the group's fields. No row may come before the end of the last read."""
        records, count = self.records, len(rows)
        if not self._row and count < self.group.rows:
            self.group.mark_pages(records)
        if rows.start > self._row:
            self._skip_to(rows.start, job)
        offsets = self._allocate_results(count)
        job.record["start"], job.record["stop"] = rows.start, rows.stop
        self.run(job)
        self._row = rows.stop
        if rows.stop < self.group.rows:
            self._drop_spent_dictionaries()
        return self._columns(offsets)

    def serve(self, request: int, numbers: Integers, job: Job) -> None:
        if request == state.NEEDS_DICTIONARY:
            self._set_dictionaries(numbers.tolist(), job)
        elif request in (state.NEEDS_OUT, state.NEEDS_FILL, state.NEEDS_CONVERTING):
            serve = {state.NEEDS_OUT: self._grow, state.NEEDS_FILL: self._fill}.get(
                request, self._convert
            )
            for number in numbers.tolist():
                serve(number, self.records[number])
        else:
            super().serve(request, numbers, job)

    def _skip_to(self, row: int, job: Job) -> None:
        self.records["out"] = self.records["offsets"] = 0, 0
        job.record["stop"] = row
        with self.group.lock:
            if not self._row:
                self.group.jump(self.records, row)
            self.run(job)

    def _allocate_results(self, rows: int) -> list[Integers]:
        """Returns the offsets of the columns of lists."""
        records, lists, items = self.records, self.group.lists, rows
        if lists:
            entries = records["entries"]
            guess = (entries * (_LIST_MARGIN * rows / self.group.rows)).astype(int) + _SPARE_ITEMS
            guess = np.minimum(np.minimum(guess, entries), self._most_bytes >> records["shift"])
            items = np.where(records["is_list"], guess, rows)
        block, self._starts = place(
            records["out"], ..., (items << records["shift"]) + SLACK, self._allocate
        )
        self._blocks, records["written"] = [block.data] * len(records), 0
        if not lists:
            return []
        block, starts = place(
            records["offsets"], lists, np.full(len(lists), 8 * rows + 8), self._allocate
        )
        return [np.ndarray(rows + 1, np.int64, block.data, start) for start in starts]

    def _columns(self, offsets: list[Integers]) -> list[Column | None]:
        records, blocks, self._blocks = self.records, self._blocks, []
        values = map(
            np.ndarray, records["written"].tolist(), self.group.dtypes, blocks, self._starts
        )
        columns: list[Any] = list(map(_new_column, zip(values, repeat(()))))
        for number, edges in zip(self.group.lists, offsets, strict=True):
            columns[number] = _new_column((columns[number].values, (edges,)))
        for number in (records["status"] != state.DONE).nonzero()[0].tolist():
            columns[number] = None
        for number in self.group.lists:
            if columns[number] and not self.fields[number].layout.depth:
                columns[number] = _fixed(columns[number], self.fields[number])
        return columns

    def _set_dictionaries(self, numbers: list[int], job: Job) -> None:
        with self.group.lock:
            found = self.group.dictionaries.get(numbers, self, job)
        self._dictionaries |= found
        own, records = found.values(), self.records
        records["dictionary"][numbers] = [one.region if one else (0, 0) for one in own]
        records["dictionary_count"][numbers] = [one.count if one else 0 for one in own]
        records["status"][numbers] = [state.RUNNING if one else state.UNSERVED for one in own]

    def _drop_spent_dictionaries(self) -> None:
        """A writer whose dictionary is full goes on with plain pages."""
        records = self.records
        is_spent = (
            (records["bits"] < 0) & (records["dictionary_count"] > 0) & (records["given"] > 0)
        )
        for number in is_spent.nonzero()[0].tolist():
            records["dictionary"][number], records["dictionary_count"][number] = (0, 0), 0
            del self._dictionaries[number]
            self.group.dictionaries.count_bytes()

    def _grow(self, number: int, record: Any) -> None:
        shift, filled = int(record["shift"]), int(record["written"] << record["shift"])
        size = min(int(record["need"]) * 3 // 2, (int(record["entries"]) << shift) + SLACK)
        larger = buffer(max(size, int(record["need"])), self._allocate)
        larger[:filled] = np.frombuffer(
            self._blocks[number], np.uint8, filled, self._starts[number]
        )
        record["out"], self._blocks[number], self._starts[number] = region_of(larger), larger, 0

    def _fill(self, number: int, record: Any) -> None:
        fills, field = self.group.fills, self.fields[number]
        if field not in fills:
            fills[field] = null_word(field)
        if fills[field] is None:
            record["status"] = state.UNSERVED
        else:
            record["fill"], record["has_fill"] = fills[field], 1

    def _convert(self, number: int, record: Any) -> None:
        field, data = self.fields[number], self.page(number)[record["position"] :]
        is_split = record["header"]["encoding"] == state.BYTE_STREAM_SPLIT
        items = stored_items(field, data, int(record["given"]), int(record["width"]), is_split)
        if items is None:
            raise self.damage(number, state.BAD_VALUES)
        if (values := converted(field, items)) is None:
            record["status"] = state.UNSERVED
            return
        self._converted[number] = values
        record["values"], record["position"], record["is_raw"] = region_of(values), 0, 0


def _fixed(column: Column, field: Field) -> Column | None:
    """Arrow fills a null list of fixed length, and refuses one of another length."""
    (offsets,), (length,) = column.offsets, field.leaf.lengths
    if np.any(np.diff(offsets) != length):
        return None
    return TightColumn(column.values.reshape(len(offsets) - 1, *field.layout.item_shape))
