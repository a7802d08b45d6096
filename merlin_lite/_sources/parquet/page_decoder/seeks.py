"""Jumping to a page near a row. From there the kernel walks."""

from typing import NamedTuple

import numpy as np

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.memory import region_of
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite._sources.parquet.thrift import EACH, path
from merlin_lite.plan.spans import Integers

# In an OffsetIndex, each page's place, size and first row.
_LOCATION = [path(1, EACH, field) for field in (1, 2, 3)]


class OffsetIndex(NamedTuple):
    """Each page's place, its first row, and how many it has."""

    starts: Integers
    rows: Integers
    counts: Integers


def jump_by_marks(columns: Record, marks: Integers, row: int) -> None:
    """To the last page that earlier cursors have marked, up to the one with `row`."""
    marks = marks.copy()  # other threads write to them
    is_useful = marks.all(axis=2) & (marks[:, :, 1] <= row + 1)
    at, after, left = marks[np.arange(len(marks)), (marks[:, :, 0] * is_useful).argmax(axis=1)].T
    known = is_useful.any(axis=1)
    for name, values in ("at", at), ("row", after - 1), ("left", left):
        columns[name][known] = values[known]


def read_index(column: Record, stored: memoryview) -> OffsetIndex | None:
    """None if it is plainly damaged, or has only one page."""
    try:
        found = thrift.find(stored, _LOCATION, len(stored) // 7)
    except OSError:
        return None
    starts, sizes, rows = (found.numbers[found.paths == own] for own in _LOCATION)
    if not 1 < len(starts) == len(sizes) == len(rows):
        return None
    counts, stops = np.diff(rows, append=column["rows"]), starts + sizes
    is_inside = column["first"] <= starts[0] and stops[-1] <= column["limit"]
    is_in_order = rows[0] == 0 and min(counts.min(), sizes.min()) > 0
    is_sound = is_inside and is_in_order and np.array_equal(stops[:-1], starts[1:])
    return OffsetIndex(starts, rows, counts) if is_sound else None


def jump_by_index(column: Record, index: OffsetIndex, row: int) -> None:
    """To the page with `row`, unless it has been opened. Later pages must match the index."""
    page = index.rows.searchsorted(row, side="right") - 1
    if index.starts[page] < column["at"]:
        return
    # Marks hold only what headers have said.
    column["promised"], column["marks"] = region_of(index.counts[page:]), (0, 0)
    if page:
        column["at"], column["row"], column["levels"] = index.starts[page], index.rows[page], 0
        column["left"] = state.UNKNOWN if column["is_list"] else column["rows"] - index.rows[page]
