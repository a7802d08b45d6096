"""Kernels that copy rows of any fixed width. `chunks` holds the address of each chunk's array."""

from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.intrinsics import copy_bytes
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.gather import ROW_BITS, ROW_MASK
from merlin_lite.plan.spans import Integers

LINE = 64
PAGE = 4096


@inline
def address_of(chunks: Integers, pick: int, width: int) -> int:
    return int(chunks[np.uint64(pick >> ROW_BITS)] + (pick & ROW_MASK) * width)


@inline
def start_of(array: npt.NDArray[Any]) -> int:
    return int(np.int64(array.ctypes.data))


@inline
def _copy_each(out: int, chunks: Integers, picks: Integers, width: int) -> None:
    for i in range(len(picks)):
        copy_bytes(out + i * width, address_of(chunks, picks[i], width), width)


@lean_kernel
def gather_fixed(outs: Integers, chunks: Integers, picks: Integers, width: int) -> None:
    """For each column, copy rows of `width` bytes to the address `outs[column]`."""
    for column in range(len(outs)):
        out = outs[column]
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
def copy_runs(outs: Integers, chunks: Integers, runs: Integers, width: int) -> None:
    """The same for `Runs.plain`."""
    for column in range(len(outs)):
        out = outs[column]
        for run in range(len(runs)):
            source = address_of(chunks[column], runs[run, 0], width)
            copy_bytes(out + runs[run, 2] * width, source, runs[run, 1] * width)
