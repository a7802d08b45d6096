"""Kernels that gather lists: one finds them and writes their offsets, and another copies them.

Each batch has offsets of its own, which start at 0, so those of row `i` are at `i + batch`.
"""

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.copying import LINE, PAGE, address_of, start_of
from merlin_lite.backends.host.intrinsics import copy_bytes, load_int64, prefetch
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.gather import ROW_MASK
from merlin_lite.plan.spans import Integers

# Rows between asking for memory and needing it.
_LOOKAHEAD = 32


@inline
def _kept(chunks: Integers, pick: int, limit: int, keep_last: bool) -> tuple[int, int]:
    """The address of the first item that a list keeps, and how many it keeps."""
    offset = address_of(chunks, pick, 8)
    start, stop = load_int64(offset), load_int64(offset + 8)
    length = min(stop - start, limit)
    return (pick & ~ROW_MASK) + (stop - length if keep_last else start), length


@inline
def _length(offsets: Integers, at: int) -> int:
    return int(offsets[np.uint64(at + 1)] - offsets[np.uint64(at)])


@inline
def _prefetch_list(source: int, size: int) -> None:
    prefetch(source)
    prefetch(source + min(size, LINE))
    prefetch(source + min(size, 2 * LINE))
    prefetch(source + min(size, 3 * LINE))
    prefetch(source + size)


@lean_kernel
def count_items(out: Integers, chunks: Integers, picks: Integers, limit: int) -> None:
    for i in range(len(picks)):
        out[i] = _kept(chunks, picks[i], limit, False)[1]


@lean_kernel
def count_runs(out: Integers, chunks: Integers, runs: Integers, limit: int) -> None:
    """The same for `Runs.plain`."""
    for run in range(len(runs)):
        offsets, into = address_of(chunks, runs[run, 0], 8), runs[run, 2]
        own = out[into : into + runs[run, 1]]
        for i in range(len(own)):
            own[i] = min(load_int64(offsets + i * 8 + 8) - load_int64(offsets + i * 8), limit)


@lean_kernel
def measure_lists(
    firsts: Integers,
    offsets: Integers,
    cuts: Integers,
    chunks: Integers,
    picks: Integers,
    limit: int,
    keep_last: bool,
) -> None:
    """Write the address of each picked list's first item, and the batches' offsets."""
    last = len(picks) - 1
    for batch in range(len(cuts) - 1):
        items = offsets[cuts[batch] + batch] = 0
        for row in range(cuts[batch], cuts[batch + 1]):
            prefetch(address_of(chunks, picks[np.uint64(min(row + 2 * _LOOKAHEAD, last))], 8))
            firsts[np.uint64(row)], length = _kept(chunks, picks[np.uint64(row)], limit, keep_last)
            items += length
            offsets[np.uint64(row + batch + 1)] = items


@lean_kernel
def expand_lists(picks: Integers, firsts: Integers, offsets: Integers, cuts: Integers) -> None:
    """Write the address of every item of the measured lists."""
    done = 0
    for batch in range(len(cuts) - 1):
        for row in range(cuts[batch], cuts[batch + 1]):
            for item in range(_length(offsets, row + batch)):
                picks[done] = firsts[row] + item
                done += 1


@lean_kernel
def copy_lists(
    out: npt.NDArray[np.uint8],
    chunks: Integers,
    firsts: Integers,
    offsets: Integers,
    cuts: Integers,
    width: int,
) -> None:
    """Copy the items of the measured lists, of `width` bytes each."""
    target, last = start_of(out), len(firsts) - 1
    last_line = target + len(out) - LINE
    for batch in range(len(cuts) - 1):
        for row in range(cuts[batch], cuts[batch + 1]):
            coming = min(row + _LOOKAHEAD, last)
            ahead = address_of(chunks, firsts[np.uint64(coming)], width)
            _prefetch_list(ahead, _length(offsets, coming + batch) * width)
            source = address_of(chunks, firsts[np.uint64(row)], width)
            size = _length(offsets, row + batch) * width
            # Copying a whole line is quicker than copying the exact size. The next rows overwrite
            # the excess, and reading it is safe in a page that holds a byte of the row.
            if (0 < size <= LINE) & (source & (PAGE - 1) <= PAGE - LINE) & (target <= last_line):
                copy_bytes(target, source, LINE)
            else:
                copy_bytes(target, source, size)
            target += size


@lean_kernel
def pad_lists(
    out: int,
    chunks: Integers,
    firsts: Integers,
    offsets: Integers,
    width: int,
    blank: npt.NDArray[np.uint8],
    pad_left: bool,
) -> None:
    """Copy each list, measured as one batch, into a row of its own over a `blank` one."""
    last, row_bytes = len(firsts) - 1, len(blank)
    for i in range(len(firsts)):
        coming = min(i + _LOOKAHEAD, last)
        ahead = address_of(chunks, firsts[np.uint64(coming)], width)
        _prefetch_list(ahead, _length(offsets, coming) * width)
        row, size = out + i * row_bytes, _length(offsets, i) * width
        gap = row_bytes - size
        copy_bytes(row if pad_left else row + size, start_of(blank), gap)
        copy_bytes(row + gap if pad_left else row, address_of(chunks, firsts[i], width), size)
