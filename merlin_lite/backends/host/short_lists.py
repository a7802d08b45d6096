"""Shuffling short lists a lane at a time, as `narrow_columns.py` does with scalars.

A lane's lists are packed where they stay in cache, and copied from there into a *strand*: in their
new order, each after its length. Weaving the strands then reads from front to back.

A list is copied as one block or two, if it has no more, so every buffer has `SLACK` after it.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.copying import LINE, address_of
from merlin_lite.backends.host.intrinsics import (
    array_at,
    copy_bytes,
    load_int32,
    load_int64,
    prefetch,
    store_int32,
)
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.backends.host.picks import Slots
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers

BLOCK, SLACK = 32, 64
LENGTH_BYTES = 4


@inline
def _copy(target: int, source: int, size: int, usual: int) -> None:
    copy_bytes(target, source, usual)
    done = usual
    while done < size:
        copy_bytes(target + done, source + done, BLOCK)
        done += BLOCK


@inline
def _write(target: int, packed: int, edges: Slots, slots: Slots, width: int, usual: int) -> int:
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        start: Any = np.int64(edges[slot])
        length = np.int64(edges[slot + np.uint64(1)]) - start
        store_int32(target, length)
        _copy(target + LENGTH_BYTES, packed + start * width, length * width, usual)
        target += LENGTH_BYTES + length * width
    return target


@inline
def _weave(
    out: int, offsets: Integers, strands: Integers, strand: int, width: int, usual: int
) -> int:
    """Lists from `strand` on, in turn. `offsets` has the one before theirs."""
    items = offsets[0]
    for row in range(1, len(offsets)):
        source = strands[np.uint64(strand)]
        length = load_int32(source)
        prefetch(source + 3 * LINE)
        prefetch(out + 16 * LINE)
        _copy(out, source + LENGTH_BYTES, length * width, usual)
        strands[np.uint64(strand)] = source + LENGTH_BYTES + length * width
        out, items = out + length * width, items + length
        offsets[np.uint64(row)] = items
        strand = strand + 1 if strand + 1 < len(strands) else 0
    return out


@lean_kernel
def count_items(items: Integers, offsets: Integers, spans: Integers) -> None:
    for span in range(len(spans)):
        first = address_of(offsets, spans[span, 0], 8)
        items[span] = load_int64(first + 8 * spans[span, 1]) - load_int64(first)


@lean_kernel
def write_strands(
    strands: Integers,
    offsets: Integers,
    values: Integers,
    spans: Integers,
    lanes: Integers,
    slots: Slots,
    packed: int,
    edges: npt.NDArray[np.uint32],
    width: int,
    are_tiny: bool,
) -> None:
    """Write each lane's strand at its address in `strands`, and its end as the next one's."""
    for lane in range(len(lanes)):
        items = done = 0
        for span in range(lanes[lane, 0], lanes[lane, 1]):
            first, rows = spans[span, 0], spans[span, 1]
            stored, own = array_at(address_of(offsets, first, 8), rows + 1), edges[done:]
            base, count = stored[0], stored[rows] - stored[0]
            for row in range(rows + 1):
                own[row] = stored[row] - base + items
            source = values[first >> ROW_BITS] + base * width
            copy_bytes(packed + items * width, source, count * width)
            items, done = items + count, done + rows
        wanted = slots[lanes[lane, 2] : lanes[lane, 2] + lanes[lane, 3]]
        if are_tiny:
            strands[lane + 1] = _write(strands[lane], packed, edges, wanted, width, BLOCK)
        else:
            strands[lane + 1] = _write(strands[lane], packed, edges, wanted, width, SLACK)


@lean_kernel
def weave_strands(
    out: int,
    offsets: Integers,
    cuts: Integers,
    strands: Integers,
    turns: Integers,
    width: int,
    are_tiny: bool,
) -> None:
    """Copy the lists, and write each batch's offsets.

    Each of `turns` has a first strand, the one after the last, and how many lists they give.
    """
    row = batch = offsets[0] = 0
    for turn in range(len(turns)):
        own, first, last = strands[turns[turn, 0] : turns[turn, 1]], row, row + turns[turn, 2]
        while row < last:
            if row == cuts[batch + 1]:
                batch += 1
                offsets[row + batch] = 0
            end = min(last, cuts[batch + 1])
            edges, strand = offsets[row + batch : end + batch + 1], (row - first) % len(own)
            if are_tiny:
                out = _weave(out, edges, own, strand, width, BLOCK)
            else:
                out = _weave(out, edges, own, strand, width, SLACK)
            row = end
