"""Plain lists, shuffled with few cache misses.

A walk from front to back gives each list an *extent*: one word with the address of its items and
their number. Those are shuffled as a narrow column, and then say what the copy is about to need.
"""

import numpy as np

from merlin_lite.backends.host.copying import LINE, address_of, start_of
from merlin_lite.backends.host.intrinsics import load_int64, prefetch
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.backends.host.lists import LOOKAHEAD, copy_list, prefetch_list
from merlin_lite.backends.host.narrow_columns import Bytes
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers

_LENGTH_BITS = 16


@inline
def _address(extent: int) -> int:
    return int(np.int64(np.uint64(extent) >> np.uint64(_LENGTH_BITS)))


@inline
def _length(extent: int) -> int:
    return extent & ((1 << _LENGTH_BITS) - 1)


@lean_kernel
def write_extents(
    extents: Integers,
    offsets: Integers,
    values: Integers,
    spans: Integers,
    width: int,
    limit: int,
    keep_last: bool,
) -> bool:
    """Returns whether every list fits an extent."""
    done = length_bits = address_bits = 0
    for span in range(len(spans)):
        first, rows = spans[span, 0], spans[span, 1]
        edges, base = address_of(offsets, first, 8), values[first >> ROW_BITS]
        own = extents[done : done + rows]
        for row in range(rows):
            start, stop = load_int64(edges + row * 8), load_int64(edges + row * 8 + 8)
            length = min(stop - start, limit)
            # An empty list is read from too, so it gets an address that is sure to be there.
            address = base + (stop - length if keep_last else start) * width if length else edges
            own[row] = address << _LENGTH_BITS | length
            length_bits, address_bits = length_bits | length, address_bits | address
        done += rows
    return not (length_bits >> _LENGTH_BITS or address_bits >> (64 - _LENGTH_BITS))


@lean_kernel
def count_items(extents: Integers) -> int:
    items = 0
    for row in range(len(extents)):
        items += _length(extents[row])
    return items


@lean_kernel
def copy_extents(
    out: Bytes, offsets: Integers, cuts: Integers, extents: Integers, width: int
) -> None:
    """Copy the lists, and write each batch's offsets. `LOOKAHEAD` more `extents` may be any."""
    target = start_of(out)
    end, mean = target + len(out), len(out) // max(1, cuts[-1])
    for batch in range(len(cuts) - 1):
        items = offsets[cuts[batch] + batch] = 0
        for row in range(cuts[batch], cuts[batch + 1]):
            coming, extent = extents[np.uint64(row + LOOKAHEAD)], extents[np.uint64(row)]
            size = _length(extent) * width
            if mean <= LINE // 4:
                prefetch(_address(coming))
                prefetch(_address(coming) + LINE // 2 - 1)
                copy_list(target, end, _address(extent), size, LINE // 2)
            else:
                prefetch_list(_address(coming), _length(coming) * width)
                copy_list(target, end, _address(extent), size, LINE)
            target += size
            items += _length(extent)
            offsets[np.uint64(row + batch + 1)] = items
