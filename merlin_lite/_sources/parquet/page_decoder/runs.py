"""Parquet's hybrid of repeated and bit-packed runs, in which levels and dictionary indices come."""

import numpy as np

from merlin_lite._sources.parquet.page_decoder.vectors import (
    look_up_eight4,
    look_up_eight8,
    look_up_eight_narrow,
)
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    choose,
    choose_region,
    constant,
    helper,
    keep,
    least,
    load1,
    load4,
    load8,
    part,
    region,
    store8,
)
from merlin_lite.backends.host.intrinsics import prefetch

# Runs of each level of one bit, and of each of two bits.
_REPEATS = np.repeat(np.uint8([0, 0xFF, 0, 0, 0, 0x55, 0xAA, 0xFF]), 32)
# How far results are prefetched, and the most of a dictionary that may stay in cache.
AHEAD, _MOST_WARM = 1024, 4 << 20


@helper
def varint(data: Region, position: int) -> tuple[int, int]:
    """One of at most five bytes, and where it ends."""
    value, shift, byte = 0, 0, 128
    while byte >= 128 and shift < 35:
        byte = load1(data, position)
        value |= (byte & 127) << shift
        position, shift = position + 1, shift + 7
    return value, position


@helper
def unpack_levels(
    page: Region, position: int, stop: int, count: int, width: int, packed: Region
) -> bool:
    """Write `count` levels end to end, of one or two bits each, and 16 bytes of zeros.

    Returns whether they are sound. Both kinds of run go one way, since they alternate at random.
    """
    bit, end, wide, repeats = 0, count * width, width - 1, constant(_REPEATS)
    while bit < end:
        header, position = varint(page, position)
        is_packed, level = header & 1 != 0, load1(page, position)
        span = header >> 1 << wide
        left = least(end - bit, span << 3 * (header & 1))
        size = choose(is_packed, left + 7 >> 3, 1)
        if left == 0 or position + size > stop or choose(is_packed, 0, level >> 1 >> wide):
            return False
        source = choose_region(
            is_packed,
            part(page, position, page[1] - position),
            part(repeats, 32 * (level & 3 | 4 * wide), 32),
        )
        to, filled = bit >> 3, bit & 7
        position, bit = position + choose(is_packed, span, 1), bit + left
        # Each word adds seven bytes. Two do for most runs.
        store8(packed, to, load1(packed, to) & (1 << filled) - 1 | load8(source, 0) << filled)
        store8(packed, to + 8, load8(source, 7) >> 8 - filled)
        at, to, left = 14 * (header & 1), to + 14, left - 8 * 14
        while left > 0:
            store8(packed, to + 1, load8(source, at) >> 8 - filled)
            store8(packed, to + 8, load8(source, at + 7) >> 8 - filled)
            store8(packed, to + 15, load8(source, at + 14) >> 8 - filled)
            store8(packed, to + 22, load8(source, at + 21) >> 8 - filled)
            at, to, left = at + 28 * (header & 1), to + 28, keep(left - 8 * 28)
    store8(packed, end >> 3, load1(packed, end >> 3) & (1 << (end & 7)) - 1)
    store8(packed, (end >> 3) + 8, 0)
    return True


@helper
def warm_dictionary(column: Record, count: int) -> None:
    """Load what the page may refer to in order, which is three times as fast as at random.

    That is not worth it for few values, or where nearly all differ and so come in order anyway.
    """
    dictionary, entries, at = region(column.dictionary), column.dictionary_count, column.warm
    size = least(entries, 1 << column.bits) << column.shift - column.is_narrow
    if size - at > 32 * count or size > _MOST_WARM or 8 * entries > 7 * column.entries:
        return
    quarter = size - at >> 8 << 6
    stop, column.warm = at + quarter, at + 4 * quarter
    while at < stop:
        # Loads, since so many prefetches would be dropped.
        keep(load1(dictionary, at) | load1(dictionary, at + quarter))
        keep(load1(dictionary, at + 2 * quarter) | load1(dictionary, at + 3 * quarter))
        at += 64


@helper
def look_up(column: Record, count: int, values: Region, out: int) -> bool:
    """Write the entries for the page's next `count` indices, from `values[out]` on.

    If there are no `values`, the indices are passed over.
    """
    page, position, stop, bits = region(column.values), column.position, column.size, column.bits
    dictionary, entries, shift = region(column.dictionary), column.dictionary_count, column.shift
    # Of the current run: its indices, the place of the next, and the bits from one to another.
    left, bit, step = column.run_left, column.run_bit, column.run_step
    mask, width, is_narrow = (1 << bits) - 1, 1 << shift, column.is_narrow
    while count > 0:
        if left == 0:
            if position >= stop:
                return False
            header, position = varint(page, position)
            packed = header & 1
            left, bit, step = header >> 1 << 3 * packed, 8 * position, bits * packed
            position += choose(packed != 0, (header >> 1) * bits, bits + 7 >> 3)
        taken = least(left, count)
        # Some writers leave out the padding of the last run.
        if taken == 0 or bit + (taken - 1) * step + bits > 8 * stop:
            return False
        left, count, last = left - taken, count - taken, out + (taken << shift)
        if values[0] == 0:
            out, bit = last, bit + taken * step
        while out < last:
            if step and bit & 7 == 0:
                start = bit >> 3
                while shift == 2 and out + 32 <= last:
                    if not look_up_eight4(page, start, bits, dictionary, entries, values, out):
                        return False
                    prefetch(values[0] + out + AHEAD)
                    start, out = start + bits, out + 32
                while is_narrow and out + 64 <= last:
                    if not look_up_eight_narrow(
                        page, start, bits, dictionary, entries, values, out
                    ):
                        return False
                    prefetch(values[0] + out + AHEAD)
                    start, out = start + bits, out + 64
                while shift == 3 and out + 64 <= last:
                    if not look_up_eight8(page, start, bits, dictionary, entries, values, out):
                        return False
                    prefetch(values[0] + out + AHEAD)
                    start, out = start + bits, out + 64
                bit = 8 * start
                if out == last:
                    break
            index = load8(page, bit >> 3) >> (bit & 7) & mask
            if index >= entries:
                return False
            entry = load4(dictionary, 4 * index) if is_narrow else load8(dictionary, index << shift)
            store8(values, out, entry)
            out, bit = out + width, bit + step
            if step == 0:
                size = 8 * width
                while size < 64:
                    entry, size = entry & (1 << size) - 1 | entry << size, 2 * size
                while out < last:
                    store8(values, out, entry)
                    store8(values, out + 8, entry)
                    store8(values, out + 16, entry)
                    store8(values, out + 24, entry)
                    out += 32
                out = last
    column.position, column.run_left, column.run_bit, column.run_step = position, left, bit, step
    return True
