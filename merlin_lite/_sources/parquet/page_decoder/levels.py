"""A page's levels as bitmaps, and finding rows and nulls in those, 64 at a time."""

from merlin_lite._sources.parquet.page_decoder.headers import DATA_V2
from merlin_lite._sources.parquet.page_decoder.runs import DAMAGED, mark_levels
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    assign,
    choose,
    count_ones,
    helper,
    least,
    load1,
    load4,
    load8,
    part,
    region,
    store1,
    store8,
)


@helper
def mark_rows(column: Record) -> int:
    """Read the repetition levels. Returns how many rows start in the page, or DAMAGED."""
    header, page, starts = column.header, region(column.page), region(column.starts)
    first, stop = 0, header.repetitions
    if header.kind != DATA_V2:
        first, stop = 4, 4 + load4(page, 0)
    if stop > column.size:
        return DAMAGED
    column.position = stop
    rows, _ = mark_levels(page, first, stop, header.count, 1, 0, starts)
    return DAMAGED if header.count and not (column.row or load1(starts, 0) & 1) else rows


@helper
def mark_items(column: Record, room: Region) -> bool:
    """Read the definition levels into two bitmaps' `room`. Returns whether they are sound."""
    header, page, top, size = column.header, region(column.page), column.top, room[1] >> 1
    count, first, stop = header.count, column.position, column.position
    if header.kind == DATA_V2:
        first, stop = header.repetitions, header.repetitions + header.definitions
    elif top:
        first, stop = first + 4, first + 4 + load4(page, first)
    column.position, column.given, column.has_nulls = stop, count, 0
    if stop > column.size or not top:
        return bool(stop <= column.size)
    present, items = part(room, 0, size), part(room, size, size)
    column.given, has_lower = mark_levels(page, first, stop, count, top, top, present)
    assign(column.present, present)
    assign(column.items, present)
    if not column.is_list:
        column.has_nulls = column.given < count
    elif has_lower and column.has_null_items and column.given != DAMAGED:
        column.has_nulls = 1
        mark_levels(page, first, stop, count, top, top - 1, items)
        assign(column.items, items)
        # From here on `present` has a bit for each item, and not for each level.
        at = item = 0
        while 8 * at < count:
            there = load8(present, at)
            held = there | load8(items, at)
            store8(items, at, held)
            while held:
                before = load1(present, item >> 3) & (1 << (item & 7)) - 1
                store1(present, item >> 3, before | count_ones(there & held & -held) << (item & 7))
                held, item = held & held - 1, item + 1
            at += 8
    return bool(column.given != DAMAGED)


@helper
def find_rows(column: Record, job: Record, end: int) -> tuple[int, int, int]:
    """Write the offsets of the rows that start before level `end` and before row `job.stop`.

    Returns the level and the row that it came to, and how many items it passed.
    """
    starts, items, offsets = region(column.starts), region(column.items), region(column.offsets)
    level, row, written = column.level, column.row, column.written
    first, stop = job.start, job.stop
    while level < end:
        at, next_word = level >> 6 << 3, least(end, (level | 63) + 1)
        wanted = -1 << (level & 63) & (2 << (next_word - 1 & 63)) - 1
        word, held = load8(starts, at) & wanted, load8(items, at) & wanted
        if row + count_ones(word) > stop:
            beyond, kept = word, row
            while kept < stop:
                beyond, kept = beyond & beyond - 1, kept + 1
            wanted = ~beyond & beyond - 1
            word, held = word & wanted, held & wanted
            end = next_word = 8 * at + count_ones(wanted)
        to = 8 * (row - first)
        level, row = next_word, row + count_ones(word)
        while word and offsets[0]:
            store8(offsets, to, written + count_ones(held & ~word & word - 1))
            word, to = word & word - 1, to + 8
        written += count_ones(held)
    return level, row, written - column.written


@helper
def count_present(present: Region, item: int, count: int) -> int:
    total = 0
    while count > 0:
        step = least(count, 56)
        total += count_ones(load8(present, item >> 3) >> (item & 7) & (1 << step) - 1)
        item, count = item + step, count - step
    return total


@helper
def spread(column: Record, count: int, values: Region, out: Region, to: int) -> None:
    """Write the next `count` items: the `values` in turn, and the fill for each null."""
    present, item, fill = region(column.present), column.item, column.fill
    at, width = 0, 1 << column.shift
    while count > 0:
        word, step = load8(present, item >> 3) >> (item & 7), least(count, 56)
        item, count, last = item + step, count - step, to + step * width
        while to < last:
            is_there = word & 1 != 0
            store8(out, to, choose(is_there, load8(values, at), fill))
            at, to, word = choose(is_there, at + width, at), to + width, word >> 1
