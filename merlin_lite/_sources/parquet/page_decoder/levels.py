# mypy: warn-return-any=false
"""A page's levels as bitmaps, and finding rows and nulls in those, 64 at a time."""

from merlin_lite._sources.parquet.page_decoder.headers import DATA_V2
from merlin_lite._sources.parquet.page_decoder.runs import unpack_levels
from merlin_lite._sources.parquet.page_decoder.values import AHEAD
from merlin_lite._sources.parquet.page_decoder.vectors import ORDERS, WIDE_ORDERS, spread_block
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    assign,
    choose,
    constant,
    count_ones,
    helper,
    least,
    load1,
    load4,
    load8,
    part,
    region,
    store1,
    store4,
    store8,
)
from merlin_lite.backends.host.intrinsics import prefetch

DAMAGED = -1
_LOW_BITS = 0x5555555555555555


@helper
def mark_rows(column: Record) -> int:
    """Read the repetition levels. Returns how many rows start in the page, or DAMAGED."""
    header, page, repeats = column.header, region(column.page), region(column.repeats)
    count, first, stop = header.count, 0, header.repetitions
    if header.kind != DATA_V2:
        first, stop = 4, 4 + load4(page, 0)
    column.position = stop
    if stop > column.size or not unpack_levels(page, first, stop, count, 1, repeats):
        return DAMAGED
    if load1(repeats, 0) & 1 and not column.row:
        return DAMAGED
    return count - count_set(repeats, 0, count)


@helper
def mark_items(column: Record, room: Region) -> bool:
    """Read the definition levels into `room`, for one bitmap or, if `top` is above 1, for three.

    Returns whether they are sound.
    """
    header, page, top, size = column.header, region(column.page), column.top, column.repeats.size
    count, first, stop = header.count, column.position, column.position
    if header.kind == DATA_V2:
        first, stop = header.repetitions, header.repetitions + header.definitions
    elif top:
        first, stop = first + 4, first + 4 + load4(page, first)
    column.position, column.given, column.has_nulls = stop, count, 0
    if stop > column.size or not top:
        return bool(stop <= column.size)
    present = part(room, 0, size)
    levels = part(room, size, 2 * size) if top > 1 else present
    if not unpack_levels(page, first, stop, count, 1 + (top > 1), levels):
        return False
    seen = _mark_from(levels, count, top, present) if top > 1 else 0
    column.given = count_set(present, 0, count)
    column.has_nulls = seen >> top - 1 & column.has_null_items | (
        column.given < count and not column.is_list
    )
    assign(column.present, present)
    assign(column.items, present)
    if column.is_list and column.has_nulls:
        _mark_from(levels, count, top - 1, levels)
        assign(column.items, levels)
        # From here on `present` has a bit for each item, and not for each level.
        at = item = 0
        while 8 * at < count:
            there, held = load8(present, at), load8(levels, at)
            while held:
                before = load1(present, item >> 3) & (1 << (item & 7)) - 1
                store1(present, item >> 3, before | count_ones(there & held & -held) << (item & 7))
                held, item = held & held - 1, item + 1
            at += 8
    return bool(seen >> top + 1 == 0)


@helper
def _mark_from(levels: Region, count: int, lowest: int, bitmap: Region) -> int:
    """Set a bit for each level of two bits from `lowest` up. Returns a bit for each level seen."""
    ones = twos = threes = at = 0
    needs_no_low, needs_no_high = -(lowest < 3), -(lowest < 2)
    while at < count + 63 >> 6 << 3:
        word = load8(levels, 2 * at)
        low, high = word & _LOW_BITS, word >> 1 & _LOW_BITS
        ones, twos, threes = ones | low & ~high, twos | high & ~low, threes | high & low
        bits = high & (low | needs_no_low) | low & needs_no_high
        bits = (bits | bits >> 1) & 0x3333333333333333
        bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F
        bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF
        bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF
        store4(bitmap, at, bits | bits >> 16)
        at += 4
    return 2 * (ones != 0) | 4 * (twos != 0) | 8 * (threes != 0)


@helper
def find_rows(column: Record, job: Record, end: int) -> tuple[int, int, int]:
    """Write the offsets of the rows that start before level `end` and before row `job.stop`.

    Returns the level and the row that it came to, and how many items it passed.
    """
    repeats, items, offsets = region(column.repeats), region(column.items), region(column.offsets)
    level, row, written = column.level, column.row, column.written
    first, stop = job.start, job.stop
    while level < end:
        at, next_word = level >> 6 << 3, least(end, (level | 63) + 1)
        wanted = -1 << (level & 63) & (2 << (next_word - 1 & 63)) - 1
        word, held = ~load8(repeats, at) & wanted, load8(items, at) & wanted
        if row + count_ones(word) > stop:
            beyond, kept = word, row
            while kept < stop:
                beyond, kept = beyond & beyond - 1, kept + 1
            wanted = ~beyond & beyond - 1
            word, held = word & wanted, held & wanted
            end = next_word = 8 * at + count_ones(wanted)
        to = 8 * (row - first)
        level, row = next_word, row + count_ones(word)
        # Four at a time, so that the loop's end is easier to foresee. The offsets have slack.
        while word and offsets[0]:
            prefetch(offsets[0] + to + AHEAD)
            next_four = to + 32
            while to != next_four:
                store8(offsets, to, written + count_ones(held & ~word & word - 1))
                word, to = word & word - 1, to + 8
        written += count_ones(held)
    return level, row, written - column.written


@helper
def count_set(bitmap: Region, first: int, count: int) -> int:
    """How many of `count` bits are set, from bit `first` on."""
    at, stop = first >> 6 << 3, first + count >> 6 << 3
    total = count_ones(load8(bitmap, stop) & (1 << (first + count & 63)) - 1)
    total -= count_ones(load8(bitmap, at) & (1 << (first & 63)) - 1)
    while at < stop:
        total, at = total + count_ones(load8(bitmap, at)), at + 8
    return total


@helper
def spread(column: Record, count: int, values: Region, out: Region, to: int) -> None:
    """Write the next `count` items: the `values` in turn, and the fill for each null."""
    present, item, fill, shift = region(column.present), column.item, column.fill, column.shift
    at, width, orders = 0, 1 << shift, constant(ORDERS)
    fills = choose(shift == 2, fill << 32 | fill & 0xFFFFFFFF, fill)
    lanes, first = 32 >> shift, WIDE_ORDERS * (shift - 2)
    while count > 0:
        word, step = load8(present, item >> 3) >> (item & 7), least(count, 56)
        item, count, last = item + step, count - step, to + step * width
        while to < last and shift >= 2:
            prefetch(out[0] + to + AHEAD)
            bits = word & (1 << lanes) - 1
            spread_block(values, at, orders, first + bits, fills, out, to)
            at, to, word = at + (count_ones(bits) << shift), to + 32, word >> lanes
        while to < last:
            is_there = word & 1 != 0
            store8(out, to, choose(is_there, load8(values, at), fill))
            at, to, word = choose(is_there, at + width, at), to + width, word >> 1
