"""Snappy, as a kernel, so that pages are decoded without coming back for the GIL."""

from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.words import (
    Region,
    choose,
    helper,
    least,
    load4,
    load8,
    move,
    store8,
)

_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)
_LONGEST_IN_TAG, _LONGEST_COPY = 60, 64


@helper
def decompress(
    source: Region, position: int, stop: int, target: Region, first: int, end: int
) -> int:
    """Returns `end` if `source[position:stop]` is sound and fills `target[first:end]`.

    Otherwise it returns less: if the source was only cut short, up to where the target is right.
    Both need slack.
    """
    size, position = varint(source, position)
    out = first
    while position < stop and out < end:
        word = load8(source, position)
        kind, length = word & 3, (word >> 2 & 63) + 1
        is_literal, is_near = kind == _LITERAL, kind == _NEAR_COPY
        after = position + 1 + choose(is_literal, length, kind)
        length = choose(is_near, (word >> 2 & 7) + 4, length)
        back = choose(is_near, (word & 0xE0) << 3 | word >> 8 & 255, word >> 8 & 0xFFFF)
        # Short literals and copies alternate at random, so one path takes both.
        start = choose(is_literal, first, out - back)
        if 16 - length | _COPY - kind | start - first | choose(is_literal, 0, back - length) >= 0:
            low = choose(is_literal, load8(source, position + 1), load8(target, start))
            high = choose(is_literal, load8(source, position + 9), load8(target, start + 8))
            store8(target, out, low)
            store8(target, out + 8, high)
            position = after
        elif is_literal:
            position += 1
            if length > _LONGEST_IN_TAG:
                digits = length - _LONGEST_IN_TAG
                length = (load4(source, position) & (1 << 8 * digits) - 1) + 1
                position += digits
            if position > stop:
                break
            whole, length = length, least(length, least(stop - position, end - out))
            move(target, out, source, position, length)
            if length < whole:
                return out + length - 1
            position += length
        else:
            position = after
            if kind == _FAR_COPY:
                back, position = word >> 8 & 0xFFFFFFFF, after + 1
            if not 0 < back <= out - first:
                break
            # What is copied may include what this very copy writes.
            if back >= 8:
                store8(target, out, load8(target, out - back))
                at = out + 8
                while at < out + length:
                    store8(target, at, load8(target, at - back))
                    at += 8
            else:
                pattern, bits = load8(target, out - back) & (1 << 8 * back) - 1, 8 * back
                while bits < 64:
                    pattern, bits = pattern | pattern << bits, 2 * bits
                at, step = out, 8 - (0x1230200 >> 4 * (back - 1) & 15)  # 8 - 8 % back
                while at < out + length:
                    store8(target, at, pattern)
                    at += step
        out += length
    return (
        end
        if position == stop and out == end and size == end - first
        else least(out, end) - _LONGEST_COPY
    )
