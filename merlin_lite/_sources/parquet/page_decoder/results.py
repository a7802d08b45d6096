"""The memory that one read fills, and the columns that it becomes."""

from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.memory import (
    Allocate,
    buffer,
    place,
    region_of,
)
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record
from merlin_lite.backends.layout import Column, TightColumn
from merlin_lite.plan.spans import Integers

# Lists get this much more room than average rows would take, and more if they ask.
_LIST_MARGIN = 1.05
# With fewer rows, the margins are worth trimming where memory is short.
_LEAST_TIGHT_ROWS = 4096


class Results:
    def __init__(
        self, group: OpenGroup, records: Record, rows: int, allocate: Allocate, most_bytes: int
    ) -> None:
        """Points the records at it. `most_bytes` bounds the guess for a column of lists."""
        self._group, self._records, self._rows, self._allocate = group, records, rows, allocate
        shifts, self._offsets = records["shift"], []
        items: Any = rows
        if lists := group.lists:
            entries = records["entries"]
            mean = entries * (rows / group.rows)
            guess = (mean * _LIST_MARGIN + 4 * np.sqrt(mean)).astype(int)
            guess = np.minimum(np.minimum(guess, entries), most_bytes >> shifts)
            items = np.where(records["is_list"], guess, rows)
            sizes = np.full(len(lists), 8 * rows + SLACK)
            block, starts = place(records["offsets"], lists, sizes, allocate)
            self._offsets = [np.ndarray(rows + 1, np.int64, block.data, at) for at in starts]
        block, self._starts = place(records["out"], ..., (items << shifts) + SLACK, allocate)
        self._blocks, records["written"], records["warm"] = [block.data] * len(records), 0, 0

    def grow(self, number: int) -> None:
        record = self._records[number]
        need, shift = int(record["need"]), int(record["shift"])
        size = min(need * 3 // 2, (int(record["entries"]) << shift) + SLACK)
        larger, start = buffer(max(size, need), self._allocate), self._starts[number]
        filled = int(record["written"]) << shift
        larger[:filled] = self._blocks[number][start : start + filled]
        record["out"], self._blocks[number], self._starts[number] = (
            region_of(larger),
            larger.data,
            0,
        )

    def columns(self) -> list[Column | None]:
        group, records = self._group, self._records
        is_tight = self._rows >= _LEAST_TIGHT_ROWS or not group.lists
        # These loops run in C, since there is one for each column of each lane of each load.
        new = partial(tuple.__new__, TightColumn if is_tight else Column)
        counts = records["written"].tolist()
        view: Any = np.ndarray
        values = map(view, counts, group.dtypes, self._blocks, self._starts)
        columns: list[Any] = list(map(new, zip(values, repeat(()))))
        for number in (records["status"] != state.DONE).nonzero()[0].tolist():
            columns[number] = None
        for number, offsets in zip(group.lists, self._offsets, strict=True):
            if column := columns[number]:
                lists = _as_lists(column.values, offsets, group.fields[number])
                columns[number] = lists and new(lists)
        return columns


def _as_lists(values: npt.NDArray[Any], offsets: Integers, field: Field) -> tuple[Any, Any] | None:
    if field.layout.depth:
        return values, (offsets,)
    # Arrow fills a null list of fixed length, and refuses one of another length.
    if np.any(np.diff(offsets) != field.leaf.lengths[0]):
        return None
    return values.reshape(len(offsets) - 1, *field.layout.item_shape), ()
