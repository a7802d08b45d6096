"""Narrow columns, moved four at a time.

A shuffle costs a cache miss for each item. So four columns are first laid side by side, which
is a quick walk from front to back, and then one miss fetches an item of each.
"""

from typing import Any, TypeAlias

import numpy as np

from merlin_lite.backends.host.copying import LINE, address_of
from merlin_lite.backends.host.intrinsics import copy_bytes, prefetch, size_of, transpose
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.backends.host.picks import Slots
from merlin_lite.plan.spans import Integers

ABREAST = 4
# An integer of each width, which is how the kernels are told it.
WIDTHS = {width: np.dtype(f"u{width}").type() for width in (1, 2, 4, 8)}
# Rows between asking for memory and needing it.
_LOOKAHEAD = 64
# Of the result, woven at a time: few enough to stay in cache.
_TILE_BYTES, _LEAST_TILE_ROWS = 4096, 64

Item: TypeAlias = np.unsignedinteger[Any]
Four: TypeAlias = tuple[int, int, int, int]


@inline
def _moved(four: Four, by: int) -> Four:
    return four[0] + by, four[1] + by, four[2] + by, four[3] + by


@inline
def _side_by_side(out: int, stride: int, columns: Four, rows: int, item: Item) -> None:
    """Write an item of each column every `stride` bytes."""
    width = size_of(item)
    targets = out, out + stride, out + 2 * stride, out + 3 * stride
    for block in range(rows // ABREAST):
        row = block * ABREAST
        transpose(_moved(targets, row * stride), _moved(columns, row * width), item)
    for row in range(rows - rows % ABREAST, rows):
        for which in range(ABREAST):
            copy_bytes(out + row * stride + which * width, columns[which] + row * width, width)


@inline
def _pick_apart(outs: Four, packed: int, slots: Slots, item: Item) -> None:
    width = size_of(item)
    count, stride = len(slots), ABREAST * width
    blocks = max(0, count - _LOOKAHEAD) // ABREAST
    for block in range(blocks):
        row = block * ABREAST
        for which in range(ABREAST):
            prefetch(packed + np.int64(slots[np.uint64(row + _LOOKAHEAD + which)]) * stride)
        sources = (
            packed + np.int64(slots[np.uint64(row)]) * stride,
            packed + np.int64(slots[np.uint64(row + 1)]) * stride,
            packed + np.int64(slots[np.uint64(row + 2)]) * stride,
            packed + np.int64(slots[np.uint64(row + 3)]) * stride,
        )
        transpose(_moved(outs, row * width), sources, item)
    for row in range(blocks * ABREAST, count):
        for which in range(ABREAST):
            source = packed + np.int64(slots[row]) * stride + which * width
            copy_bytes(outs[which] + row * width, source, width)


@lean_kernel
def gather_columns(
    outs: Integers, chunks: Integers, spans: Integers, slots: Slots, packed: int, item: Item
) -> None:
    """For each column, copy the rows at `slots` of `spans` to the address `outs[column]`.

    A span is an address and a length. `packed` has room for `ABREAST` items per row of them.
    """
    width = size_of(item)
    for first in range(0, len(outs), ABREAST):
        # Fewer than four repeat the last of them.
        last = len(outs) - 1
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        end = packed
        for span in range(len(spans)):
            start, rows = spans[span, 0], spans[span, 1]
            columns = (
                address_of(chunks[a], start, width),
                address_of(chunks[b], start, width),
                address_of(chunks[c], start, width),
                address_of(chunks[d], start, width),
            )
            _side_by_side(end, ABREAST * width, columns, rows, item)
            end += rows * ABREAST * width
        _pick_apart((outs[a], outs[b], outs[c], outs[d]), packed, slots, item)


@inline
def _weave(out: int, arrays: Integers, rows: int, item: Item) -> None:
    width = size_of(item)
    stride = len(arrays) * width
    tile = max(_TILE_BYTES // stride // _LEAST_TILE_ROWS, 1) * _LEAST_TILE_ROWS
    for top in range(0, rows, tile):
        for first in range(0, len(arrays), ABREAST):
            # The last four may overlap those before.
            a = min(first, len(arrays) - ABREAST)
            four = _moved((arrays[a], arrays[a + 1], arrays[a + 2], arrays[a + 3]), top * width)
            # The next tile's share of both sides. The processor cannot follow so many streams.
            for line in range(tile * width, 2 * tile * width, LINE):
                for which in range(ABREAST):
                    prefetch(four[which] + line)
            for line in range(0, ABREAST * tile * width, LINE):
                prefetch(out + (top + tile) * stride + first * tile * width + line)
            _side_by_side(out + top * stride + a * width, stride, four, min(tile, rows - top), item)


@lean_kernel
def weave(outs: Integers, arrays: Integers, rows: int, item: Item) -> None:
    """Write to each of `outs` an item of each of its four or more `arrays` in turn."""
    for i in range(len(outs)):
        _weave(outs[i], arrays[i], rows, item)
