"""Snappy, as a kernel, so that pages are decoded without coming back for the GIL."""

import numpy as np

from merlin_lite._sources.parquet.page_decoder.words import (
    Region,
    choose,
    constant,
    helper,
    least,
    load1,
    load4,
    load8,
    move,
    store8,
)

_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)
_LONGEST_IN_TAG, _SHORT_LITERAL, _SHORT_COPY, _LONG_LITERAL = 60, 32, 16, 0xFC

# By tag: an element's length, and how far back it copies from, as a mask for the bytes after the
# tag and a number to add.
_TAGS = np.arange(256)
_KINDS = _TAGS & 3
_LENGTHS = np.where(_KINDS == _NEAR_COPY, (_TAGS >> 2 & 7) + 4, (_TAGS >> 2) + 1)
_MASKS = np.choose(_KINDS, [0, 0xFF, 0xFFFF, 0xFFFFFFFF])
_BASES = np.where(_KINDS == _NEAR_COPY, _TAGS >> 5 << 8, 0)
# The least distance at which it can be copied as one short block.
_DISTANCES = np.where((_LENGTHS > _SHORT_COPY) | (_KINDS == _FAR_COPY), 2**40, _LENGTHS)
_ELEMENTS = np.concatenate([_LENGTHS, _MASKS, _BASES, _DISTANCES])
_MASK, _BASE, _APART = 2048, 4096, 6144


@helper
def decompress(
    source: Region, position: int, stop: int, target: Region, out: int, end: int, left: int
) -> tuple[int, int, int]:
    """Go on with `left` bytes of a literal, and then the elements that start before `stop`.

    It also stops at `end`. Short elements may pass both, so source and target need slack.
    Returns the new `position`, `out` and `left`, which is negative if the source is damaged.
    """
    tag, table = _LONG_LITERAL if left else load1(source, position), constant(_ELEMENTS)
    while position < stop and out < end:
        # Most steps take a short copy and, with no branch, the short literal that may precede it.
        is_literal = tag & 3 == _LITERAL
        run = choose(is_literal, (tag >> 2) + 1, 0)
        at = position + choose(is_literal, (tag >> 2) + 2, 0)
        copy = load1(source, at)
        back = load4(source, at + 1) & load8(table, _MASK + 8 * copy)
        back += load8(table, _BASE + 8 * copy)
        if (
            run <= _SHORT_LITERAL
            and at < stop
            and back >= load8(table, _APART + 8 * copy)
            and back <= out + run
        ):
            move(target, out, source, position + 1, _SHORT_LITERAL)
            move(target, out + run, target, out + run - back, _SHORT_COPY)
            # Each tag waits for the last, so both that may be next are loaded at once.
            tag = choose(copy & 1 != 0, load1(source, at + 2), load1(source, at + 3))
            position, out = at + 3 - (copy & 1), out + run + load8(table, 8 * copy)
            continue
        kind, length = tag & 3, load8(table, 8 * tag)
        if is_literal:
            if left == 0:
                position, left = position + 1, length
                if length > _LONGEST_IN_TAG:
                    digits = length - _LONGEST_IN_TAG
                    left = (load4(source, position) & (1 << 8 * digits) - 1) + 1
                    position += digits
                if position > stop:
                    break
            length = least(left, least(stop - position, end - out))
            move(target, out, source, position, length)
            position, left = position + length, left - length
        else:
            position += 1 + kind + (kind == _FAR_COPY)
            if not 0 < back <= out:
                return position, out, -1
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
        out, tag = out + length, load1(source, position)
    return position, out, left
