"""Parquet's hybrid of repeated and bit-packed runs, in which levels and dictionary indices come."""

from merlin_lite._sources.parquet.page_decoder.vectors import look_up_eight4, look_up_eight8
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    choose,
    count_ones,
    helper,
    least,
    load1,
    load8,
    region,
    store8,
)

DAMAGED = -1
_LOW_BITS = 0x5555555555555555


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
def mark_levels(
    page: Region, position: int, stop: int, count: int, top: int, wanted: int, bitmap: Region
) -> tuple[int, bool]:
    """Set a bit for each of `count` levels that is `wanted`. `top` is 1 to 3.

    Returns how many are, or DAMAGED, and whether any is one less. It takes up to 32 levels in a
    step, and both kinds of run alike, since they alternate at random.
    """
    width = 1 + (top > 1)
    ones = _LOW_BITS if width == 2 else -1
    out = filled = held = marked = lower = beyond = 0
    while count > 0:
        header, position = varint(page, position)
        packed = header & 1
        left = least(count, header >> 1 << 3 * packed)
        size = (left * width + 7) >> 3 if packed else 1
        if left == 0 or position + size > stop:
            return DAMAGED, False
        repeated = load1(page, position)
        beyond |= (repeated > top) & (1 - packed)
        source, position, count = position, position + size, count - left
        if left > 256 and not packed:
            # Most flat columns have one run to a page.
            bits, size = -(repeated == wanted), (left - 32) >> 6 << 3
            store8(bitmap, out, held | bits << filled)
            at = 8
            while at < size:
                store8(bitmap, out + at, bits)
                at += 8
            out, held, left = out + size, bits & (1 << filled) - 1, left - 8 * size
            marked += 8 * size & bits
        while left > 0:
            step = least(left, 32)
            levels = choose(packed != 0, load8(page, source), repeated * ones)
            if width == 2:
                used = _LOW_BITS >> 64 - 2 * step
                same, less = levels ^ wanted * ones, levels ^ (wanted - 1) * ones
                lower |= ~(less | less >> 1) & used
                beyond |= levels & levels >> 1 & used if top == 2 else 0
                bits = ~(same | same >> 1) & used
                bits = (bits | bits >> 1) & 0x3333333333333333
                bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F
                bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF
                bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF
                bits = (bits | bits >> 16) & 0xFFFFFFFF
            else:
                bits = (levels ^ wanted - 1) & (1 << step) - 1
            marked += count_ones(bits)
            held, filled = held | bits << filled, filled + step
            store8(bitmap, out, held)
            out, held, filled = out + (filled >> 3), held >> (filled & ~7), filled & 7
            source, left = source + 4 * width * packed, left - step
    store8(bitmap, out, held)
    return DAMAGED if beyond else marked, lower != 0


@helper
def look_up(column: Record, count: int, values: Region, out: int) -> bool:
    """Write the entries for the page's next `count` indices, from `values[out]` on."""
    page, position, stop, bits = region(column.values), column.position, column.size, column.bits
    dictionary, entries, shift = region(column.dictionary), column.dictionary_count, column.shift
    # Of the current run: its indices, the place of the next, and the bits from one to another.
    left, bit, step = column.run_left, column.run_bit, column.run_step
    mask, width = (1 << bits) - 1, 1 << shift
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
        while out < last:
            if step and bit & 7 == 0:
                start = bit >> 3
                while shift == 2 and out + 32 <= last:
                    if not look_up_eight4(page, start, bits, dictionary, entries, values, out):
                        return False
                    start, out = start + bits, out + 32
                while shift == 3 and out + 64 <= last:
                    if not look_up_eight8(page, start, bits, dictionary, entries, values, out):
                        return False
                    start, out = start + bits, out + 64
                bit = 8 * start
                if out == last:
                    break
            index = load8(page, bit >> 3) >> (bit & 7) & mask
            if index >= entries:
                return False
            entry = load8(dictionary, index << shift)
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
