"""A place in a row group, for several columns, from which rows are read on."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.conversions import converted, null_word, stored_items
from merlin_lite._sources.parquet.page_decoder.dictionaries import Dictionaries, Dictionary
from merlin_lite._sources.parquet.page_decoder.memory import Allocate, buffers, region_of
from merlin_lite._sources.parquet.page_decoder.plan import Plan
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.seeks import jump_by_index, jump_by_marks
from merlin_lite._sources.parquet.page_decoder.words import SLACK
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite.backends.layout import Column, TightColumn

# An offset index that is no longer has one page.
_SHORTEST_INDEX = 18
# Lists get this much more room than average rows would take, and more if they ask.
_LIST_MARGIN, _SPARE_ITEMS = 1.05, 256


class OpenGroup:
    """What the cursors of some fields in one row group share."""

    def __init__(self, group: RowGroup, rows: int, plan: Plan, checked: Sequence[bool]) -> None:
        """The ids of the plan's `checked` fields may lie outside their domains."""
        records, is_served = plan.start(group, rows)
        records["converts"] |= np.array(checked, bool)
        self.file, self.rows, self.records = group.file, rows, records[is_served]
        self.places = plan.places[is_served].tolist()
        self.fields = [
            field for field, own in zip(plan.fields, is_served.tolist(), strict=True) if own
        ]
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
        super().__init__(group.records.copy(), group.fields)
        self.group, self._allocate, self._row = group, allocate, 0
        self._dictionaries: dict[int, Dictionary | None] = {}
        self._converted: dict[int, npt.NDArray[Any]] = {}
        self._results: list[Any] = []
        records = self.records
        self._lists = np.flatnonzero(records["is_list"]).tolist()
        self._per_row = np.where(
            records["is_list"], _LIST_MARGIN * records["entries"] / group.rows, 1
        )
        self._most_items = np.minimum(
            records["entries"],
            np.where(records["is_list"], most_bytes >> records["shift"], group.rows),
        )

    def held(self) -> dict[Hashable, int]:
        arrays = [*self.pages.values(), *self.fetched.values(), *self._converted.values()]
        own = sum([array.nbytes for array in arrays]) + self.records.nbytes
        return {self: own, self.group: self.group.dictionaries.nbytes}

    def read(self, rows: range, job: Job) -> list[Column | None]:
        """For each of the group's fields. No row may come before the end of the last read."""
        records, count = self.records, len(rows)
        if not self._row and count < self.group.rows:
            self.group.mark_pages(records)
        if rows.start > self._row:
            self._skip_to(rows.start, job)
        items = np.minimum(
            (self._per_row * count).astype(int) + _SPARE_ITEMS * records["is_list"],
            self._most_items,
        )
        sizes = ((items << records["shift"]) + SLACK).tolist()
        self._results, regions = buffers(sizes + [8 * count + 8] * len(self._lists), self._allocate)
        records["out"], records["written"] = regions[: len(sizes)], 0
        if self._lists:
            records["offsets"][self._lists] = regions[len(sizes) :]
        job.record["start"], job.record["stop"] = rows.start, rows.stop
        self.run(job)
        self._row = rows.stop
        if rows.stop < self.group.rows:
            self._drop_spent_dictionaries()
        return self._columns(count)

    def serve(self, request: int, numbers: list[int], job: Job) -> None:
        if request == state.NEEDS_DICTIONARY:
            self._set_dictionaries(numbers, job)
        elif request in (state.NEEDS_OUT, state.NEEDS_FILL, state.NEEDS_CONVERTING):
            serve = {state.NEEDS_OUT: self._grow, state.NEEDS_FILL: self._fill}.get(
                request, self._convert
            )
            for number in numbers:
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

    def _columns(self, rows: int) -> list[Column | None]:
        results, self._results = self._results, []
        offsets, columns = iter(results[len(self.fields) :]), list[Column | None]()
        outcomes = self.records["status"].tolist(), self.records["written"].tolist()
        for field, memory, status, count in zip(self.fields, results, *outcomes, strict=False):
            edges = (np.ndarray(rows + 1, np.int64, next(offsets)),) if field.leaf.lengths else ()
            if status != state.DONE:
                columns.append(None)
                continue
            column = TightColumn(np.ndarray(count, field.layout.dtype, memory), edges)
            columns.append(_fixed(column, field) if edges and not field.layout.depth else column)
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

    def _grow(self, number: int, record: Any) -> None:
        shift, filled = int(record["shift"]), int(record["written"] << record["shift"])
        size = min(int(record["need"]) * 3 // 2, (int(record["entries"]) << shift) + SLACK)
        (larger,), (record["out"],) = buffers([max(size, int(record["need"]))], self._allocate)
        larger[:filled] = self._results[number][:filled]
        self._results[number] = larger

    def _fill(self, number: int, record: Any) -> None:
        fills, field = self.group.fills, self.fields[number]
        if field not in fills:
            fills[field] = null_word(field)
        if fills[field] is None:
            record["status"] = state.UNSERVED
        else:
            record["fill"], record["has_fill"] = fills[field], 1

    def _convert(self, number: int, record: Any) -> None:
        field, data = self.fields[number], self.pages[number][record["position"] : record["size"]]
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
