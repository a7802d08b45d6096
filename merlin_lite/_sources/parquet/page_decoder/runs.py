"""Parquet's hybrid of repeated and bit-packed runs, in which levels and dictionary indices come."""

import numpy as np

from merlin_lite._sources.parquet.page_decoder.words import (
    Region,
    choose,
    choose_region,
    constant,
    helper,
    keep,
    least,
    load1,
    load8,
    part,
    store8,
)

# Runs of each level of one bit, and of each of two bits.
_REPEATS = np.repeat(np.array([0, 0xFF, 0, 0, 0, 0x55, 0xAA, 0xFF], np.uint8), 32)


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
