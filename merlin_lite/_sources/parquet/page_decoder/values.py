"""A page's values on their way to the result: plain ones, and indices into a dictionary."""

from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.vectors import (
    look_up_eight4,
    look_up_eight8,
    widen_eight,
)
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    choose,
    helper,
    keep,
    least,
    load1,
    load4,
    load8,
    move,
    part,
    region,
    store8,
)
from merlin_lite.backends.host.intrinsics import fence, prefetch, stream_line

# Results are cold, and are prefetched so many bytes before they are written.
AHEAD = 1024
_LEAST_STREAMED = 1 << 16
# More of a dictionary would not stay in cache.
_MOST_WARM = 4 << 20


@helper
def copy_plain(target: Region, to: int, source: Region, at: int, size: int) -> None:
    """A long stretch is written past the cache, which saves reading what it replaces."""
    if size >= _LEAST_STREAMED:
        move(target, to, source, at, 64)
        head = -(target[0] + to) & 63
        to, at, size = to + head, at + head, size - head
        while size >= 64:
            stream_line(part(target, to, 64)[0], part(source, at, 64)[0])
            to, at, size = to + 64, at + 64, keep(size - 64)
        fence()
    move(target, to, source, at, size)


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
                    if not widen_eight(page, start, bits, dictionary, entries, values, out):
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
