"""Kernels that copy any rows. `chunks` holds the address of each chunk's array."""

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.intrinsics import copy_bytes, load_int64, prefetch
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.gather import ROW_BITS, ROW_MASK
from merlin_lite.plan.spans import Integers

# Rows between asking for memory and needing it.
_LOOKAHEAD = 24
LINE = 64
PAGE = 4096


@inline
def address_of(chunks: Integers, pick: int, width: int) -> int:
    return int(chunks[np.uint64(pick >> ROW_BITS)] + (pick & ROW_MASK) * width)


@inline
def _copy_each(out: int, chunks: Integers, picks: Integers, width: int) -> None:
    for i in range(len(picks)):
        copy_bytes(out + i * width, address_of(chunks, picks[i], width), width)


@lean_kernel
def gather_fixed(outs: Integers, chunks: Integers, picks: Integers, widths: Integers) -> None:
    """For each column, copy rows of `widths[column]` bytes to the address `outs[column]`."""
    for column in range(len(outs)):
        out, width = outs[column], widths[column]
        if width == 4:
            _copy_each(out, chunks[column], picks, 4)
        elif width == 8:
            _copy_each(out, chunks[column], picks, 8)
        elif width == 2:
            _copy_each(out, chunks[column], picks, 2)
        elif width == 1:
            _copy_each(out, chunks[column], picks, 1)
        else:
            _copy_each(out, chunks[column], picks, width)


@lean_kernel
def copy_runs(outs: Integers, chunks: Integers, runs: Integers, widths: Integers) -> None:
    """The same for `Runs.plain`."""
    for column in range(len(outs)):
        out, width = outs[column], widths[column]
        for run in range(len(runs)):
            source = address_of(chunks[column], runs[run, 0], width)
            copy_bytes(out + runs[run, 2] * width, source, runs[run, 1] * width)


@inline
def _kept(chunks: Integers, pick: int, limit: int, keep_last: bool) -> tuple[int, int]:
    """The address of the first item that a list keeps, and how many it keeps."""
    offset = address_of(chunks, pick, 8)
    start, stop = load_int64(offset), load_int64(offset + 8)
    length = min(stop - start, limit)
    return (pick & ~ROW_MASK) + (stop - length if keep_last else start), length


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
    running: Integers,
    chunks: Integers,
    picks: Integers,
    limit: int,
    keep_last: bool,
) -> None:
    """Write the address of each picked list's first item, and the running total of lengths."""
    for i in range(len(picks)):
        firsts[i], running[i + 1] = _kept(chunks, picks[i], limit, keep_last)
    # In a loop of its own, so that the loads above need not wait for each other.
    total = running[0] = 0
    for i in range(len(picks)):
        total += running[i + 1]
        running[i + 1] = total


@lean_kernel
def batch_offsets(out: Integers, running: Integers, cuts: Integers) -> None:
    """Write each batch's offsets, counted from its own first item."""
    for batch in range(len(cuts) - 1):
        own = running[cuts[batch] : cuts[batch + 1] + 1]
        target = out[cuts[batch] + batch :]
        base = own[0]
        for i in range(len(own)):
            target[i] = own[i] - base


@lean_kernel
def expand_lists(picks: Integers, firsts: Integers, running: Integers) -> None:
    """Write the address of every item of the measured lists."""
    for i in range(len(firsts)):
        for item in range(running[i + 1] - running[i]):
            picks[running[i] + item] = firsts[i] + item


@lean_kernel
def copy_lists(out: int, chunks: Integers, firsts: Integers, running: Integers, width: int) -> None:
    """Copy the items of the measured lists, of `width` bytes each, to the address `out`."""
    count = len(firsts)
    end = out + running[count] * width
    for i in range(count):
        ahead = address_of(chunks, firsts[np.uint64(min(i + _LOOKAHEAD, count - 1))], width)
        prefetch(ahead)
        prefetch(ahead + LINE - 1)
        source, target = address_of(chunks, firsts[i], width), out + running[i] * width
        size = (running[np.uint64(i + 1)] - running[i]) * width
        # Copying a whole line is quicker than copying the exact size. The next rows overwrite
        # the excess, and reading it is safe in a page that holds a byte of the row.
        if (0 < size <= LINE) & (source % PAGE <= PAGE - LINE) & (target + LINE <= end):
            copy_bytes(target, source, LINE)
        else:
            copy_bytes(target, source, size)


@lean_kernel
def pad_lists(
    out: int,
    chunks: Integers,
    firsts: Integers,
    running: Integers,
    width: int,
    blank: npt.NDArray[np.uint8],
    pad_left: bool,
) -> None:
    """Copy each measured list into a row of its own, over the bytes of a `blank` one."""
    count, row_bytes = len(firsts), len(blank)
    for i in range(count):
        ahead = address_of(chunks, firsts[np.uint64(min(i + _LOOKAHEAD, count - 1))], width)
        prefetch(ahead)
        prefetch(ahead + LINE - 1)
        row, size = out + i * row_bytes, (running[np.uint64(i + 1)] - running[i]) * width
        gap = row_bytes - size
        copy_bytes(row if pad_left else row + size, np.int64(blank.ctypes.data), gap)
        copy_bytes(row + gap if pad_left else row, address_of(chunks, firsts[i], width), size)
