"""Buffers for the kernels."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite._sources.parquet.page_decoder.words import SLACK, Region
from merlin_lite.backends.host.memory import empty

Bytes: TypeAlias = npt.NDArray[np.uint8]
Allocate: TypeAlias = Callable[[int, npt.DTypeLike], npt.NDArray[Any]]


def buffers(sizes: Sequence[int], allocate: Allocate = empty) -> tuple[list[Bytes], list[Region]]:
    """Several out of one allocation, since each allocation lets go of the GIL."""
    edges = [0, *accumulate(size + 63 & -64 for size in sizes)]
    block = allocate(edges[-1], np.uint8)
    address, pairs = block.ctypes.data, list(zip(edges, sizes, strict=False))
    return [block[at : at + size] for at, size in pairs], [(address + a, n) for a, n in pairs]


def padded(*parts: Any) -> Bytes:
    """Some bytes end to end, with slack after them."""
    arrays = [np.frombuffer(part, np.uint8) for part in (*parts, bytes(SLACK))]
    (joined,), _ = buffers([sum(map(len, arrays))])
    return np.concatenate(arrays, out=joined)


def region_of(array: npt.NDArray[Any]) -> Region:
    return array.ctypes.data, array.nbytes
