"""Jumping to a page near a row. From there the kernel walks."""

import numpy as np

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite._sources.parquet.thrift import EACH, path
from merlin_lite.plan.spans import Integers

# In an OffsetIndex, each page's place, size and first row.
_LOCATION = [path(1, EACH, field) for field in (1, 2, 3)]


def jump_by_marks(columns: Record, marks: Integers, row: int) -> None:
    """To the last page that earlier cursors have marked, up to the one with `row`."""
    marks = marks.copy()  # other threads write to them
    is_useful = marks.all(axis=2) & (marks[:, :, 1] <= row + 1)
    at, after, left = marks[np.arange(len(marks)), (marks[:, :, 0] * is_useful).argmax(axis=1)].T
    known = is_useful.any(axis=1)
    for name, values in ("at", at), ("row", after - 1), ("left", left):
        columns[name][known] = values[known]


def jump_by_index(column: Record, index: memoryview, row: int) -> None:
    """To the page with `row`, unless the offset index is damaged."""
    try:
        found = thrift.find(index, _LOCATION, len(index) // 7)
    except OSError:
        return
    starts, sizes, rows = (found.numbers[found.paths == own] for own in _LOCATION)
    if not 0 < len(starts) == len(sizes) == len(rows):
        return
    counts, stops = np.diff(rows, append=column["rows"]), starts + sizes
    is_inside = column["first"] <= starts[0] and stops[-1] <= column["limit"]
    is_in_order = rows[0] == 0 and min(counts.min(), sizes.min()) > 0
    if is_inside and is_in_order and np.array_equal(stops[:-1], starts[1:]):
        page = rows.searchsorted(row, side="right") - 1
        if rows[page] > column["row"]:
            column["at"], column["row"], column["promised"] = starts[page], rows[page], counts[page]
            column["left"] = state.UNKNOWN if column["is_list"] else column["rows"] - rows[page]
