"""Shuffling narrow columns a lane at a time, and weaving the lanes together.

A shuffle costs a cache miss for each item. So two columns of one lane are first laid side by side,
which is a quick walk from front to back, and few enough bytes to stay in a core's own cache.
"""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.copying import LINE, address_of, start_of
from merlin_lite.backends.host.intrinsics import (
    copy_bytes,
    fence,
    prefetch,
    size_of,
    stream_line,
    transpose,
    zip_eight,
)
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.backends.host.picks import Slots
from merlin_lite.plan.spans import Integers

# An integer of each width, which is how the kernels are told it.
WIDTHS = {width: np.dtype(f"u{width}").type() for width in (1, 2, 4, 8)}
# The most that the columns which are shuffled together take for a row.
WORD_BYTES = 8
# Of the result, woven at a time: few enough to stay in cache.
_TILE_BYTES, _LEAST_TURNS = 8192, 16

Item: TypeAlias = np.unsignedinteger[Any]
Bytes: TypeAlias = npt.NDArray[np.uint8]


def new_tile(strands: int, width: int) -> Bytes:
    """The scratch that `weave` needs."""
    least = _LEAST_TURNS * max(1, strands) * width
    return np.empty(max(1, _TILE_BYTES // least) * least, np.uint8)


@inline
def _stream(target: int, source: int, size: int) -> None:
    """Copy past the cache. A line that is written whole need not be fetched first."""
    done = min(size, -target & LINE - 1)
    copy_bytes(target, source, done)
    while done + LINE <= size:
        stream_line(target + done, source + done)
        done += LINE
    copy_bytes(target + done, source + done, size - done)


@lean_kernel
def weave(outs: Integers, strands: Integers, items: int, tile: Bytes, item: Item) -> None:
    """Write so many `items` to each of `outs`, one from each of its `strands` in turn."""
    width, count = size_of(item), strands.shape[1]
    stride, near = count * width, start_of(tile)
    for column in range(len(outs)):
        own, done, at = strands[column], 0, 0
        while done < items:
            size = min(len(tile) // width, items - done)
            turns = size // count & -4 if count >= 4 else 0
            for first in range(0, count if turns else 0, 4):
                # The last four may overlap those before.
                lane = min(first, count - 4)
                a, b, c, d = own[lane], own[lane + 1], own[lane + 2], own[lane + 3]
                to = near + lane * width
                for start in range(at, at + turns * width, 4 * width):
                    # The processor cannot follow so many streams by itself.
                    prefetch(own[np.uint64(lane + (start // (4 * width) & 3))] + start + 4 * LINE)
                    targets = to, to + stride, to + 2 * stride, to + 3 * stride
                    transpose(targets, (a + start, b + start, c + start, d + start), item)
                    to += 4 * stride
            for lane in range(count if turns * count < size else 0):
                source = own[lane] + at + turns * width
                for to in range(near + turns * stride + lane * width, near + size * width, stride):
                    copy_bytes(to, source, width)
                    source += width
            _stream(outs[column] + done * width, near, size * width)
            done, at = done + size, at + len(tile) // count
    fence()


@inline
def _pack(packed: int, left: int, right: int, size: int, item: Item) -> None:
    """Lay `size` bytes of two columns side by side. One that fills a word is only copied."""
    width = size_of(item)
    if width == WORD_BYTES:
        copy_bytes(packed, left, size)
        return
    for at in range(0, size - 8 * width + 1, 8 * width):
        zip_eight(packed + 2 * at, left + at, right + at, item)
    for at in range(size & -8 * width, size, width):
        copy_bytes(packed + 2 * at, left + at, width)
        copy_bytes(packed + 2 * at + width, right + at, width)


@lean_kernel
def shuffle_lanes(
    targets: Integers,
    chunks: Integers,
    spans: Integers,
    lanes: Integers,
    slots: Slots,
    packed: int,
    woven: tuple[Integers, Integers, int, Bytes],
    item: Item,
) -> None:
    """Copy the rows of a `Repacking` to `targets[column, lane]`, and weave those that are strands.

    `packed` has room for `WORD_BYTES` for each row of a lane, and `woven` is for `weave`.
    """
    width, (outs, strands, items, tile) = size_of(item), woven
    word = min(2 * width, WORD_BYTES)
    for one in range(0, len(chunks), word // width):
        other = min(one + word // width, len(chunks)) - 1
        for lane in range(len(lanes)):
            end = packed
            for span in range(lanes[lane, 0], lanes[lane, 1]):
                start, rows = spans[span, 0], spans[span, 1]
                left = address_of(chunks[one], start, width)
                _pack(end, left, address_of(chunks[other], start, width), rows * width, item)
                end += rows * word
            left, right, first = targets[one, lane], targets[other, lane], lanes[lane, 2]
            for row in range(lanes[lane, 3]):
                source = packed + np.int64(slots[np.uint64(first + row)]) * word
                copy_bytes(left + row * width, source, width)
                if word > width:
                    copy_bytes(right + row * width, source + width, width)
        weave(outs[one : other + 1], strands, items, tile, item)
